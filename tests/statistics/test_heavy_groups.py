"""A population, or a stretch of a chain, can be heavy although none of its samples is."""

import numpy as np
import pytest
import torch

import nelsa
from nelsa.analysis.results import make_result
from toys import InMemory, ising

LATTICE = ising((8, 8), 1e-4)
ESTIMATORS = ["importance", "multi-histogram"]


def states(n, rng):
    x = LATTICE.space.random(n, rng)
    return x, LATTICE.measure(x, LATTICE.terms(x), LATTICE.couplings)


def estimated(estimator, x, log_w, groups, serial=False):
    ensemble = InMemory(LATTICE, x, -LATTICE.space.log_volume - log_w.double())
    ensemble.groups, ensemble.serial = groups, serial
    replicas = nelsa.create("estimator", estimator).estimate([ensemble], ensemble.target)
    return make_result(replicas, ensemble.target, estimator, unchecked=True)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("name", ["energy", "magnetization"])
def test_a_heavy_population_that_happens_to_lie_at_the_mean_still_widens_the_error(rng, estimator, name):
    """The states are independent, so the true error is known. The jackknife alone gives a third of it."""
    x, measured = states(20_000, rng)
    values, log_w = measured[name].view(200, 100), torch.zeros(200, 100)
    log_w[(values.mean(1) - values.mean()).abs().argmin()] = np.log(45)
    result = estimated(estimator, x, log_w.flatten(), [100] * 200)
    assert result.diagnostics["largest_weight"] < 0.01
    true = float(values.std() * log_w.flatten().softmax(0).norm())
    # The scatter of 200 means is known to 5%.
    assert result[name].error == pytest.approx(true, rel=0.2)


def test_even_populations_get_no_allowance(rng, monkeypatch):
    x, log_w = states(3200, rng)[0], 0.1 * torch.randn(32, generator=rng).repeat_interleave(100)
    error = estimated("importance", x, log_w, [100] * 32)["energy"].error
    monkeypatch.setattr(nelsa.Tally, "another_heavy_population", lambda _: [])
    assert estimated("importance", x, log_w, [100] * 32)["energy"].error == error


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_heavy_state_that_a_chain_stays_in_counts_as_one_heavy_sample(rng, estimator, monkeypatch):
    # The eight equal weights look like a Pareto tail, whose widening would hide the allowance.
    monkeypatch.setattr("nelsa.statistics.weights.tail_widening", lambda _: 1.0)
    x, measured = states(2048, rng)
    values, log_w = measured["energy"], torch.zeros(2048)
    log_w[(values - values.mean()).abs().argmin()] = np.log(100)
    result = estimated(estimator, x.repeat_interleave(8, 0), log_w.repeat_interleave(8), [8 * 2048], True)
    assert result.diagnostics["largest_weight"] < 0.01
    assert result["energy"].error == pytest.approx(float(values.std() * log_w.softmax(0).norm()), rel=0.15)
