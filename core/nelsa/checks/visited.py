"""Where a run's samples have been, against which other states can be told to lie outside."""

import math
from collections.abc import Collection

import numpy as np

from nelsa.interfaces.estimator import Chunk
from nelsa.interfaces.lattice import Named, Target, named_under
from nelsa.statistics.jackknife import Means

#: The name under which the action joins the other quantities.
ACTION = "action"
# A run keeps so many of its lowest values of the action, up to so far above the least.
MOST_LEVELS, LEVEL_WINDOW = 4096, 20.0
# Sums of the same bonds in another order differ by less than this.
SAME_LEVEL = 1e-7
# Configurations are stored as float32.
RANGE_SLACK = 1e-5
FEWEST_AT_LOWEST_LEVEL = 20


def quantities(chunk: Chunk, target: Target, averaged: Named | None = None) -> Means:
    """The action, its terms and all that is averaged, for each sample."""
    averaged = chunk.averaged(target) if averaged is None else averaged
    found = {f"terms/{name}": value for name, value in chunk.terms.items()} | averaged
    found[ACTION] = target.lattice.action(chunk.terms, target.at)
    return {name: value.numpy() for name, value in found.items()}


class Visited:
    """The range, weighted mean and variance of each of the `quantities` of a stream of samples.

    For a discrete model it also has the action's histogram, and its lowest *levels*, or distinct values.
    """

    def __init__(self, target: Target) -> None:
        self.has_levels = target.lattice.space.countable
        self._target, self.lowest_energy = target, math.inf
        self.low: Means = {}
        self.high: Means = {}
        self.mean: dict[str, float] = {}
        self.variance: dict[str, float] = {}
        self.levels, self.level_weights, self._level_counts = np.empty((3, 0))
        self._bin_width = max(1.0, target.lattice.space.size / 256)
        self._bins, self._bin_weights = np.empty((2, 0))
        self._log_total, self._ceiling = -math.inf, math.inf

    def add(self, values: Means, log_w: np.ndarray) -> None:
        for name, value in values.items():
            self.low[name] = np.minimum(self.low.get(name, np.inf), value.min(0))
            self.high[name] = np.maximum(self.high.get(name, -np.inf), value.max(0))
        if self._target.lattice.has_energy:
            self.meet(named_under(values, "terms"))
        if (top := log_w.max()) == -math.inf:
            return
        w = np.exp(log_w - top)
        log_sum = top + math.log(total := w.sum())
        w /= total
        self._log_total = float(np.logaddexp(self._log_total, log_sum))
        share = math.exp(log_sum - self._log_total)
        for name, value in values.items():
            if value.ndim == 1:
                mean = float(np.einsum("i,i", w, value))
                deviations, step = value - mean, mean - self.mean.get(name, mean)
                earlier = (1 - share) * (self.variance.get(name, 0) + share * step**2)
                self.variance[name] = earlier + share * float(np.einsum("i,i,i", w, deviations, deviations))
                self.mean[name] = mean - (1 - share) * step
        if self.has_levels:
            self._add_levels(values[ACTION], w, share)
            self._add_to_histogram(values[ACTION], w, share)

    def meet(self, terms: Named) -> None:
        """Lowers `lowest_energy` to that of configurations with these terms."""
        energies = self._target.lattice.total_energy(terms, self._target.at)
        self.lowest_energy = min(self.lowest_energy, float(energies.min()))

    def _add_to_histogram(self, action: np.ndarray, w: np.ndarray, share: float) -> None:
        pooled = np.concatenate([self._bins, np.floor(action / self._bin_width)])
        self._bins = np.unique(pooled)
        weights = np.concatenate([(1 - share) * self._bin_weights, share * w])
        self._bin_weights = np.bincount(np.searchsorted(self._bins, pooled), weights)

    def shares(self, action: float) -> tuple[float, float]:
        """For a discrete model, the weight below and above about this action."""
        below = (self._bins + 0.5) * self._bin_width < action
        return float(self._bin_weights[below].sum()), float(self._bin_weights[~below].sum())

    def _add_levels(self, action: np.ndarray, w: np.ndarray, share: float) -> None:
        self._ceiling = min(self._ceiling, float(self.low[ACTION]) + LEVEL_WINDOW)
        kept = np.flatnonzero(action <= self._ceiling)
        pooled = np.concatenate([self.levels, action[kept]])
        distinct = np.unique(pooled)
        levels = distinct[np.diff(distinct, prepend=-np.inf) > SAME_LEVEL]
        places = np.searchsorted(levels, pooled, "right") - 1
        weights = np.bincount(places, np.concatenate([(1 - share) * self.level_weights, share * w[kept]]))
        counts = np.bincount(places, np.concatenate([self._level_counts, np.ones(len(kept))]))
        if len(levels) > MOST_LEVELS:
            self._ceiling = min(self._ceiling, levels[MOST_LEVELS - 1])
        count = np.searchsorted(levels, self._ceiling, "right")
        self.levels, self.level_weights, self._level_counts = levels[:count], weights[:count], counts[:count]

    def outside(self, values: Means, mass: np.ndarray, chance: float, ignored: Collection[str]) -> np.ndarray:
        """Marks the samples that lie beyond the run's range of a quantity, and not by chance.

        They lie far beyond it, or together hold more of p than `chance`. Each stands for its `mass` of p.
        """
        lost = np.zeros(len(mass), bool)
        for name in (values.keys() & self.low.keys()) - set(ignored):
            low, high = np.ravel(self.low[name]), np.ravel(self.high[name])
            value = values[name].reshape(len(mass), -1)
            slack = RANGE_SLACK * (np.maximum(abs(low), abs(high)) + 1e-4)
            excess = np.maximum(low - value, value - high) - slack
            beyond = excess > 0
            lost |= (excess > high - low).any(1) | beyond[:, mass @ beyond > chance].any(1)
        return lost

    def unseen_levels(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One sample for each level in `action` that the run never drew, and that level's share of p.

        Only a cold run knows these shares: they follow from how often it drew its own lowest level.
        """
        if not len(self.levels) or self._level_counts[0] < FEWEST_AT_LOWEST_LEVEL:
            return np.empty(0, int), np.empty(0)
        order = np.argsort(action, kind="stable")
        rows = order[np.diff(action[order], prepend=-np.inf) > SAME_LEVEL]
        rows = rows[(action[rows] < self._ceiling) & ~among(action[rows], self.levels)]
        return rows, self.level_weights[0] * np.exp(np.minimum(self.levels[0] - action[rows], 200))


def among(levels: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Marks the `levels` that occur in the sorted array `known`."""
    margin = 10 * SAME_LEVEL
    return np.searchsorted(known, levels - margin) < np.searchsorted(known, levels + margin)
