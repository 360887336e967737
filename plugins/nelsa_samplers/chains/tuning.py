"""What updates tune during thermalisation, such as the size of a step."""

import math
from typing import Any

import numpy as np

from nelsa import Update
from nelsa.toolkit import Snapshot, inlined


class Tuned:
    """One of `values` for each replica. A move adds what it observed, and a count of 1, to `seen`."""

    def __init__(self, replicas: int, value: float) -> None:
        # Spare rows keep these off the cache lines that other chains' threads write to.
        self.values, self.seen = np.full(replicas, value), np.zeros((replicas + 16, 2))[8:-8]

    def take_means(self, copies: int) -> np.ndarray:
        """What was observed since the last call, averaged over the replicas that share a target."""
        totals, counts = self.seen.reshape(-1, copies, 2).sum(1).repeat(copies, 0).T
        self.seen[:] = 0
        return totals / np.maximum(counts, 1)


class Steps(Tuned):
    """Step sizes, which change until a share `aim` of the moves is accepted."""

    def __init__(
        self, replicas: int, first: float, aim: float = 0.5, limits: tuple[float, float] = (0, math.inf)
    ) -> None:
        super().__init__(replicas, float(first))
        self.aim, self.limits = aim, limits

    def adapt(self, gain: float, copies: int) -> bool:
        self.values = (self.values * np.exp(gain * (self.take_means(copies) - self.aim))).clip(*self.limits)
        return self.limits[0] < self.limits[1]


class TunedUpdate(Update):
    """Adapts, saves and restores those of its attributes that are `Tuned`."""

    def _tuned(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if isinstance(each, Tuned)}

    def adapt(self, gain: float, copies: int) -> bool:
        return any([each.adapt(gain, copies) for each in self._tuned().values()])  # noqa: C419

    def snapshot(self) -> Snapshot:
        return {name: each.values for name, each in self._tuned().items()}

    def restore(self, snapshot: Snapshot) -> None:
        for name, each in self._tuned().items():
            each.values = snapshot[name]


@inlined
def observe(seen: np.ndarray, replica: int, value: float) -> None:
    seen[replica, 0] += value
    seen[replica, 1] += 1
