"""Weighted means over a stream of samples, in memory that does not grow with their number."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from nelsa.runtime.errors import RunError

BLOCKS = 1024


class BlockSums:
    """Sums of w and of w * value over consecutive blocks of `n` samples, for a delete-one-block jackknife."""

    def __init__(self, n: int, blocks: int = BLOCKS, groups: Sequence[int] = ()) -> None:
        """Given the sizes of `groups`, each block is made of whole ones."""
        units = len(groups) or n
        self.n, self.blocks = n, min(units, blocks)
        edges = -(-np.arange(self.blocks + 1) * units // self.blocks)
        self._edges = np.cumsum([0, *groups])[edges] if groups else edges
        self._seen, self._shift = 0, -math.inf
        self._weight = np.zeros(self.blocks)
        self._sums: dict[str, np.ndarray] = {}
        self._origins: dict[str, np.ndarray] = {}
        self._varied: set[str] = set()

    def add(self, log_w: ArrayLike, values: Mapping[str, ArrayLike]) -> None:
        log_w = np.asarray(log_w, float)
        largest = log_w.max()
        if not largest < math.inf:
            raise RunError("Some log weights are NaN or infinite, so no estimate can be made from them.")
        if largest > self._shift:
            for sums in (self._weight, *self._sums.values()):
                sums *= math.exp(self._shift - largest)
            self._shift = largest
        w = np.exp(log_w - self._shift)

        first, last = np.searchsorted(self._edges, [self._seen, self._seen + len(w) - 1], "right") - 1
        starts = (self._edges[first : last + 1] - self._seen).clip(min=0)
        self._seen += len(w)
        self._weight[first : last + 1] += np.add.reduceat(w, starts)
        for name, given in values.items():
            value = np.asarray(given, float)
            if name not in self._sums:
                # Sums about a heavy sample keep their precision when fluctuations are tiny.
                self._origins[name] = value[log_w.argmax()].copy()
                self._sums[name] = np.zeros((self.blocks, *value.shape[1:]))
            deviation = value - self._origins[name]
            if name not in self._varied and deviation.any():
                self._varied.add(name)
            self._sums[name][first : last + 1] += np.add.reduceat((deviation.T * w).T, starts)

    @property
    def constant(self) -> frozenset[str]:
        return frozenset(self._sums.keys() - self._varied)

    def effective_blocks(self) -> float:
        return float(self._weight.sum() ** 2 / np.square(self._weight).sum())

    def shares(self) -> np.ndarray:
        """Each block's share of the weight."""
        return self._weight / self._weight.sum()

    def deviations(self) -> dict[str, np.ndarray]:
        """For each value, how far the mean of each block that has any weight lies from that of all."""
        weighty, total = self.shares() > 0, self._weight.sum()
        return {
            name: (sums[weighty].T / self._weight[weighty]).T - sums.sum(0) / total
            for name, sums in self._sums.items()
        }

    def means(self) -> dict[str, np.ndarray]:
        """For each value, its weighted mean and then the replicas."""
        weight = leave_one_out(self._weight)
        with np.errstate(all="ignore"):
            return {
                name: self._origins[name] + (leave_one_out(sums).T / weight).T
                for name, sums in self._sums.items()
            }

    def log_mean_weight(self) -> np.ndarray:
        """ln <w>, and then its replicas."""
        with np.errstate(all="ignore"):
            return self._shift + np.log(leave_one_out(self._weight) / leave_one_out(np.diff(self._edges)))


def leave_one_out(block_sums: np.ndarray) -> np.ndarray:
    """The total, and then the total without each block."""
    total = block_sums.sum(0, keepdims=True)
    return np.concatenate([total, total - block_sums])
