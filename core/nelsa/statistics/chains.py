"""Checks on Markov chains."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nelsa.statistics.autocorrelation import integrated_time
from nelsa.statistics.blocks import BlockSums
from nelsa.statistics.verdict import Assessment

FEWEST_INDEPENDENT_SAMPLES = 100
LARGEST_GAP_IN_ERRORS = 5
IMPROVE = "Draw more samples, or use a sampler that mixes faster."


class ChainSummary:
    """The autocorrelation times of a stream of `n` samples, and whether its two halves agree."""

    def __init__(self, n: int, sectors: Sequence[str] = ()) -> None:
        self.n, self.sectors, self._sums = n, sectors, BlockSums(n)
        self._crossings: dict[str, Any] = dict.fromkeys(sectors, 0)
        self._latest: dict[str, np.ndarray] = {}
        self._origins: dict[str, np.ndarray] = {}
        self._squares: dict[str, np.ndarray] = {}

    def add(self, action: ArrayLike, values: Mapping[str, ArrayLike]) -> None:
        deviations = {}
        for name, given in {"action": action, **values}.items():
            value = np.asarray(given, float)
            deviations[name] = value - self._origins.setdefault(name, value[0].copy())
            self._squares[name] = self._squares.get(name, 0) + np.square(deviations[name]).sum(0)
        for name in self.sectors:
            labels = deviations[name]
            self._crossings[name] += np.count_nonzero(
                np.diff(labels, axis=0, prepend=self._latest.get(name, labels[:1]))
            )
            self._latest[name] = labels[-1:]
        self._sums.add(np.zeros(len(deviations["action"])), deviations)

    def assess(self, assessment: Assessment, fewest: int = FEWEST_INDEPENDENT_SAMPLES) -> float:
        """Add the findings to `assessment`, and return the action's tau, in samples.

        The chain must be worth `fewest` independent samples, and change its sector half as often.
        """
        # At beta = 0 the action is always zero, and the chain is none the worse for it.
        if "action" in self._sums.constant and self._origins["action"] != 0:
            assessment.reject(f"The chain is frozen: its action never changed. {IMPROVE}")
            return 0.5
        times, gaps = {}, {}
        for name, means in self._sums.means().items():
            variance = self._squares[name] / self.n - means[0] ** 2
            scatter = _mean_variance(means[1:]) * (len(means) - 2) ** 2
            times[name] = float(np.max(self.n * scatter / (2 * np.where(variance > 0, variance, np.inf))))
            first, second = np.array_split(means[1:], 2)
            spread = np.sqrt(_mean_variance(first) + _mean_variance(second))
            gaps[name] = np.max(abs(first.mean(0) - second.mean(0)) / np.where(spread > 0, spread, np.inf))
        slowest, widest = max(times, key=times.__getitem__), max(gaps, key=gaps.__getitem__)
        found = assessment.diagnostics
        found["tau"] = max(times[slowest], found.get("tau") or 0)
        found["tau_action"] = max(times["action"], found.get("tau_action") or 0)
        if frozen := [name for name in self.sectors if self._crossings[name] < fewest / 2]:
            assessment.reject(
                f"The {frozen[0]} is frozen: it changed {self._crossings[frozen[0]]} times in "
                f"{self.n:,} samples, so the chain has not weighed its sectors. {IMPROVE}"
            )
        elif self.n < 2 * max(0.5, times[slowest]) * fewest:
            assessment.reject(
                f"The chain is too short: '{slowest}' has tau = {times[slowest]:.3g} or more, which calls "
                f"for at least {2 * fewest} times as many samples. {IMPROVE}"
            )
        elif gaps[widest] > LARGEST_GAP_IN_ERRORS:
            assessment.reject(
                f"The two halves of the samples differ by {gaps[widest]:.0f} errors in '{widest}', so the "
                f"chains have not reached equilibrium. {IMPROVE}"
            )
        return max(0.5, times["action"])


def _mean_variance(series: np.ndarray) -> np.ndarray:
    """The variance of the mean of a correlated series."""
    return 2 * integrated_time(series) * series.var(0) / max(1, len(series) - 1)
