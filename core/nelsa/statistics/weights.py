"""Checks on importance weights."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from nelsa.statistics.pareto import Largest, Tail, exponent, fit_tail, tail_length
from nelsa.statistics.verdict import Assessment

FEWEST_EFFECTIVE_SAMPLES = 200
INFINITE_VARIANCE_K, HOPELESS_K = 0.5, 0.7
LARGEST_WIDENED_K = 0.85
# A fitted k is believed only when the largest weight matters: nearly constant weights often fit a large k.
NOTABLE_SHARE_OF_SUM = 0.01
NOTABLE_SHARE_OF_SQUARES = 0.05
IMPROVE = "Train a network for longer, or estimate nearer to the couplings that were sampled."


def tail_widening(k: float) -> float:
    """The factor that makes two errors cover 95% again, under a Pareto tail."""
    # Weights that take few values can fit any k, although the largest is small.
    return 1 + 8 * (min(k, LARGEST_WIDENED_K) - 0.45)


def correlation(diagnostics: Mapping[str, float | None]) -> float:
    """2 tau: how many samples of a chain or a population are worth one independent sample."""
    return max(1, 2 * (diagnostics.get("tau") or 0))


def independent_samples(n: float, diagnostics: Mapping[str, float | None]) -> float:
    """n ESS / 2 tau: how many independent samples of equal weight `n` samples are worth."""
    return n * (diagnostics.get("ess") or 1) / correlation(diagnostics)


class WeightSummary:
    """The ESS and the tail of a stream of `n` log weights. It keeps `tails` times the tail that is fitted."""

    def __init__(self, n: int, tails: int = 1) -> None:
        self.n, self._largest = n, Largest(tails * tail_length(n) + 1)
        # Of the first four powers.
        self._log_sums = np.full(4, -math.inf)

    def add(self, log_w: ArrayLike) -> None:
        log_w = np.asarray(log_w, float)
        if (top := log_w.max()) > -math.inf:
            w = np.exp(log_w - top)
            squares = w * w
            sums = [w.sum(), squares.sum(), (squares * w).sum(), (squares * squares).sum()]
            self._log_sums = np.logaddexp(self._log_sums, top * np.arange(1, 5) + np.log(sums))
        self._largest.add(log_w)

    def log_mean(self) -> float:
        return float(self._log_sums[0]) - math.log(self.n)

    def effective_samples(self) -> float:
        return math.exp(2 * self._log_sums[0] - self._log_sums[1])

    def largest_share(self) -> float:
        return math.exp(self._largest.values.max() - self._log_sums[0])

    def tail(self, length: int | None = None) -> Tail | None:
        return fit_tail(np.sort(self._largest.values)[-1 - (length or tail_length(self.n)) :])

    def _diagnostics(self, tail: Tail | None, tau: float) -> dict[str, float | None]:
        (first, second, third, fourth), ess = self._log_sums, min(1.0, self.effective_samples() / self.n)
        # The variance of 2 w / <w> - w^2 / <w^2>, over n, is that of ln(ESS).
        parts = np.exp([second - 2 * first, third - first - second, fourth - 2 * second]) @ [4, -4, 1]
        k, (low, high) = (tail.k, tail.k_interval) if tail else (None, (None, None))
        found = {"ess": ess, "ess_error": ess * math.sqrt(2 * tau * max(0, parts - 1 / self.n))}
        bounds = {"pareto_b_low": exponent(high), "pareto_b_high": exponent(low)}
        return found | {
            "pareto_k": k,
            "pareto_b": exponent(k),
            **bounds,
            "largest_weight": self.largest_share(),
        }

    def assess(self, tau: float = 0.5, assessment: Assessment | None = None) -> Assessment:
        """The findings, added to `assessment` if one is given. `tau` is the samples' autocorrelation time."""
        effective, share, tail = self.effective_samples(), self.largest_share(), self.tail()
        assessment, k = assessment or Assessment(), tail.k if tail else 0
        assessment.diagnostics |= self._diagnostics(tail, tau)
        if effective / (2 * tau) < FEWEST_EFFECTIVE_SAMPLES:
            uneven = effective < self.n / 2
            assessment.reject(
                f"Only {effective / (2 * tau):.0f} of the {self.n:,} samples count, and "
                f"{FEWEST_EFFECTIVE_SAMPLES} are needed. Draw more.{f' {IMPROVE}' * uneven}",
                undertrained=uneven,
                # A far smaller count is that of the largest weights, and hardly grows with the samples.
                undersampled=effective > FEWEST_EFFECTIVE_SAMPLES / 4 and not assessment.reasons,
            )
        elif k > HOPELESS_K and share > NOTABLE_SHARE_OF_SUM:
            assessment.reject(
                f"The weights have a Pareto tail with b = {1 / k:.2f}, and one sample carries {share:.1%} of "
                f"their sum: states that matter are almost never drawn. {IMPROVE}",
                undertrained=True,
            )
        elif k > INFINITE_VARIANCE_K and share**2 * effective > NOTABLE_SHARE_OF_SQUARES:
            assessment.widen(
                tail_widening(k),
                f"The weights have a Pareto tail with b = {1 / k:.2f} < 2, so errors are widened "
                f"{tail_widening(k):.1f} times. {IMPROVE}",
            )
        return assessment
