"""The compiled kernels of `multiscale` against its torch form, and against exact probabilities."""

import copy
import math

import numpy as np
import pytest
import torch

import nelsa
import nelsa.toolkit
from nelsa import Target, lanes
from nelsa.lanes import threads
from nelsa_samplers.multiscale import bath_tables, lookups, sampler as multiscale
from nelsa_samplers.multiscale.lane_form import LaneForm
from toys import Tabulated

ODD = [5, 7]
MODELS = {
    "ising": {"name": "ising", "shape": ODD, "beta": 0.44},
    "wide ising": {"name": "ising", "shape": [9, 8], "beta": 0.44},
    "ising in a field": {"name": "ising", "shape": [3, 5, 3], "beta": 0.2, "h": 0.3, "boundary": "open"},
    "frozen ising": {"name": "ising", "shape": ODD, "beta": 3.0},
    "glass": {"name": "spin-glass", "shape": ODD, "beta": 1.0},
    "potts": {"name": "potts", "shape": ODD, "beta": 1.0, "q": 3},
    "clock": {"name": "clock-model", "shape": ODD, "beta": 1.0, "q": 6, "boundary": "antiperiodic"},
    "heisenberg": {"name": "heisenberg", "shape": [3, 3], "beta": 1.0, "geometry": "honeycomb"},
    "spin one": {"shape": ODD, "site": [0.2, 0, 0.2], "pair": -0.6 * np.outer([-1, 0, 1], [-1, 0, 1])},
    "no symmetry": {
        "shape": ODD,
        "site": [0.3, 0, 0.1],
        "pair": [[0, 0.1, 0.5], [0.1, -0.3, 0], [0.5, 0, 0.2]],
    },
    "phi4": {"name": "phi4", "shape": ODD, "mu2": -4, "lam": 27},
    "deep o(2)": {"name": "phi4", "shape": ODD, "kappa": 0.3, "lam": 1e4, "components": 2},
    "xy": {"name": "xy", "shape": ODD, "beta": 1.1},
}
# Each width takes seconds to compile for each family, so the quick tests try all widths on spins alone.
CASES = [
    pytest.param(name, width, marks=[] if width == lanes.width() or "ising" in name else pytest.mark.physics)
    for name in MODELS
    for width in (4, 8, 16)
]


def perturbed(name, **settings):
    model = dict(MODELS[name])
    lattice = nelsa.create("lattice", model.pop("name"), **model) if "name" in model else Tabulated(**model)
    with nelsa.toolkit.seeded_initialisation(0), torch.no_grad():
        sampler = nelsa.create("sampler", "multiscale", lattice=lattice, **settings)
        for weight in sampler.parameters():
            weight += 0.03 * torch.randn_like(weight)
    return sampler, Target.of(lattice)


@torch.no_grad()
def freeze(sampler, logit):
    """Each learned spin then follows its nearest known one, with about this logit."""
    for band in sampler.networks:
        for weight in band.parameters():
            weight.zero_()
        band.shared_first[0, 0] = 2 * math.atanh(logit / 32) / band.unit_scales[0, 0]


def gradients(sampler, log_q, signal):
    return torch.cat([each.ravel() for each in torch.autograd.grad(log_q @ signal, sampler.parameters())])


@pytest.mark.parametrize(("name", "width"), CASES)
def test_values_and_gradients_are_those_of_the_torch_form(name, width, rng, monkeypatch):
    sampler, target = perturbed(name, **({"context": 28} if name == "wide ising" else {}))
    if name == "wide ising":
        assert (sampler.networks[-1].used < torch.tensor(sampler.networks[-1].first_shape)).all(1).any()
    if "frozen" in name:
        freeze(sampler, 20)
    n = 301
    signal = torch.randn(n, generator=rng, dtype=torch.float64)
    # The kernels skip the samples that have no signal.
    signals = signal, signal * (signal.abs() > 1)
    with lanes.forced_width.set(width):
        assert isinstance(sampler._form(), LaneForm)
        x, drawn = sampler.training_sample(n, target, rng, explore=0.0 if "frozen" in name else 0.3)
        scored = sampler.log_prob(x, target)
        found = [gradients(sampler, *each) for each in zip((drawn, scored), signals, strict=True)]
    monkeypatch.setattr(multiscale, "MOST_COMPILED_OUTPUTS", 0)
    expected = sampler.log_prob(x, target)
    wanted = [gradients(sampler, sampler.log_prob(x, target), each) for each in signals]
    # Frozen, the gradient comes only from events of probability 2e-9, and must still keep its digits.
    assert 0 < wanted[0].norm() < (1e-3 if "frozen" in name else math.inf)
    for log_q, gradient, slopes in zip((drawn, scored), found, wanted, strict=True):
        torch.testing.assert_close(log_q, expected, rtol=0, atol=1e-4)
        assert (gradient - slopes).norm() < 1e-4 * slopes.norm()


@pytest.mark.parametrize("hidden", [1, 2, 3, 4, 5])
def test_every_remainder_of_a_block_of_units_is_computed(hidden, rng, monkeypatch):
    sampler, target = perturbed("ising", hidden=hidden, context=hidden)
    x, log_q = sampler.training_sample(40, target, rng)
    signal = torch.randn(40, generator=rng, dtype=torch.float64)
    found = gradients(sampler, log_q, signal)
    monkeypatch.setattr(multiscale, "MOST_COMPILED_OUTPUTS", 0)
    expected = gradients(sampler, sampler.log_prob(x, target), signal)
    assert (found - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("inputs", [1, 7, lookups.MOST_INPUTS])
def test_rounded_weights_add_up_in_16_bits_and_have_hardly_moved(inputs, rng):
    """Equal weights round the same way, so the rows whose sum is just below a power of two are the worst."""
    equal = (1 - torch.logspace(-7, -1, 500))[:, None].expand(-1, inputs) / inputs
    scattered = torch.randn(500, inputs, generator=rng) * torch.logspace(-20, 20, 500)[:, None]
    weights = torch.cat([equal, scattered])
    lookups.round_weights(rounded := weights.clone())
    sums = rounded.double().abs().sum(1, keepdim=True)
    steps = rounded / 2 ** (sums.log2().floor() - 14)
    assert torch.equal(steps, steps.round())
    assert steps.abs().sum(1).max() < 2**15
    assert ((rounded - weights).abs() <= 1.02 * 2**-15 * weights.abs().sum(1, keepdim=True)).all()


@pytest.mark.parametrize("context", [lookups.MOST_INPUTS, lookups.MOST_INPUTS + 3])
def test_the_largest_sums_do_not_overflow_the_tables(context, monkeypatch):
    lattice = nelsa.create("lattice", "ising", shape=[40, 40], beta=0.4)
    sampler = nelsa.create("sampler", "multiscale", lattice=lattice, context=context, hidden=1, colours=64)
    x, target = lattice.space.ordered(), Target.of(lattice)
    with torch.no_grad():
        sampler.networks[0].shared_first.fill_(0.01)
        found = sampler.log_prob(x, target)
        sampler.networks[0].own_first[-1, 0, 0] = math.nan
        assert sampler.log_prob(x, target).isnan().all()
        sampler.networks[0].own_first.zero_()
        monkeypatch.setattr(multiscale, "MOST_COMPILED_OUTPUTS", 0)
        torch.testing.assert_close(found, sampler.log_prob(x, target), rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", ["ising", "phi4"])
def test_results_do_not_depend_on_the_number_of_threads(name, monkeypatch):
    sampler, target = perturbed(name)
    monkeypatch.setattr(threads, "LEAST_SHARED_PRODUCTS", 1)
    results = []
    for count in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=count: count)
        x, log_q = sampler.training_sample(200, target, torch.Generator().manual_seed(3))
        results.append((x, log_q, gradients(sampler, log_q, torch.linspace(-1, 1, 200, dtype=torch.float64))))
    assert all(map(torch.equal, *results, strict=True))


def test_a_frozen_site_flips_at_its_rate_below_one_in_ten_million(rng):
    """The flips of the heat bath's sites are counted among the configurations of a frozen chain."""
    lattice = nelsa.create("lattice", "ising", shape=[2048], beta=4.2)
    sampler = nelsa.create("sampler", "multiscale", lattice=lattice, context=1, hidden=1)
    freeze(sampler, 30)
    batches, n = 128, 4096
    flips = 0
    for _ in range(batches):
        x = sampler.sample(n, Target.of(lattice), rng).x
        flips += int((2048 - lattice.terms(x)["bond_sum"]).sum()) // 4
    rate = 1 / (1 + math.exp(4 * 4.2))
    expected = batches * n * 1024 * rate
    assert rate < 2**-24
    assert abs(flips - expected) < 3 * expected**0.5 < expected


def test_each_lane_has_its_own_chance_of_a_rare_flip(rng):
    """Half of the heat bath's spins have equal neighbours, and the rest are free."""
    lattice = nelsa.create("lattice", "ising", shape=[2048], beta=2.85)
    sampler = nelsa.create("sampler", "multiscale", lattice=lattice, context=1, hidden=1)
    freeze(sampler, 0)
    x = sampler.sample(30_000, Target.of(lattice), rng).x
    left, own, right = x[:, ::2], x[:, 1::2], x[:, ::2].roll(-1, 1)
    rate = 1 / (1 + math.exp(4 * 2.85))
    expected = rate * int((left == right).sum())
    assert rate < 256.0**-bath_tables.LEADING_BYTES
    assert abs(int(((left == right) & (own != left)).sum()) - expected) < 3 * expected**0.5 < expected / 4


def test_rounding_does_not_add_up_over_a_large_lattice(rng):
    """A bias of 1e-7 a site would move ln Z by 0.03 at 512 x 512, which is many of its errors."""
    lattice = nelsa.create("lattice", "ising", shape=[32, 32], beta=0.4406867935)
    sampler, target = nelsa.create("sampler", "multiscale", lattice=lattice), Target.of(lattice)
    nelsa.fit(sampler, target, nelsa.create("gradient", "reinforce", sampler=sampler), rng, steps=60)
    x, log_q = sampler.sample(2048, target, rng)
    precise = copy.deepcopy(sampler).double()
    torch.set_default_dtype(torch.float64)
    try:
        gaps = (log_q - precise.log_prob(x, target).detach()).numpy() / 1024
    finally:
        torch.set_default_dtype(torch.float32)
    assert abs(gaps.mean()) + 3 * gaps.std() / np.sqrt(len(gaps)) < 8e-9
