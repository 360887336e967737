"""Checks on importance weights."""

import math

import numpy as np
from numpy.typing import ArrayLike

from nelsa.statistics.pareto import pareto_k, tail_length
from nelsa.statistics.verdict import Assessment

FEWEST_EFFECTIVE_SAMPLES = 200
# A fitted k is believed only when the largest weight matters: nearly constant weights often fit a large k.
NOTABLE_SHARE_OF_SUM = 0.01
NOTABLE_SHARE_OF_SQUARES = 0.05
IMPROVE = "Train a network for longer, or estimate nearer to the couplings that were sampled."


class WeightSummary:
    """The ESS and the tail of a stream of `n` log weights."""

    def __init__(self, n: int) -> None:
        self.n = n
        self._log_sum = self._log_sum_of_squares = -math.inf
        self._largest = np.empty(0)

    def add(self, log_w: ArrayLike) -> None:
        log_w = np.asarray(log_w, float)
        top = log_w.max()
        w = np.exp(log_w - top)
        self._log_sum = float(np.logaddexp(self._log_sum, top + math.log(w.sum())))
        self._log_sum_of_squares = float(
            np.logaddexp(self._log_sum_of_squares, 2 * top + math.log(np.square(w).sum()))
        )
        keep = tail_length(self.n) + 1
        if len(self._largest) == keep:
            log_w = log_w[log_w > self._largest.min()]
        pooled = np.concatenate([self._largest, log_w])
        self._largest = np.partition(pooled, -keep)[-keep:] if len(pooled) > keep else pooled

    def effective_samples(self) -> float:
        return math.exp(2 * self._log_sum - self._log_sum_of_squares)

    def largest_share(self) -> float:
        return math.exp(self._largest.max() - self._log_sum)

    def assess(self, tau: float = 0.5, assessment: Assessment | None = None) -> Assessment:
        """The findings, added to `assessment` if one is given. `tau` is the samples' autocorrelation time."""
        effective, share, k = self.effective_samples(), self.largest_share(), pareto_k(self._largest)
        b = 1 / k if k is not None and k > 0 else None
        ess = min(1.0, effective / self.n)
        assessment = assessment or Assessment()
        assessment.diagnostics |= {"ess": ess, "pareto_k": k, "pareto_b": b, "largest_weight": share}
        if effective / (2 * tau) < FEWEST_EFFECTIVE_SAMPLES:
            assessment.reject(
                f"Only {effective / (2 * tau):.0f} of the {self.n:,} samples count, and "
                f"{FEWEST_EFFECTIVE_SAMPLES} are needed. Draw more. {IMPROVE}"
            )
        elif k is not None and k > 0.7 and share > NOTABLE_SHARE_OF_SUM:
            assessment.reject(
                f"The weights have a Pareto tail with b = {b:.2f}, and one sample carries {share:.1%} of "
                f"their sum: states that matter are almost never drawn. {IMPROVE}"
            )
        elif k is not None and k > 0.5 and share**2 * effective > NOTABLE_SHARE_OF_SQUARES:
            factor = 1 + 8 * (k - 0.45)
            assessment.widen(
                factor,
                f"The weights have a Pareto tail with b = {b:.2f} < 2, so errors are widened {factor:.1f} "
                f"times. {IMPROVE}",
            )
        return assessment
