"""Finds where a density of one variable with one peak lies, and draws from it, however narrow it is.

Each row of an array is a density of its own. `log_density(x, rows)` takes points of shape (row, point), for
the densities numbered `rows`.
"""

from collections.abc import Callable

import numpy as np

LogDensity = Callable[[np.ndarray, np.ndarray], np.ndarray]

# The *bulk* of a density is where its log lies within this of its peak.
DEPTH = 40
CELLS = 32
# Each round narrows an interval up to sixteenfold, so these exhaust float64.
MOST_ROUNDS = 14
# This is far more than the log density's peak can exceed its highest value on the grid.
PEAK_MARGIN = 0.5


def bulk(log_density: LogDensity, high: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two ends of the bulk within [0, high], and an upper bound on the log density, each a column."""
    low, high, top = np.zeros_like(high), high.copy(), np.empty_like(high)
    rows = np.arange(len(high))
    for _ in range(MOST_ROUNDS):
        width = high[rows] - low[rows]
        x = low[rows] + width * np.linspace(0, 1, CELLS + 1)
        heights = log_density(x, rows)
        top[rows] = heights.max(1, keepdims=True)
        inside = heights >= top[rows] - DEPTH
        low[rows] = np.maximum(low[rows], np.where(inside, x, np.inf).min(1, keepdims=True) - width / CELLS)
        high[rows] = np.minimum(high[rows], np.where(inside, x, 0).max(1, keepdims=True) + width / CELLS)
        rows = rows[(high[rows] - low[rows] < 0.7 * width)[:, 0]]
        if not len(rows):
            break
    return low, high, top + PEAK_MARGIN


def draw(log_density: LogDensity, high: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A column of draws from [0, high], by rejection from the uniform distribution on the bulk."""
    low, high, bound = bulk(log_density, high)
    drawn, rows = np.empty_like(high), np.arange(len(high))
    while len(rows):
        drawn[rows] = x = low[rows] + (high[rows] - low[rows]) * rng.random((len(rows), 1))
        rows = rows[(bound[rows] - log_density(x, rows) > rng.exponential(size=x.shape))[:, 0]]
    return drawn
