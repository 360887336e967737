"""Checks on Markov chains."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from nelsa.statistics.autocorrelation import integrated_time, relative_variance_of_time
from nelsa.statistics.blocks import BlockSums
from nelsa.statistics.verdict import Assessment

FEWEST_INDEPENDENT_SAMPLES = 100
LARGEST_GAP_IN_ERRORS = 5
# A run has up to so many chains, so each of so many equal parts lies within one of them.
PARTS = 16
# Parts of equilibrated chains scatter so widely by this chance: that widens an error, or rejects the run.
# The errors within a part come out too small when it is short, which the factor allows for.
CHANCE_TO_WIDEN, CHANCE_TO_REJECT, SHORT_PART_FACTOR = 1e-3, 1e-6, 1.4
IMPROVE = "Draw more samples, or use a sampler that mixes faster."


class ChainSummary:
    """The autocorrelation times of a stream of `n` samples, and whether its parts agree."""

    def __init__(self, n: int, sectors: Sequence[str] = ()) -> None:
        self.n, self.sectors, self._sums = n, sectors, BlockSums(n)
        #: The independent samples that it must be worth.
        self.needed = FEWEST_INDEPENDENT_SAMPLES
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

    def assess(self, assessment: Assessment, symmetry_breaking: Callable[[], Collection[str]] = set) -> float:
        """Add the findings to `assessment`, and return the action's tau, in samples.

        If only `symmetry_breaking` quantities have failed to mix, they alone are withheld.
        """
        # At beta = 0 the action is always zero, and the chain is none the worse for it.
        if "action" in self._sums.constant and self._origins["action"] != 0:
            assessment.reject(f"The chain is frozen: its action never changed. {IMPROVE}")
            return 0.5
        times, faults = {}, {}
        for name, means in self._sums.means().items():
            variance = self._squares[name] / self.n - means[0] ** 2
            scatter = _mean_variance(means[1:]) * (len(means) - 2) ** 2
            times[name] = float(np.max(self.n * scatter / (2 * np.where(variance > 0, variance, np.inf))))
            if fault := self._fault(name, times[name], means[1:], assessment):
                faults[name] = f"{fault} {IMPROVE}"
        # Finding these measures many configurations, and cannot save a chain whose action has failed.
        for name in faults.keys() & (symmetry_breaking() if faults and "action" not in faults else ()):
            assessment.doubt(name, math.inf, faults.pop(name))
            del times[name]
        found = assessment.diagnostics
        found["tau"] = max(*times.values(), found.get("tau") or 0)
        found["tau_action"] = max(times["action"], found.get("tau_action") or 0)
        frozen = {
            name: f"The {name} is frozen: it changed {count} times in {self.n:,} samples, so the chain has "
            f"not weighed its sectors. {IMPROVE}"
            for name, count in self._crossings.items()
            if count < FEWEST_INDEPENDENT_SAMPLES / 2
        }
        if faults:
            slowest = faults[max(faults, key=times.__getitem__)]
            assessment.reject(next(iter(frozen.values()), slowest), undersampled=not frozen)
        else:
            assessment.frozen_sectors |= frozen
        return max(0.5, times["action"])

    def _fault(self, name: str, tau: float, replicas: np.ndarray, assessment: Assessment) -> str | None:
        """Why the chain has not mixed in one quantity, given its jackknife replicas."""
        # A chain whose tau came out low by chance would otherwise pass, with errors that are too small.
        upper_tau = max(0.5, tau) * (1 + math.sqrt(relative_variance_of_time(tau, self.n)))
        if self.n < 2 * upper_tau * self.needed:
            return (
                f"The chain is too short: '{name}' may have tau = {upper_tau:.3g} or more, which calls for "
                f"{2 * self.needed} times as many samples."
            )
        first, second = np.array_split(replicas, 2)
        spread = np.sqrt(_mean_variance(first) + _mean_variance(second))
        gap = np.max(abs(first.mean(0) - second.mean(0)) / np.where(spread > 0, spread, np.inf))
        parts = replicas[: len(replicas) // PARTS * PARTS].reshape(PARTS, -1, *replicas.shape[1:])
        scatter = np.max(disagreement(parts.swapaxes(0, 1), CHANCE_TO_REJECT), initial=0)
        if gap > LARGEST_GAP_IN_ERRORS or scatter > SHORT_PART_FACTOR:
            return f"The samples disagree among themselves in '{name}', so the chains are not in equilibrium."
        ratio = float(scatter) * _limit(PARTS, CHANCE_TO_REJECT)
        if ratio > _limit(PARTS, CHANCE_TO_WIDEN):
            reason = f"The parts of the run scatter widely in '{name}', so its error is widened."
            assessment.doubt(name, math.sqrt(ratio), reason)
        return None


def disagreement(series: np.ndarray, chance: float) -> np.ndarray:
    """How widely the means of chains scatter, over what their errors would exceed by this `chance`.

    `series` has the axes (sample, chain, ...).
    """
    between, within = series.mean(0).var(0, ddof=1), _mean_variance(series).mean(0)
    rounding = np.square(1e-13 * abs(series).max((0, 1))) + np.finfo(float).tiny
    return between / (within + rounding) / _limit(series.shape[1], chance)


def _limit(chains: int, chance: float) -> float:
    return float(chdtri(chains - 1, chance)) / (chains - 1)


def _mean_variance(series: np.ndarray) -> np.ndarray:
    """The variance of the mean of a correlated series."""
    return 2 * integrated_time(series) * series.var(0) / max(1, len(series) - 1)
