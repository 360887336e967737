"""The overlap of two replicas of a discrete model."""

import copy
import math
from functools import cache
from typing import Any, Self

import numpy as np
from torch import Tensor

from nelsa.runtime.jit import compiled
from nelsa.spaces.geometry import Geometry

MOST_BINS = 65


def _sum_where_equal(
    x: np.ndarray, one: np.ndarray, other: np.ndarray, waves: np.ndarray, sums: np.ndarray
) -> None:
    equal = np.empty(x.shape[1], np.float32)
    for pair in range(len(one)):
        first, second = x[one[pair]], x[other[pair]]
        for site in range(len(equal)):
            equal[site] = first[site] == second[site]
        for row in range(len(waves)):
            total = np.float32(0)
            for site in range(len(equal)):
                total += equal[site] * waves[row, site]
            sums[pair, row] = total


@cache
def _kernel() -> Any:
    """Made on first use, since importing numba takes time."""
    return compiled(_sum_where_equal, fastmath={"reassoc", "contract"})


class Overlap:
    """q = sum q_x / V, where q_x is 1 if the replicas agree at x, and else -1 / (states - 1).

    For Ising spins q_x = s_x s'_x. A vacant site has q_x = 0.
    """

    def __init__(self, geometry: Geometry, states: int) -> None:
        self.volume, self.states = geometry.volume, states
        phases, self._momentum = geometry.lowest_momenta() or (np.empty((0, self.volume)), 0.0)
        #: The rows sum over the sites, plainly and with the cosine and the sine of each lowest momentum.
        self._waves = np.vstack([np.ones(self.volume), np.cos(phases), np.sin(phases)]).astype(
            np.float32, "C"
        )
        #: What `moments` averages, and what `derive` makes of it.
        self.averaged = ["overlap2", "overlap4", *["overlap_wave2"] * bool(self._momentum)]
        self.reported = list(self.derive(dict.fromkeys(self.averaged, np.ones(1))))
        self.bins = self._bin_centres()

    def with_vacancies(self, occupied: np.ndarray | None) -> Self:
        if occupied is None:
            return self
        diluted = copy.copy(self)
        diluted._waves = self._waves * occupied.ravel()
        return diluted

    def moments(self, x: Tensor, one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """q, and on a last axis the quantities `averaged`, of the configurations `x[one]` and `x[other]`."""
        agreeing = np.empty((*one.shape, len(self._waves)))
        rows = x.reshape(len(x), -1).contiguous().numpy()
        _kernel()(rows, one.ravel(), other.ravel(), self._waves, agreeing.reshape(one.size, -1))
        sums = self.states * agreeing - self._waves.sum(1, dtype=float)
        modes = sums / ((self.states - 1) * self.volume)
        squares = np.square(modes)
        waves = [2 * squares[..., 1:].mean(-1)] if self._momentum else []
        return modes[..., 0], np.stack([squares[..., 0], np.square(squares[..., 0]), *waves], -1)

    def derive(self, means: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        square = means["overlap2"]
        found = {"overlap_squared": square, "overlap_binder": 1 - means["overlap4"] / (3 * square**2)}
        if self._momentum:
            length = np.sqrt(square / means["overlap_wave2"] - 1) / self._momentum
            found["overlap_correlation_length"] = length
        return found

    def _bin_centres(self) -> np.ndarray:
        """Each bin has equally many of the V + 1 values of q, except that the outermost may have fewer."""
        levels = self.volume + 1
        size = math.ceil(levels / MOST_BINS)
        # The bins can lie symmetrically only if what they cover beyond the values is even.
        size += levels % 2 and not size % 2
        count = math.ceil(levels / size)
        count += (count * size - levels) % 2
        agreeing = self.volume / 2 + size * (np.arange(count) - (count - 1) / 2)
        return (self.states * agreeing / self.volume - 1) / (self.states - 1)

    def histograms(self, q: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Sums the weights over the last axis, by the bin of q, which takes that axis's place."""
        count, rows = len(self.bins), math.prod(q.shape[:-1])
        place, sums = (q.reshape(rows, -1) - self.bins[0]) / (self.bins[1] - self.bins[0]), 0
        # With vacancies q can lie on the edge of two bins, which then share it.
        for nudge in (-1e-9, 1e-9):
            bins = np.rint(place + nudge).astype(int).clip(0, count - 1) + count * np.arange(rows)[:, None]
            sums = sums + np.bincount(bins.ravel(), weights.ravel(), rows * count) / 2  # type: ignore[assignment]
        return np.reshape(sums, (*q.shape[:-1], count))
