"""Resampled configurations are distributed as p, and make an honest chain."""

import numpy as np
import pytest

import nelsa
from ensembles import model_of
from importing import SMALL, imported
from oracles import assert_agrees, chi_square_p

NAMES = ("energy", "specific_heat")


def truth(lattice):
    return {name: model_of(lattice).truth[name] for name in NAMES}


@pytest.fixture
def hotter(random):
    """Independent draws at beta 0.3, for the model at 0.4."""
    sampled = model_of(SMALL | {"beta": 0.3})
    x = sampled.draw(30_000, random)
    return imported(SMALL, x, -sampled.action(x) - sampled.truth["log_z"])


def test_few_of_many_are_independent_draws_of_p(hotter):
    for beta in (0.4, 0.33):
        x = hotter.resample(3000, seed=1, beta=beta)
        assert chi_square_p(x, model_of(SMALL | {"beta": beta}).p) > 1e-3
    assert hotter.resample(3000, seed=1, beta=0.33).equal(x)
    assert not hotter.resample(3000, seed=2, beta=0.33).equal(x)


def test_as_many_as_were_drawn_have_the_errors_of_the_weights(hotter):
    result = imported(SMALL, hotter.resample(30_000)).result
    assert_agrees(result, truth(SMALL))
    assert result["energy"].error == pytest.approx(hotter.result["energy"].error, rel=0.25)


def test_a_chain_is_reweighted_too(make_run):
    x = make_run(sampler="wolff").resample(5000, beta=0.44)
    assert_agrees(imported(SMALL | {"beta": 0.44}, x).result, truth(SMALL | {"beta": 0.44}))


def test_what_is_withheld_is_not_resampled(hotter, random):
    with pytest.raises(nelsa.InputError, match="cannot give configurations distributed as p"):
        hotter.resample(100, J=-5)
    with pytest.raises(nelsa.InputError, match="Ask for fewer"):
        hotter.resample(30_001)
    cold = SMALL | {"beta": 0.7}
    x = model_of(cold).draw(4000, random)
    with pytest.raises(nelsa.InputError, match="one phase"):
        imported(cold, x[x.sum(1) > 0]).resample(100)


@pytest.mark.physics
@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("ising", ["lattice.shape=[8,8]", "lattice.beta=1"]),
        ("ising", []),
        ("multicanonical", ["lattice.shape=[6,6]"]),
    ],
    ids=str,
)
def test_a_default_run_gives_an_ensemble_that_imports_as_a_chain(recipe, overrides):
    run = nelsa.run(recipe, overrides=["seed=1", *overrides])
    np.save("spins.npy", run.resample(10_000))
    result = nelsa.import_ensemble({"lattice": run.recipe.lattice.model_dump()}, "spins.npy").result
    assert_agrees(result, {name: (run.result[name].value, run.result[name].error) for name in NAMES})
