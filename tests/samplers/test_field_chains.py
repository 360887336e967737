"""Every registered chain that takes continuous models, against sums over a grid or over uniform links."""

import numpy as np
import pytest
import torch

import nelsa
from nelsa import toolkit
from oracles import assert_agrees, quadrature_grid
from toys import Tilted, fitting, phi4, schwinger, u1, xy

LATTICES = {
    "ring": lambda: phi4((3,), mu2=-2, lam=20),
    "strip": lambda: phi4((1, 3), kappa=0.3, lam=0.4),
    "two components": lambda: phi4((2,), m2=-1, lam=3, components=2),
    "angles": lambda: xy((2, 2)),
    "ring of angles": lambda: xy((1, 3), 2.0),
    "tilted": lambda: Tilted((3,)),
    "u1": lambda: u1((2, 2), 0.8),
    "schwinger": lambda: schwinger((2, 2), 0.5, 0.35),
}
CASES = [(name, model) for model, make in LATTICES.items() for name in fitting(nelsa.MarkovChain, make())]
# Fermions have no local action.
CASES.remove(("heat-bath", "schwinger"))


def features(lattice, x):
    terms = lattice.terms(x)
    found = [
        *terms.values(),
        *lattice.averaged(lattice.measure(x, terms, lattice.couplings), terms, lattice.couplings).values(),
    ]
    # A bounded function of a heavy-tailed feature, such as the condensate, has a mean with a normal error.
    values = torch.cat([each.view(len(x), -1) for each in found], 1)
    return 8 * (values / 8).tanh()


def largest_pull(chain, drawn, judged, n):
    lattice, rng = judged.lattice, torch.Generator().manual_seed(0)
    if isinstance(lattice, nelsa.GaugeField):
        grid = lattice.space.random(300_000, rng)
    else:
        grid, _ = quadrature_grid(lattice.space.shape, lattice.angular, 26, 4.5 * lattice.spread)
    p, values = (-judged.action(lattice.terms(grid))).softmax(0), features(lattice, grid)
    # The grid's own error is far below the chain's, and 1e-3 covers what never varied.
    seen = features(lattice, chain.sample(n, drawn, rng).x).numpy()
    errors = np.sqrt(2 * toolkit.integrated_time(seen) * seen.var(0) / n) + 1e-3
    return (np.abs(seen.mean(0) - (p @ values).numpy()) / errors).max()


@pytest.mark.parametrize(("name", "model"), CASES)
@pytest.mark.physics
def test_samples_follow_the_distribution(name, model):
    target = nelsa.Target.of(LATTICES[model]())
    settings = (
        {"updates": "hmc" if model == "tilted" else "metropolis", "replicas": 2}
        if name == "tempering"
        else {}
    )
    chain = nelsa.create("sampler", name, lattice=target.lattice, thermalization=50, **settings)
    assert largest_pull(chain, target, target, 100_000 if chain.compiled else 2000) < 4.5


@pytest.mark.parametrize("name", ["hmc", "wolff"])
def test_that_check_catches_a_small_bias(name):
    lattice = LATTICES["ring"]()
    chain = nelsa.create("sampler", name, lattice=lattice)
    assert (
        largest_pull(chain, nelsa.Target(lattice, lattice.couplings, 1.12), nelsa.Target.of(lattice), 100_000)
        > 4.5
    )


@pytest.mark.parametrize(
    "lattice", [phi4((16, 16)), phi4((8, 8), mu2=400, lam=1), u1((12, 12), 30.0)], ids=str
)
def test_hmc_tunes_its_step_during_thermalisation_alone(lattice, rng):
    target = nelsa.Target.of(lattice)
    chain = toolkit.Chain(nelsa.create("sampler", "hmc", lattice=lattice)).thermalized(target, rng, most=1000)
    step, x = chain.update.steps.values.copy(), chain.advance(1000, target, rng)
    moved = lattice.action(lattice.terms(x), target.at).diff().abs() > 1e-3
    assert 0.6 < moved.double().mean() < 0.9
    assert chain.update.steps.values == step


def test_hmc_refuses_trajectories_that_blow_up(rng):
    lattice = phi4()
    chain = nelsa.create("sampler", "hmc", lattice=lattice, step_size=3.0, length=60.0, thermalization=0)
    assert chain.sample(50, nelsa.Target.of(lattice), rng).x.isfinite().all()


@pytest.mark.parametrize("sampler", ["hmc", "metropolis", "wolff"])
def test_an_ordered_field_visits_both_signs(make_run, sampler):
    result = make_run(lattice={"name": "phi4", "shape": [6, 6], "mu2": -4, "lam": 8}, sampler=sampler).result
    assert_agrees(result, {"magnetization": 0})
    assert result["magnetization"].error < 0.02 < 1 < result["abs_magnetization"].value


@pytest.mark.sweep
@pytest.mark.parametrize("sampler", ["hmc", "metropolis"])
def test_a_frozen_charge_is_reported(make_run, sampler):
    mixing, frozen = (
        make_run(lattice={"name": "u1", "shape": [8, 8], "beta": beta}, sampler=sampler) for beta in (1.5, 9)
    )
    assert_agrees(mixing.result, {name: mixing.result[name].exact for name in mixing.result.observables})
    assert frozen.result.verdict == "unreliable"
    assert "charge is frozen" in frozen.result.reasons[0]
    assert frozen.result["plaquette"].value is None


@pytest.mark.physics
def test_tempering_thaws_that_charge(make_run):
    lattice, sampler = {"name": "u1", "shape": [8, 8], "beta": 9}, {"name": "tempering", "hottest": 0.25}
    result = make_run(lattice=lattice, sampler=sampler, sample={"n": 60_000}).result
    assert_agrees(result, {name: result[name].exact for name in ("plaquette", "charge_squared")})
    assert result["charge_squared"].error < 0.2 * result["charge_squared"].exact
