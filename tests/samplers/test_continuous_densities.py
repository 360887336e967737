"""The contract of a Density, checked on every registered one that takes continuous models."""

import copy
import math

import numpy as np
import pytest
import torch
from scipy import integrate, special

import nelsa
from nelsa import toolkit
from nelsa_samplers.multiscale.quartic import QuarticSite
from oracles import gauge_transformed, pull, quadrature_grid, slope_ratio
from toys import Tilted, fitting, phi4, schwinger, scramble, u1, xy

# Each has three or four variables, so that sums over a grid are exact.
TINY = {
    "ring": lambda: phi4((3,), mu2=-2, lam=20),
    "strip": lambda: phi4((1, 3), kappa=0.2, lam=0.4),
    "two components": lambda: phi4((2,), m2=-1, lam=3, components=2),
    "three components": lambda: phi4((1, 1), mu2=-1, lam=5, components=3),
    "angles": lambda: xy((2, 2)),
    "tilted": lambda: Tilted((3,)),
    "tilted angles": lambda: Tilted((3,), angular=True),
}
LARGER = {
    "square": lambda: phi4((12, 12)),
    "odd": lambda: phi4((7, 5)),
    "cube": lambda: phi4((4, 3, 6), mu2=-1, lam=10, components=2),
    "xy": lambda: xy((6, 10)),
    "u1": lambda: u1((4, 8), 3.0),
    "schwinger": lambda: schwinger((8, 4)),
}
GAUGE_SAMPLERS = [
    {"name": "plaquette"},
    {"name": "gauge-flow", "layers": 8},
    {"name": "gauge-flow", "layers": 8, "coupling": "ncp", "mask": "sparse", "rectangles": True},
    {"name": "gauge-flow", "layers": 4, "prior": "plaquette"},
]


def pairs(lattices):
    return [
        (name, model)
        for model, make in lattices.items()
        for name in fitting(nelsa.Density, make())
        if not (name == "affine-flow" and make().angular)
    ]


def prepared(choice, lattice, spread=0.03):
    sampler, _ = toolkit.build("sampler", toolkit.Choice.model_validate(choice), lattice=lattice)
    return scramble(sampler, spread), nelsa.Target.of(lattice)


def probes(x):
    """Bounded functions that feel each variable, and each pair."""
    a = x.flatten(1).double()
    return torch.cat([a.sin(), a.cos(), (2 * a).cos(), (a - a.roll(1, 1)).cos(), (a + a.roll(1, 1)).sin()], 1)


@torch.no_grad()
def largest_pull(sampler, drawn, judged, rng):
    lattice = judged.lattice
    points = 22 if lattice.space.size > 3 else 80
    grid, log_cell = quadrature_grid(lattice.space.shape, lattice.angular, points, 6 * lattice.spread)
    q = (torch.cat([sampler.log_prob(part.float(), judged) for part in grid.split(16384)]) + log_cell).exp()
    assert float(q.sum()) == pytest.approx(1, abs=3e-3)
    seen, expected = probes(sampler.sample(40_000, drawn, rng).x), q @ probes(grid) / q.sum()
    return max(abs(pull(column, value)) for column, value in zip(seen.T, expected, strict=True))


@pytest.mark.parametrize(("name", "model"), pairs(TINY))
@pytest.mark.physics
def test_q_integrates_to_one_and_draws_follow_it(name, model, rng):
    sampler, target = prepared({"name": name} | ({"layers": 2} if "flow" in name else {}), TINY[model]())
    assert largest_pull(sampler, target, target, rng) < 4.5


def test_that_check_catches_a_small_bias(rng):
    sampler, target = prepared("multiscale", TINY["ring"]())
    assert largest_pull(sampler, nelsa.Target(target.lattice, target.at, scale=1.1), target, rng) > 4.5


@pytest.mark.parametrize(("name", "model"), pairs(LARGER))
def test_sampled_density_stays_current(name, model, rng):
    sampler, target = prepared(name, LARGER[model](), 0)
    for n, scale in [(1, 1.0), (70, 1.0), (3, 0.7)]:
        scramble(sampler, 0.01)
        target = nelsa.Target(target.lattice, target.at, scale)
        x, log_q = sampler.sample(n, target, rng)
        assert (x.shape, x.dtype, log_q.dtype) == (
            (n, *target.lattice.space.shape),
            torch.float32,
            torch.float64,
        )
        assert torch.allclose(log_q, sampler.log_prob(x.contiguous(), target), atol=2e-3, rtol=0)


@pytest.mark.parametrize(("name", "model"), [pair for pair in pairs(LARGER) if pair != ("plaquette", "u1")])
def test_gradient_matches_finite_differences(name, model, rng):
    sampler, target = prepared(name, LARGER[model](), 0.01)
    x, log_q = sampler.training_sample(64, target, rng)
    assert slope_ratio(sampler, target, x, log_q, 3e-4) == pytest.approx(1, rel=0.03)


@pytest.mark.parametrize(("name", "model"), pairs({name: LARGER[name] for name in ("odd", "cube", "xy")}))
def test_the_sign_flip_and_rotations_are_built_in(name, model, rng):
    sampler, target = prepared(name, LARGER[model](), 0.02)
    x, log_q = sampler.sample(20, target, rng)
    built_in = {"flip", "rotate"} if name == "multiscale" or model == "xy" else {"flip"}
    for symmetry in target.lattice.symmetries():
        if symmetry.name in built_in:
            assert torch.allclose(sampler.log_prob(symmetry.apply(x), target), log_q, atol=2e-3, rtol=0)
    free, _ = prepared({"name": name, "symmetric": False}, target.lattice)
    assert not torch.allclose(free.log_prob(x, target), free.log_prob(-x, target), atol=2e-3, rtol=0)


@pytest.mark.parametrize("components", [1, 2, 5])
@pytest.mark.parametrize(("quadratic", "quartic"), [(0.0, 0.3), (0.7, 0.0), (-40.0, 20.0), (3.0, 1e-4)])
def test_the_exact_conditional_is_normalised(components, quadratic, quartic):
    site = QuarticSite(nelsa.FieldAction(0, quadratic, quartic), components, 600).tabulated()
    for strength in (1e-3, 0.37, 5.1, 43.0):
        v, pull_ = torch.zeros(2, 1, components, 1, dtype=torch.float64)
        pull_[0, 0] = strength
        log_normaliser, order = -float(site.log_prob(pull_, v)), components / 2 - 1

        def shell(r, strength=strength, log_normaliser=log_normaliser, order=order):
            sphere = math.tau ** (components / 2) * special.ive(order, strength * r) / (strength * r) ** order
            return (
                sphere
                * r ** (components - 1)
                * np.exp(strength * r - quadratic * r**2 - quartic * r**4 - log_normaliser)
            )

        assert integrate.quad(shell, 0, 60, points=[0.5, 1, 2, 4, 8, 30], limit=200)[0] == pytest.approx(
            1, abs=1e-6
        )


@pytest.mark.parametrize("model", [u1, schwinger])
@pytest.mark.parametrize("choice", GAUGE_SAMPLERS, ids=str)
def test_gauge_densities_are_gauge_invariant(choice, model, rng):
    sampler, target = prepared(choice, model((4, 8)), 0.02)
    x, log_q = sampler.sample(12, target, rng)
    moved = toolkit.wrap(gauge_transformed(x, 3 * torch.randn(12, 4, 8)))
    assert torch.allclose(sampler.log_prob(moved, target), log_q, atol=2e-3, rtol=0)


@torch.no_grad()
def draws_follow_links(drawing, judging, target, rng):
    """Uniform links, weighted by q, must look like its draws: in gauge-dependent ways too."""
    lattice, n = target.lattice, 60_000

    def features(x):
        flux = toolkit.wrap(lattice.plaquettes(x.double())).T
        winding = torch.stack([x[:, 0, :, 0].sum(1), x[:, 1, 0].sum(1)], 1)
        charge = (flux.sum(1, keepdim=True) / math.tau).round()
        return torch.cat([probes(x[:, :, 0, 0]), flux.cos(), flux.sin(), probes(winding), charge == 0], 1)

    uniform = lattice.space.random(n, rng)
    weights = (judging.log_prob(uniform, target) + lattice.space.log_volume).exp()
    assert abs(weights.mean() - 1) < 4 * weights.std() / n**0.5 + 1e-6
    drawn = features(drawing.sample(n, target, rng).x)
    gaps = weights[:, None] * (features(uniform) - drawn.mean(0))
    return (gaps.mean(0).abs() <= 4.5 * ((gaps.var(0) + drawn.var(0)) / n).sqrt() + 1e-9).all()


@pytest.mark.parametrize("model", [u1, schwinger])
@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (3, 1), (2, 2), (2, 3), (5, 3)])
def test_plaquette_s_density_is_that_of_its_links(model, shape, rng):
    sampler, target = prepared("plaquette", model(shape, beta=0.3), 0.02)
    assert draws_follow_links(sampler, sampler, target, rng)


def test_draws_and_density_agree_on_the_defence(rng):
    sampler, target = prepared({"name": "plaquette", "defence": 0.5}, schwinger((2, 2), beta=0.3), 0.2)
    other = copy.deepcopy(sampler)
    other.defence.zero_()
    assert draws_follow_links(sampler, sampler, target, rng)
    assert not draws_follow_links(other, sampler, target, rng)


def test_draws_in_defence_are_spread_over_a_batch(rng):
    sampler, target = prepared({"name": "plaquette", "defence": 0.5}, schwinger((4, 4)), 0.2)
    first, second = sampler.sample(4000, target, rng).log_density.view(2, -1)
    assert abs(pull(first - second, 0)) < 4


def test_the_defence_covers_what_the_networks_miss(rng):
    pure, quenched = prepared("plaquette", u1((4, 4), 2.3))
    x, log_pure = pure.sample(500, quenched, rng)
    least = {}
    for defence in (0, None):
        sampler, target = prepared({"name": "plaquette", "defence": defence}, schwinger((4, 4), beta=2), 0.2)
        least[defence] = (sampler.log_prob(x, target) - log_pure).exp().min().item()
    assert least[0] < 0.01
    assert least[None] == pytest.approx(0.15, rel=0.01)


def test_pure_gauge_links_need_no_reweighting_where_the_charge_is_common(rng):
    sampler, target = prepared("plaquette", u1((3, 3), 2.0))
    x, log_q = sampler.sample(100, target, rng)
    log_z = target.lattice.exact(target.at)["log_z"]
    assert target.log_weight(target.lattice.terms(x), log_q).numpy() == pytest.approx(log_z, abs=1e-9)
