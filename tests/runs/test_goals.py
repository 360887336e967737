"""Working until requested errors are reached."""

import logging
import math
import re

import numpy as np
import pytest

import nelsa
from files import assert_same_run
from nelsa.runs import forecast
from nelsa.runs.goals import Pursuit
from oracles import assert_agrees, enumerate_ising
from stops import listing, small, stop


def asking(sampler="wolff", n=2000, **errors):
    return small(sampler, n, train={"steps": 30}, sample={"errors": errors})


@pytest.mark.sweep
@pytest.mark.parametrize("sampler", ["wolff", "multiscale", "sequential"])
def test_the_errors_are_reached_with_little_to_spare(sampler):
    result = nelsa.run(asking(sampler, energy=2e-3, Binder=1e-2)).result
    assert 0.75 * 2e-3 < result["energy"].error <= 2e-3
    assert result["binder"].error <= 1e-2
    assert_agrees(result, {name: enumerate_ising((4, 4), 0.4)[name] for name in ("energy", "binder")})


@pytest.mark.parametrize("goal", [0.018, 0.01, 0.004])
@pytest.mark.parametrize("eager", [False, True])
def test_stopping_biases_neither_the_value_nor_the_error(goal, eager):
    """Of skewed samples with the mean 1. The planted rule trusts the error of only two blocks."""
    rng, pulls = np.random.default_rng(0), []
    for _ in range(300 if eager else 1500):
        pursuit, blocks, more = Pursuit({"x": goal}), np.empty(0), 2 if eager else 64
        while more:
            # Each block is the mean of 50 exponential numbers.
            blocks = np.append(blocks, rng.gamma(50, 1 / 50, more))
            found = nelsa.Observable(blocks.mean(), blocks.std(ddof=1) / len(blocks) ** 0.5, 1.0)
            more = pursuit.next_draw(nelsa.Result({}, "", len(blocks), "ok", [], {}, {"x": found}), 0)
        pulls.append(found.pull)
    errors_off = np.mean(pulls) * len(pulls) ** 0.5, (np.std(pulls) - 1) * (2 * len(pulls)) ** 0.5
    assert (max(map(abs, errors_off)) > 4) == eager


def test_a_smaller_error_goes_on_from_the_samples_that_there_are(cli):
    first = nelsa.run(asking(energy=1e-2))
    energies = first.ensemble().column("observables/energy")
    assert nelsa.run(asking(energy=1e-2)).n == len(energies)
    second = nelsa.run(asking(energy=4e-3))
    assert cli("sample", second.path, "--error", "energy = 2e-3").status == 0
    assert listing() == ["ising.h5"]
    assert nelsa.open("ising.h5").result["energy"].error <= 2e-3
    assert np.array_equal(second.ensemble().column("observables/energy")[: len(energies)], energies)


@pytest.mark.thorough
def test_a_stopped_pursuit_ends_as_an_unbroken_one():
    nelsa.run(asking("multiscale", energy=2e-3), "whole.h5")
    stop(nelsa.run, asking("multiscale", energy=2e-3), "cut.h5")
    stop(nelsa.run, asking("multiscale", energy=2e-3), "cut.h5")
    nelsa.run(asking("multiscale", energy=2e-3), "cut.h5")
    assert_same_run("cut.h5", "whole.h5")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--error", "enrgy=1e-3"], "Did you mean 'energy'"),
        (["--error", "log_z=1e-3", "--set", "sampler=wolff"], "gives no ln Z"),
        (["--error", "energy"], "Write it as in energy=1e-4"),
        (["--error", "energy=0"], "greater than 0"),
        (["--error", "energy=nan"], "finite"),
        (["--set", "sample.errors=1e-3"], "errors"),
    ],
)
def test_a_bad_goal_is_refused_before_any_work(cli, words, message):
    outcome = cli("run", "ising", *words)
    assert (outcome.status, listing()) == (2, [])
    assert message in outcome.err


def test_a_goal_that_would_take_days_says_so_before_it_is_pursued(caplog, monkeypatch):
    with pytest.raises(nelsa.InputError, match=r"would take .* years. A run holds at most"):
        nelsa.run(asking(energy=1e-9))
    monkeypatch.setattr(nelsa.Run, "seconds", {"train": 0, "check": 0, "sample": 1e5})
    with caplog.at_level(logging.WARNING, "nelsa"):
        nelsa.run(asking(energy=5e-3), "slow.h5")
    assert "days" in caplog.messages[0]


def test_an_error_that_does_not_fall_ends_the_work(monkeypatch):
    monkeypatch.setattr("nelsa.statistics.jackknife.ROUNDING", 1e-2)
    with pytest.raises(nelsa.RunError, match="no longer falls"):
        nelsa.run(asking(energy=5e-3), "run.h5")
    assert nelsa.open("run.h5").finished


def test_a_sound_run_is_never_replaced_for_one_withheld_value(monkeypatch):
    first = nelsa.run(asking(energy=0.1), "run.h5").ensemble().column("log_q")
    monkeypatch.setattr("nelsa.statistics.jackknife.FRAGILE_SHARE", -1)
    with pytest.raises(nelsa.RunError, match="'binder' is withheld"):
        nelsa.run(asking(binder=0.1), "run.h5")
    grown = nelsa.open("run.h5").ensemble().column("log_q")
    assert len(grown) == 16 * len(first)
    assert np.array_equal(grown[: len(first)], first)


class TrainingBegan(Exception):
    pass


def until_training(progress):
    if progress.phase == "train":
        raise TrainingBegan


@pytest.fixture
def chain_has_time(monkeypatch):
    monkeypatch.setattr(forecast, "CHAIN_SECONDS", math.inf)


@pytest.mark.usefixtures("chain_has_time")
@pytest.mark.parametrize(("goal", "warned"), [(1e-5, True), (1e-2, False)])
def test_a_named_network_is_warned_of_a_long_goal_before_it_trains(caplog, monkeypatch, goal, warned):
    timed = forecast.run_trial
    monkeypatch.setattr(forecast, "run_trial", lambda *given: timed(*given)._replace(sample_seconds=1e-2))
    with pytest.raises(TrainingBegan):
        nelsa.run(asking("multiscale", Energy=goal) | {"train": {"seconds": 600}}, observer=until_training)
    told = [float(each) for each in re.findall(r"at least (\S+) samples", caplog.text)]
    assert len(told) == warned
    # Var(E / V) = C / (beta^2 V).
    perfect = enumerate_ising((4, 4), 0.4)["specific_heat"] / (0.4**2 * 16) / goal**2
    assert all(perfect / 3 < samples < 1.3 * perfect for samples in told)


@pytest.mark.usefixtures("chain_has_time")
@pytest.mark.parametrize("errors", [{"energy": 1e-9}, {"log_z": 1e-12, "energy": 0.1}])
def test_a_goal_that_no_network_can_reach_is_refused_before_it_trains(errors):
    with pytest.raises(nelsa.InputError, match="A run holds at most"):
        nelsa.run(asking("multiscale", **errors) | {"train": {"seconds": 600}}, observer=until_training)
    assert listing() == []


@pytest.mark.parametrize(
    "strategies",
    [None, *(pytest.param([each], marks=pytest.mark.physics) for each in ("anneal", "symmetrize"))],
)
def test_the_forecast_leaves_the_run_as_it_was(monkeypatch, strategies):
    recipe = asking("multiscale", energy=0.05) | {"train": {"steps": 30, "strategies": strategies}}
    for name, seconds in ("foreseen.h5", 0), ("plain.h5", math.inf):
        monkeypatch.setattr(forecast, "SHORTEST_TRAINING_SECONDS", seconds)
        nelsa.run(recipe, name)
    assert_same_run("foreseen.h5", "plain.h5")
