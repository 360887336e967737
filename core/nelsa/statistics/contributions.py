"""The tail of what each sample adds to one mean. It can be heavy although that of the weights is not."""

import math

import numpy as np

from nelsa.statistics.pareto import Largest, fit_tail, tail_length
from nelsa.statistics.verdict import Assessment
from nelsa.statistics.weights import HOPELESS_K, INFINITE_VARIANCE_K, LARGEST_WIDENED_K, tail_widening

NOTABLE_SHARE_OF_SUM = 0.03
# Where no widening of the error would do.
NOTABLE_SHARE_OF_HEAVIEST_SUM = 0.01
NOTABLE_SHARE_OF_SQUARES = 0.1
# The tail begins at this many times the mean. Below, rare excitations would look like a power law.
LEAST_THRESHOLD = 3


class Contributions:
    """The sizes of w (O - <O>), for a stream of `n` samples. Of a vector, the largest in its own units."""

    def __init__(self, n: int, w: np.ndarray, first: np.ndarray) -> None:
        """The centre and the units come from the `first` samples."""
        self.n, self._largest, self._sum, self._squares = n, Largest(tail_length(n) + 1), 0.0, 0.0
        self._centre = np.average(first, 0, w)
        self._unit = np.average(abs(first - self._centre), 0, w) + 1e-12 * abs(self._centre) + 1e-100

    def add(self, w: np.ndarray, values: np.ndarray) -> None:
        sizes = abs(values - self._centre)
        sizes = w * (sizes if sizes.ndim == 1 else (sizes / self._unit).reshape(len(w), -1).max(1, initial=0))
        self._sum, self._squares = self._sum + sizes.sum(), self._squares + (sizes * sizes).sum()
        self._largest.add(sizes)

    def assess(self, name: str, assessment: Assessment) -> None:
        largest = self._largest.values
        if not 0 < self._squares < math.inf or largest.max() ** 2 < NOTABLE_SHARE_OF_SQUARES * self._squares:
            return
        threshold, share = max(largest.min(), LEAST_THRESHOLD * self._sum / self.n), largest.max() / self._sum
        tail = fit_tail(np.log(np.append(largest[largest > threshold], threshold)))
        if tail is None or tail.k <= INFINITE_VARIANCE_K:
            return
        found = f"Weighted, '{name}' has a Pareto tail with b = {1 / tail.k:.2f}"
        notable = NOTABLE_SHARE_OF_HEAVIEST_SUM if tail.k > LARGEST_WIDENED_K else NOTABLE_SHARE_OF_SUM
        # Values that cluster just above the threshold, as discrete ones do, also fit a large k. Hill's
        # estimate of k, the mean log of the ratio to the threshold, is not misled by them.
        hill = np.log(largest[largest > threshold] / threshold).mean()
        if tail.k > HOPELESS_K and hill > INFINITE_VARIANCE_K and share > notable:
            advice = "Draw more samples, from a sampler that visits its extremes more often."
            assessment.doubt(name, math.inf, f"{found}: a few samples decide its mean. {advice}")
        else:
            assessment.doubt(name, tail_widening(tail.k), f"{found}, so its error is widened.")
