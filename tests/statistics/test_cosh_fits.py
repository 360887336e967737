import numpy as np
import pytest
from scipy import stats
from scipy.optimize import curve_fit
from scipy.signal import lfilter

from correlators import planted
from nelsa.statistics.cosh_fits import Covariance, average, fault, fit_from, fit_ranges


def draws(count, period, states, n=1e5, blocks=256):
    rng = np.random.default_rng(0)
    for _ in range(count):
        correlator, replicas = planted(rng, period, states, n, blocks)
        yield correlator, Covariance.of(replicas, serial=False)


def rms(pulls):
    return np.sqrt(np.mean(np.square(pulls)))


@pytest.mark.parametrize("constant", [False, True])
def test_one_fit_is_scipys(constant):
    ((correlator, covariance),) = draws(1, 16, [(0.4, 1)])
    correlator += 0.7 * constant
    (fit,) = fit_from(correlator, covariance, 16, constant, start=2)

    def form(t, mass, size, offset=0):
        return size * np.cosh(mass * (t - 8)) + offset

    guess, sigma = [0.4, 0.08, 0.7][: 2 + constant], covariance.matrix[2:, 2:]
    best, spread, more, *_ = curve_fit(
        form, np.arange(2, 9), correlator[2:], guess, sigma, True, full_output=True
    )
    theirs = best[0], spread[0, 0] ** 0.5, np.square(more["fvec"]).sum()
    assert (fit.mass, fit.error / fit.widening, fit.chi_squared) == pytest.approx(theirs, rel=1e-4)


def test_a_noisy_covariance_leaves_errors_and_p_values_right():
    fits = [fit_from(*each, 32, False, start=0)[0] for each in draws(300, 32, [(0.3, 1)], blocks=40)]
    pulls = np.array([(fit.mass - 0.3) / fit.error for fit in fits])
    assert rms(pulls) == pytest.approx(1, abs=0.13)
    assert rms(pulls * [fit.widening for fit in fits]) > 1.13
    assert stats.kstest([fit.p_value for fit in fits], "uniform").pvalue > 0.001


def test_the_covariance_of_a_chain_allows_for_its_autocorrelation():
    blocks = lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=(1024, 30)), axis=0)
    variance = Covariance.of((blocks.sum(0) - blocks) / 1023, serial=True).matrix.diagonal().mean()
    assert variance * 1024 * 0.4**2 == pytest.approx(1, abs=0.2)


def test_a_planted_excited_state_does_not_bias_the_average():
    ranges = [fit_ranges(*each, 24, False) for each in draws(40, 24, [(0.3, 1), (0.8, 0.5)], n=1e6)]
    pulls = [
        (found.mass - 0.3) / found.error
        for found in (average(fits) for fits in ranges if not fault(fits, 24))
    ]
    assert len(pulls) >= 39
    assert abs(np.mean(pulls)) < 0.5 < rms(pulls) < 1.3
    assert all(fits[0].mass > 0.3 + 20 * fits[0].error for fits in ranges)


def test_a_lattice_too_short_for_its_excited_state_has_no_plateau():
    ranges = [fit_ranges(*each, 8, False) for each in draws(40, 8, [(0.5, 1), (1.5, 0.3)], n=1e6)]
    assert all(fault(fits, 8) for fits in ranges)
    # The last range alone sometimes fits, with a mass that is far off.
    assert any(fits[-1].p_value > 0.01 and fits[-1].mass > 0.5 + 10 * fits[-1].error for fits in ranges)


def test_a_false_plateau_on_a_short_lattice_is_not_taken():
    states = [(0.2, 1), *((0.2 + 0.4 * k, 0.3) for k in range(1, 5))]
    ranges = [fit_ranges(*each, 12, False) for each in draws(20, 12, states, n=1e6)]
    assert all(fault(fits, 12) for fits in ranges)
    misled = [average(fits) for fits in ranges if "below 4" in fault(fits, 12)]
    assert any(found.mass > 0.2 + 4 * found.error for found in misled)
