"""How the coarse levels of a grown network start, and how translated draws train them."""

import itertools

import pytest
import torch

import nelsa
from nelsa import Target, toolkit
from nelsa.recipes.assembly import assemble
from nelsa.recipes.recipe import load_recipe
from nelsa.training.growth import freezing, stages
from nelsa_samplers.multiscale import sampler as multiscale
from nelsa_training.gradients import shifted
from oracles import all_configurations

MODELS = {
    "ising": {"beta": 0.44},
    "potts": {"beta": 1.0, "q": 3},
    "phi4": {"mu2": -4, "lam": 27},
    "xy": {"beta": 1.1},
}


def network(name, shape, lattice=None, **settings):
    model = nelsa.create("lattice", name, shape=shape, **MODELS[name] | (lattice or {}))
    sampler = nelsa.create("sampler", "multiscale", lattice=model, **settings)
    with torch.no_grad():
        for weight in sampler.parameters():
            weight += 0.03 * torch.randn_like(weight)
    return sampler, Target.of(model)


def gradient(sampler, value):
    trained = [each for each in sampler.parameters() if each.requires_grad]
    return torch.cat([each.ravel() for each in torch.autograd.grad(value, trained)])


def shift_by(monkeypatch, *steps):
    following = itertools.cycle(steps)
    monkeypatch.setattr(torch, "randint", lambda _, shape, **__: torch.full(shape, next(following)))


@pytest.mark.parametrize(("name", "compiled"), [("ising", True), *((name, False) for name in MODELS)])
def test_the_sublattice_has_the_gradient_of_the_whole_translated_sample(name, compiled, monkeypatch, rng):
    if not compiled:
        monkeypatch.setattr(multiscale, "MOST_COMPILED_OUTPUTS", 0)
    sampler, target = network(name, [6, 10], context=[12, 20], hidden=4)
    x, picked = sampler.sample(5, target, rng).x, torch.tensor([3, 0, 3])
    shift_by(monkeypatch, 1, 7)
    with freezing(sampler.settled()):
        assert sampler.trained_share() == 1 / 4
        found = gradient(sampler, sampler.shifted_log_prob(x, picked, target, rng).sum())
        expected = gradient(sampler, sampler.log_prob(x[picked].roll((-1, -7), (1, 2)), target).sum())
    assert (found - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("change", [{"boundary": "open"}, {"boundary": "antiperiodic"}, {"dilution": 0.2}])
def test_no_draw_is_translated_if_that_changes_the_model(change):
    sampler, _ = network("ising", [8, 8], change, context=[12, 20])
    with freezing(sampler.settled()):
        assert sampler.trained_share() == 1


@pytest.mark.parametrize("weighted", [True, False])
def test_translated_draws_give_the_gradient_of_the_forward_divergence(weighted, monkeypatch, rng):
    monkeypatch.setattr(shifted, "LARGEST_SHARE", 1)
    monkeypatch.setattr(shifted, "COPIED_SHARE", 1)
    if not weighted:
        monkeypatch.setattr(shifted, "powered", lambda log_w, _: torch.ones_like(log_w))
    sampler, target = network("ising", [4, 4], {"beta": 0.15})
    every = all_configurations((4, 4))
    p = (-target.action(target.lattice.terms(every))).softmax(0)
    exact = gradient(sampler, -p @ sampler.log_prob(every, target))
    estimator, found = nelsa.create("gradient", "shifted", sampler=sampler), []
    for _ in range(30):
        sampler.zero_grad()
        estimator.backward(target, 4096, nelsa.Context(sampler, rng))
        found.append(torch.cat([each.grad.ravel() for each in sampler.parameters()]))
    found = torch.stack(found)
    variance_of_mean = found.var(0).sum() / len(found)
    assert variance_of_mean < 0.01 * exact.square().sum()
    assert ((found.mean(0) - exact).square().sum() < 4 * variance_of_mean) == weighted


@pytest.mark.parametrize("bands", [3, 4, 8])
def test_on_a_doubled_lattice_each_coarse_level_starts_as_the_next_finer_one(bands, monkeypatch, rng):
    # With a shorter context or more colours, some classes of sites would look alike.
    sizes = {"context": [40] * bands, "colours": 4, "hidden": 3}
    (small, target), (large, larger) = (network("ising", [side] * 2, **sizes) for side in (32, 64))
    large.inherit(small)
    x, picked = small.sample(4, target, rng).x, torch.arange(4)
    stretched = x.repeat_interleave(2, 1).repeat_interleave(2, 2)
    shift_by(monkeypatch, 0)
    with freezing([*small.settled(), *large.settled()]):
        before = small.shifted_log_prob(x, picked, target, rng)
        # Weights that are split anew into shared and own parts may round to the next step.
        tolerance = {} if bands == 8 else {"atol": 0.01, "rtol": 0}
        after = large.shifted_log_prob(stretched, picked, larger, rng)
        torch.testing.assert_close(after, before, **tolerance)


def test_the_largest_lattices_take_fewer_steps_and_leave_the_batch_unraised():
    efforts = toolkit.stage_efforts(64, [4**k for k in range(4, 10)], (1, 0.5, 0.25), 2**16)
    batches, shares = zip(*efforts, strict=True)
    assert batches == (2048, 1024, 576, 192, 64, 64)
    assert shares == (1, 0.5, 0.25, 0.25, 0.25, 0.25)
    assert toolkit.stage_efforts(64, [2**18], (1, 0.5), 2**16) == [(64, 1)]


@pytest.mark.parametrize(
    ("recipe", "more", "brief"),
    [
        ("ising", "", True),
        ("ising", "sampler.context=[12,20] sampler.hidden=3", False),
        ("ising", "train.strategies=['symmetrize']", False),
        ("potts", "lattice.q=3 lattice.beta=0.8", False),
    ],
)
def test_a_stage_takes_fewer_steps_only_if_nearly_all_its_sites_are_frozen(recipe, more, brief):
    words = f"lattice.shape=[256,256] sampler=multiscale train.steps=30 train.grow=1 {more}"
    recipe = load_recipe(recipe, words.split())
    sampler = assemble(recipe, torch.device("cpu"))[0].sampler
    with freezing(toolkit.settled(sampler)):
        translated = isinstance(sampler, toolkit.Coarse) and sampler.trained_share() <= shifted.LARGEST_SHARE
    assert translated == brief
    assert stages(recipe, sampler)[-1].train.steps == (15 if brief else 30)
