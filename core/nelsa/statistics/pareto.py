"""The upper tail of importance weights, or of any positive numbers."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import boxcox, logsumexp, softmax

FEWEST_IN_TAIL = 5
# PSIS draws k towards 1/2, as this many more weights would.
PRIOR_COUNT = 10
INTERVAL_IN_ERRORS = 1.96


def tail_length(n: int) -> int:
    """How many of `n` weights count as the tail (Vehtari et al., arXiv:1507.02646)."""
    return math.ceil(min(n / 5, 3 * math.sqrt(n)))


class Largest:
    """The `count` largest numbers of a stream."""

    def __init__(self, count: int) -> None:
        self.count, self.values = count, np.empty(0)

    def add(self, values: np.ndarray) -> None:
        if len(self.values) == self.count:
            values = values[values > self.values[0]]
        pooled = np.concatenate([self.values, values])
        self.values = (
            np.partition(pooled, -self.count)[-self.count :] if len(pooled) >= self.count else pooled
        )


class Tail(NamedTuple):
    """A generalised Pareto distribution, fitted to how far `size` values exceed a threshold.

    Its density falls as w^-(b + 1), with b = 1 / k. The scale is in units of the largest value.
    """

    size: int
    shape: float
    scale: float

    @property
    def k(self) -> float:
        return (self.size * self.shape + PRIOR_COUNT / 2) / (self.size + PRIOR_COUNT)

    @property
    def k_interval(self) -> tuple[float, float]:
        """With 95% confidence. ln(1 + k) has the variance 1 / size, for k > -1/2."""
        half_width = (1 + max(self.shape, -0.5)) * np.expm1(
            INTERVAL_IN_ERRORS * np.array([-1, 1]) / self.size**0.5
        )
        return float(self.shape + half_width[0]), float(self.shape + half_width[1])


def exponent(k: float | None) -> float | None:
    """b, which is None for a tail that falls faster than any power."""
    return 1 / k if k is not None and k > 0 else None


def fit_tail(largest_logs: np.ndarray) -> Tail | None:
    """The fit of Zhang and Stephens (Technometrics 51, 316), above the smallest of these values.

    None means that ties leave too few to fit.
    """
    w = np.exp(np.sort(largest_logs) - largest_logs.max())
    excess = w[w > w[0]] - w[0]
    size = len(excess)
    if size < FEWEST_IN_TAIL:
        return None
    grid = 30 + math.isqrt(size)
    quartile = max(excess[int(size / 4 + 0.5) - 1], 1e-200)
    theta = 1 / excess[-1] + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * quartile)
    theta = theta[theta != 0]
    shapes = np.array([np.log1p(-each * excess).mean() for each in theta])
    mean_theta = softmax(size * (np.log(-theta / shapes) - shapes - 1)) @ theta
    shape = float(np.log1p(-mean_theta * excess).mean())
    return Tail(size, shape, -shape / mean_theta)


def smoothed_log_weights(log_w: np.ndarray) -> np.ndarray:
    """The tail replaced by its fit's quantiles, up to the largest weight (PSIS). The weights add up to 1."""
    smoothed = log_w - log_w.max()
    count = min(len(log_w), tail_length(len(log_w)) + 1)
    places = np.argpartition(smoothed, -count)[-count:]
    places = places[np.argsort(smoothed[places], kind="stable")]
    if tail := fit_tail(smoothed[places]):
        excess = tail.scale * boxcox(tail.size / (np.arange(tail.size, 0, -1) - 0.5), tail.k)
        smoothed[places[-tail.size :]] = np.log(np.exp(smoothed[places[0]]) + excess).clip(max=0)
    return smoothed - logsumexp(smoothed)
