"""Samples are tested against the model that they are declared to follow."""

import math
from pathlib import Path

import numpy as np
import pytest

import nelsa
from ensembles import largest_pull, log_density, model_of
from importing import CRITICAL, FREE, RING, SMALL, fitted, imported, refusal
from nelsa.analysis.imports.findings import examine, surveyed
from oracles import all_configurations, assert_agrees

GLASS = {"name": "spin-glass", "shape": [4, 4], "beta": 3.0, "seed": 1}
POTTS = {"name": "potts", "shape": [3, 3], "beta": 1.0, "q": 3}


@pytest.mark.parametrize(
    ("lattice", "name", "declared"),
    [
        (CRITICAL, "beta", 0.448),
        (CRITICAL | {"h": 0.004}, "h", 0.03),
        (GLASS, "beta", 3.5),
        (POTTS, "beta", 1.03),
        (FREE, "mu2", 0.6),
        (FREE, "lam", 1.0),
        (RING, "beta", 1.6),
    ],
    ids=str,
)
@pytest.mark.physics
def test_a_wrong_coupling_is_refused_with_the_one_that_fits(random, lattice, name, declared):
    model = model_of(lattice)
    x = model.draw(8000, random)
    assert_agrees(
        imported(lattice, x).result,
        {k: v for k, v in model.truth.items() if k in ("energy", "field_squared")},
    )
    value, error = fitted(imported(lattice | {name: declared}, x), name)
    assert abs(value - lattice[name]) < 4 * error


@pytest.mark.physics
def test_a_long_chain_shows_a_coupling_that_is_one_percent_off(random):
    model = model_of(CRITICAL)
    x = model.walk(model.draw(200, random), 1000, random).reshape(-1, 8, 8)
    value, error = fitted(imported(CRITICAL | {"beta": 0.445}, x), "beta")
    assert abs(value - 0.44) < 4 * error < 0.004


def test_gauge_links_show_their_coupling(random):
    # Plaquettes are independent but for the last, which closes the torus and is drawn by rejection.
    flux = random.vonmises(0, 1.0, (12_000, 9))
    flux[:, -1] = -flux[:, :-1].sum(1)
    flux = flux[1 - np.cos(flux[:, -1]) < random.exponential(size=len(flux))].reshape(-1, 3, 3)
    links = np.zeros((len(flux), 2, 3, 3))
    links[:, 1, 1:] = flux.cumsum(1)[:, :-1]
    links[:, 0, -1, 1:] = -flux.sum(1).cumsum(1)[:, :-1]
    links[:, 0, -1] += random.uniform(0, math.tau, (len(flux), 1))
    gauge = {"name": "u1", "shape": [3, 3], "beta": 1.0}
    assert imported(gauge, links % math.tau).result.verdict == "ok"
    value, error = fitted(imported(gauge | {"beta": 1.12}, links % math.tau), "beta")
    assert abs(value - 1) < 4 * error


class Triples(nelsa.Lattice):
    """A discrete model that is not `Local`."""

    def __init__(self, strength):
        super().__init__(nelsa.Discrete([7], (-1, 0, 1)), {"strength": strength})

    def terms(self, x):
        return {"triples": (x * x.roll(1, 1) * x.roll(2, 1)).sum(1).double()}

    def action(self, terms, at):
        return -at["strength"] * terms["triples"]

    def measure(self, x, terms, at):
        return terms


def test_any_discrete_model_is_tested_by_its_action_alone(random):
    every, lattice = all_configurations((7,), (-1, 0, 1)), Triples(0.6)
    log_p = (0.6 * lattice.terms(every)["triples"]).log_softmax(0).numpy()
    rows = random.choice(len(every), 5000, p=np.exp(log_p))

    def findings(strength, log_q=None):
        target = nelsa.Target.of(Triples(strength))
        return examine(surveyed(target, lambda some: every[rows[some]], len(rows), log_q, "data"))

    assert findings(0.6).rejections == []
    assert "They fit strength = 0." in findings(0.7).rejections[0]
    assert findings(0.7, log_p[rows]).doubts == {}
    assert "not normalised" in findings(0.7, log_p[rows] + 0.5).doubts["log_z"].reason


def test_draws_for_a_hotter_target_are_not_a_chain_of_the_model(random):
    cold = CRITICAL | {"beta": 1.0}
    x = random.permutation(
        np.concatenate([model_of(cold | {"beta": b}).draw(2000, random) for b in (1, 0.7)])
    )
    assert "do not follow the declared model" in refusal(imported(cold, x))


@pytest.mark.parametrize("beta", [0.7, 1.0, 1.3])
def test_a_cold_chain_in_one_phase_loses_only_its_magnetisation(random, beta):
    model = model_of(SMALL | {"beta": beta})
    x = model.draw(10_000, random)
    result = imported(model.recipe, x * np.where(x.sum(1, keepdims=True) < 0, -1, 1)).result
    assert result["magnetization"].value is None
    assert_agrees(result, {name: model.truth[name] for name in ("energy", "abs_magnetization")})


def test_a_wrong_field_shows_in_the_balance_of_the_phases(random):
    cold = SMALL | {"beta": 1.0, "h": 0.01}
    x = model_of(cold).draw(8000, random)
    assert imported(cold, x).result.verdict == "ok"
    assert "out of balance" in refusal(imported(cold | {"h": 0.02}, x))


@pytest.mark.sweep
@pytest.mark.parametrize("lattice", [CRITICAL, FREE, RING], ids=str)
def test_ln_z_is_shown_only_if_log_q_is_normalised(random, lattice):
    model = model_of(lattice)
    sampled = model_of(lattice | {name: 0.95 * lattice[name] for name in ("beta", "mu2") if name in lattice})
    x = sampled.draw(4000, random)
    log_q = log_density(sampled, x)
    assert_agrees(imported(lattice, x, log_q).result, model.truth)
    result = imported(lattice, x, log_q + math.log(2)).result
    assert "not normalised" in result["log_z"].reason
    derived = {"log_z", "free_energy", "entropy"} & result.observables.keys()
    assert [result[name].value for name in derived] == [None] * len(derived)
    assert_agrees(result, {name: value for name, value in model.truth.items() if name not in derived})
    assert "log_q is not the density" in refusal(imported(lattice, x, 1.15 * log_q))


def test_ln_z_is_no_more_precise_than_its_normalisation_where_a_factor_of_two_might_hide(random, monkeypatch):
    # Little work on a small lattice stands for all of it on a large one.
    monkeypatch.setattr("nelsa.analysis.imports.annealing.WORKS", [2**17])
    model, sampled = model_of(FREE), model_of(FREE | {"mu2": 0.45})
    x = sampled.draw(4000, random)
    result = imported(FREE, x, log_density(sampled, x) + 0.2).result
    assert "widened" in result["log_z"].reason
    assert_agrees(result, model.truth)


def test_the_action_in_place_of_log_q_gives_no_ln_z(random):
    model = model_of(CRITICAL)
    x = model.draw(4000, random)
    result = imported(CRITICAL, x, -model.action(x)).result
    assert (result["log_z"].value, result["free_energy"].value) == (None, None)
    assert_agrees(result, {"energy": model.truth["energy"]})


def test_coinciding_draws_show_a_small_offset_of_log_q(random):
    model = model_of(GLASS)
    x = model.draw(30_000, random)
    assert "coincide" in imported(GLASS, x, log_density(model, x) + 0.05).result["log_z"].reason


def test_findings_hold_without_the_configurations_and_in_every_estimate(random):
    run = imported(SMALL, model_of(SMALL | {"beta": 0.36}).draw(4000, random), configurations=False)
    for estimator in ("importance", "raw", "multi-histogram"):
        assert "They fit beta" in nelsa.open(run.path).estimate(estimator).reasons[0]
    assert run.estimate(beta=0.41).verdict == "unreliable"
    assert largest_pull(run.estimate(unchecked=True), model_of(SMALL).truth) > 10


def test_an_import_with_no_stored_findings_is_examined_when_it_is_opened():
    """The file has 1,000 draws at beta 0.3, declared as 0.36, and is of format 1 as first released."""
    value, error = fitted(nelsa.open(Path(__file__).with_name("format-1-import.h5")), "beta")
    assert abs(value - 0.3) < 4 * error
