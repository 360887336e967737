"""Chains that are barely long enough. Those that pass their checks must have honest errors."""

import numpy as np
import pytest
from scipy.signal import lfilter

from nelsa import toolkit
from nelsa.statistics import autocorrelation
from nelsa.statistics.chains import ChainSummary
from nelsa.statistics.jackknife import jackknife_error
from nelsa.statistics.verdict import Assessment

TAU, CHAINS = 8, 500


def shown_pulls(independent_samples):
    """Of the autoregressive chains with mean 0 that pass, the means in units of their errors."""
    n, memory = 2 * TAU * independent_samples, (2 * TAU - 1) / (2 * TAU + 1)
    noise, pulls = np.random.default_rng(0).normal(size=(CHAINS, n + 20 * TAU)), []
    for series in lfilter([1], [1, -memory], noise)[:, -n:]:
        chain, sums, found = ChainSummary(n), toolkit.BlockSums(n), Assessment()
        chain.add(series, {})
        chain.assess(found)
        if found.verdict != "unreliable":
            sums.add(np.zeros(n), {"mean": series})
            mean, *replicas = sums.means()["mean"]
            pulls.append(mean / jackknife_error(np.array(replicas), correlated=True))
    return np.array(pulls)


@pytest.mark.parametrize("careless", [False, True])
def test_a_chain_worth_70_samples_seldom_passes(monkeypatch, careless):
    if careless:
        monkeypatch.setattr(autocorrelation, "USUAL_WINDOW", 0)
    assert (len(shown_pulls(70)) < 0.05 * CHAINS) != careless


@pytest.mark.thorough
@pytest.mark.parametrize("careless", [False, True])
def test_the_errors_of_chains_at_the_limit_match_their_scatter(monkeypatch, careless):
    if careless:
        monkeypatch.setattr(autocorrelation, "USUAL_WINDOW", 0)
    squares = np.concatenate([shown_pulls(each) for each in (90, 110, 130)]) ** 2
    assert (abs(squares.mean() - 1) < 3 * squares.std() / np.sqrt(len(squares))) != careless
