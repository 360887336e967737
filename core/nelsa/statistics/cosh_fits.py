"""Correlated fits of C(t) = A cosh(m (t - T / 2)), and their average over the start of the range."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import leastsq
from scipy.special import chdtri, fdtrc, softmax

from nelsa.statistics.autocorrelation import integrated_time

MOST_POINTS = 32
# A covariance matrix takes this many independent blocks for each point.
BLOCKS_PER_POINT = 4
# The blocks of a Markov chain are merged until each is this many autocorrelation times long.
TIMES_IN_A_BLOCK = 8
SMALLEST_EIGENVALUE = 1e-13
# The search for masses begins on a grid, from the first number over the period up to the second.
LIGHTEST, HEAVIEST, TRIAL_MASSES = 0.02, 12.0, 96
# Two states start at least so far apart. If they end nearer than the second ratio, they are one.
LEAST_MASS_RATIO, DEGENERATE_RATIO = 1.3, 1.1
# A range with a larger relative error says nothing of the mass, and its error is not Gaussian.
LARGEST_RELATIVE_ERROR = 0.25
SMALLEST_P_VALUE = 0.01
# On a shorter lattice, excited states can make a plateau at the wrong mass.
LEAST_MASS_TIMES_PERIOD = 4

NO_SIGNAL = "No range of times determines the mass to 25%. Draw more samples, or use a longer lattice."
NO_FIT = (
    "No range of times fits the cosh form. Use a longer lattice, or an operator with less of the excited "
    "states. If the operator has a mean, fit a constant too."
)
TOO_SHORT = (
    f"The correlator has excited states, and with m T below {LEAST_MASS_TIMES_PERIOD} they may not have "
    "decayed. Use a longer lattice, or choose the start of the range yourself."
)


class Fit(NamedTuple):
    """The fit to the times from `start` to `stop`, both included."""

    start: int
    stop: int
    states: int
    mass: float
    error: float
    chi_squared: float
    degrees_of_freedom: int
    p_value: float
    #: The mass's response to each entry of the correlator.
    gradient: np.ndarray
    #: The factor by which noise in the covariance widens the error. `error` includes it.
    widening: float

    @property
    def is_useful(self) -> bool:
        return self.error < LARGEST_RELATIVE_ERROR * self.mass


class Covariance(NamedTuple):
    matrix: np.ndarray
    #: The number of independent Gaussian blocks that would give it as precisely.
    blocks: float

    @classmethod
    def of(cls, replicas: np.ndarray, serial: bool) -> Covariance:
        """From delete-one-block replicas, as (replica, t). Those of a Markov chain are `serial`."""
        count, deviations = len(replicas), replicas - replicas.mean(0)
        if serial:
            # The fit also rests on differences of neighbours, which may be slower than the entries seem.
            tau = integrated_time(np.hstack([deviations, np.diff(deviations)])).max()
            merged = max(2, count // math.ceil(TIMES_IN_A_BLOCK * tau))
            deviations = np.add.reduceat(deviations, np.arange(merged) * count // merged)
        blocks, squares = len(deviations), np.square(deviations / (abs(deviations).max(0) + 1e-300))
        # Blocks with heavy tails count for less. The factor 3 is a Gaussian's kurtosis.
        worth = 3 * squares.sum(0) ** 2 / (np.square(squares).sum(0) + 1e-300)
        matrix = deviations.T @ deviations * (1 - 1 / count) ** 2 * blocks / (blocks - 1)
        return cls(matrix, min(blocks, float(np.median(worth))))


def fitted_times(correlator: np.ndarray, covariance: Covariance, start: int = 0) -> np.ndarray:
    """Those that vary, cut to the signal and thinned if the covariance cannot bear them all."""
    errors = np.sqrt(covariance.matrix.diagonal())
    times = start + np.flatnonzero((errors > 1e-12 * abs(correlator))[start:])
    most = max(1, min(MOST_POINTS, int(covariance.blocks / BLOCKS_PER_POINT)))
    if len(times) <= most:
        return times
    lost = np.flatnonzero(abs(correlator[times]) < errors[times])
    times = times[: max(most, lost[0])] if len(lost) else times
    return times[:: -(-len(times) // most)]


class _Range:
    """The correlator at some times, in units in which its errors are independent and 1."""

    def __init__(
        self, correlator: np.ndarray, covariance: Covariance, times: np.ndarray, period: int, constant: bool
    ) -> None:
        matrix = covariance.matrix[np.ix_(times, times)]
        errors = np.sqrt(matrix.diagonal())
        eigenvalues, vectors = np.linalg.eigh(matrix / np.outer(errors, errors))
        whitening = (vectors / np.sqrt(eigenvalues.clip(SMALLEST_EIGENVALUE))).T / errors
        if constant:
            flat = whitening.sum(1)
            whitening -= np.outer(flat, flat @ whitening) / (flat @ flat)
        self.times, self.points, self.blocks = times, len(times) - constant, covariance.blocks
        self.whitening = np.zeros((len(times), len(correlator)))
        self.whitening[:, times] = whitening
        self.data, self.paths = self.whitening @ correlator, np.stack([times, period - times]) - times[0]
        self.trials = np.geomspace(LIGHTEST / period, HEAVIEST, TRIAL_MASSES)

    def forms(self, masses: np.ndarray, order: int = 0) -> np.ndarray:
        """For each mass, its cosh, or the derivative of this `order` by the mass."""
        decays = np.exp(-np.multiply.outer(masses, self.paths)) * (-self.paths) ** order
        return decays.sum(-2) @ self.whitening[:, self.times].T

    def _residuals(self, masses: np.ndarray) -> np.ndarray:
        basis = np.linalg.qr(self.forms(masses).T).Q
        return self.data - basis @ (self.data @ basis)

    def _best_trial(self, states: int) -> np.ndarray:
        units = self.forms(self.trials)
        units /= np.linalg.norm(units, axis=1, keepdims=True)
        along = units @ self.data
        if states == 1:
            return self.trials[[abs(along).argmax()]]
        light, heavy = np.nonzero(np.multiply.outer(LEAST_MASS_RATIO * self.trials, 1 / self.trials) < 1)
        overlap = (units @ units.T)[light, heavy]
        gain = (along[heavy] - overlap * along[light]) ** 2 / (1 - overlap**2).clip(1e-12)
        best = (along[light] ** 2 + gain).argmax()
        return self.trials[[light[best], heavy[best]]]

    def fit(self, states: int) -> Fit:
        """Its error is infinite if the lightest mass is not determined."""
        limits = self.trials[0] / 2, self.trials[-1] * 2
        found = leastsq(
            lambda logs: self._residuals(np.exp(logs.clip(*np.log(limits)))),
            np.log(self._best_trial(states)),
            full_output=True,
        )
        masses = np.sort(np.exp(found[0].clip(*np.log(limits))))
        forms, slopes = self.forms(masses), self.forms(masses, 1)
        # The mass responds to the part of its slope that no other parameter can mimic.
        others = np.linalg.qr(np.vstack([forms, slopes[1:]]).T).Q
        response = (slopes[0] - others @ (slopes[0] @ others)) * np.linalg.lstsq(forms.T, self.data)[0][0]
        determined = self.trials[0] < masses[0] < self.trials[-1] and all(
            masses[1:] > DEGENERATE_RATIO * masses[0]
        )
        information = float(response @ response) * determined
        # With an estimated covariance, chi^2 follows Hotelling's distribution, and a fit is both less precise
        # than the best one and too sure of itself.
        freedom, nu = self.points - 2 * states, self.blocks - 1
        chi_squared = float(np.square(self._residuals(masses)).sum())
        p_value = float(fdtrc(freedom, nu - freedom + 1, chi_squared * (nu - freedom + 1) / (freedom * nu)))
        widening = math.sqrt(nu * (nu - 1) / ((nu - freedom) * (nu - freedom - 1)))
        error = widening / math.sqrt(information) if information else math.inf
        gradient = response @ self.whitening / (information or math.inf)
        start, stop = self.times[[0, -1]].tolist()
        return Fit(
            start, stop, states, float(masses[0]), error, chi_squared, freedom, p_value, gradient, widening
        )


def fit_ranges(correlator: np.ndarray, covariance: Covariance, period: int, constant: bool) -> list[Fit]:
    """Fits from each start that leaves a degree of freedom, for as long as they determine the mass.

    A second state is tried only where one does not fit. With `constant`, a constant is added to the form.
    """
    times, fits = fitted_times(correlator, covariance), list[Fit]()
    for first in range(len(times) - 2 - constant):
        part = _Range(correlator, covariance, times[first:], period, constant)
        tried = [part.fit(1)]
        if part.points > 4 and tried[0].p_value < SMALLEST_P_VALUE:
            tried.append(part.fit(2))
        useful = [fit for fit in tried if fit.is_useful]
        if fits and not useful:
            break
        fits += useful
    return fits


def fit_from(
    correlator: np.ndarray, covariance: Covariance, period: int, constant: bool, start: int
) -> list[Fit]:
    """The fit of one state from `start` on, if it determines the mass."""
    times = fitted_times(correlator, covariance, start)
    fits = (
        [_Range(correlator, covariance, times, period, constant).fit(1)] if len(times) > 2 + constant else []
    )
    return [fit for fit in fits if fit.is_useful]


def _successors(fits: list[Fit]) -> np.ndarray:
    """For each fit, the place of the next with as many states. The last one is its own successor."""
    later = (
        [j for j in range(i + 1, len(fits)) if fits[j].states == fit.states] for i, fit in enumerate(fits)
    )
    return np.array([places[0] if places else i for i, places in enumerate(later)], int)


class Average(NamedTuple):
    mass: float
    error: float
    weights: np.ndarray


def average(fits: list[Fit]) -> Average:
    """The average with Akaike's weights, where each point left out is a parameter (arXiv:2008.01069).

    Those weights favour the earliest range in which an excited state is just too small to be seen, and so
    leave a bias of about one error. Each is therefore passed on to the range that starts one point later,
    and the change that this makes is added to the error.
    """
    masses, errors, freedom, p_values = np.array(
        [(fit.mass, fit.error, fit.degrees_of_freedom, fit.p_value) for fit in fits]
    ).T
    akaike = softmax(freedom - chdtri(freedom, p_values.clip(1e-300)) / 2)
    weights = np.bincount(_successors(fits), akaike, len(fits))
    mass = float(weights @ masses)
    variance = weights @ (errors**2 + (masses - mass) ** 2) + (akaike @ masses - mass) ** 2
    return Average(mass, math.sqrt(variance), weights)


def fault(fits: list[Fit], period: int, averaged: bool = True) -> str | None:
    """Why the fits give no mass, if that is so. Unless they are `averaged`, the user has chosen the range."""
    if not fits:
        return NO_SIGNAL
    good = [fit.p_value > SMALLEST_P_VALUE for fit in fits]
    # The last range does not count, since so few points can hide a large excited state.
    if not any(good[i] and (later != i or not averaged) for i, later in enumerate(_successors(fits))):
        return NO_SIGNAL if good[0] else NO_FIT
    if not good[0] and average(fits).mass * period < LEAST_MASS_TIMES_PERIOD:
        return TOO_SHORT
    return None
