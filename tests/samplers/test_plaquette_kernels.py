"""The fused kernels of `plaquette` against its torch form, and against SciPy."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

from nelsa import lanes
from nelsa_samplers.plaquette.learned import LearnedFluxes
from nelsa_samplers.plaquette.pure import free_fluxes
from toys import scramble


def results(network, given, n):
    """The draws, their log q when drawn and when scored, and the derivatives of both."""
    fluxes, log_q = network.draw(n, given, torch.Generator().manual_seed(1))
    scored, signal = network.log_prob(fluxes), torch.linspace(-1, 2, n).double()
    slopes = [torch.autograd.grad(each @ signal, list(network.parameters())) for each in (log_q, scored)]
    with torch.no_grad():
        return [fluxes, log_q, scored, network.log_prob(fluxes), *slopes[0], *slopes[1]]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("width", "extents", "beta", "hidden", "modes"),
    [
        (4, (5, 3), 0.5, [7], 1),
        (8, (3, 7), 2.3, [32, 32], 3),
        (8, (17, 19), 2.3, [5, 4], 3),
        (16, (2, 3), 300, [4, 6, 5], 2),
    ],
)
def test_draws_scores_and_derivatives_are_torchs(width, extents, beta, hidden, modes, monkeypatch):
    torch.manual_seed(0)
    network, volume = LearnedFluxes(extents, beta, 8, hidden, modes), math.prod(extents)
    scramble(network, 0.05)
    # These have the charges -1, 0 and 1. At the largest beta, they are far less likely than 1e-7.
    given = 0.2 * torch.randn(volume, 3).double()
    given += math.tau * torch.tensor([-1, 0, 1]) / volume - given.mean(0)
    with lanes.forced_width.set(width):
        ours = results(network, given, 75)
    monkeypatch.setattr(LearnedFluxes, "_fuses", lambda *_: False)
    for found, expected in zip(ours, results(network, given, 75), strict=True):
        assert (found - expected).abs().max() <= 2e-4 * expected.abs().max()


@pytest.mark.parametrize("width", [4, 8, 16])
@pytest.mark.parametrize("beta", [0, 0.4, 7, 1000])
def test_free_fluxes_are_independent_von_mises_angles(width, beta):
    with lanes.forced_width.set(width):
        angles = free_fluxes(beta, (999, 201), np.random.default_rng(width)).ravel()

    def p_value(coupling):
        shares = stats.vonmises(coupling).cdf(angles) if coupling else angles / math.tau + 0.5
        return stats.chisquare(np.histogram(shares, 20, (0, 1))[0]).pvalue

    assert p_value(1.04 * beta + 0.04) < 1e-4 < p_value(beta)
    for lag in (1, 2, width):
        for values in (angles, abs(angles)):
            assert abs(np.corrcoef(values[lag:], values[:-lag])[0, 1]) < 4 / len(angles) ** 0.5
