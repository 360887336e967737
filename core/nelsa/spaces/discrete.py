"""Spins, and other variables with a few states."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nelsa.lanes import packed_rows, row_major
from nelsa.runtime.errors import InputError
from nelsa.spaces.space import Picture, Space


class Discrete(Space):
    """Each site holds one of a few evenly spaced integers, as int8. A value's place is its *state*.

    >>> Discrete([4, 4], values=(-1, 1)).states(torch.tensor([-1, 1])).tolist()
    [0, 1]
    """

    countable = True

    def __init__(self, shape: Sequence[int], values: Sequence[int]) -> None:
        super().__init__(shape)
        self.values = tuple(values)
        self.q = len(self.values)
        steps = set(np.diff(self.values).tolist())
        if len(steps) != 1 or min(steps) < 1 or max(map(abs, self.values)) > 63:
            raise InputError(f"Site values must be evenly spaced, rising integers within +-63, not {values}.")
        self._step, self.log_volume = steps.pop(), self.size * math.log(self.q)
        self.encoding = "bits" if self.q == 2 else "values"

    def states(self, x: Tensor) -> Tensor:
        steps = x.to(torch.int8) - self.values[0]
        # Dividing bytes takes ten times as long as shifting them.
        return steps >> self._step - 1 if self._step <= 2 else steps // self._step

    def from_states(self, states: Tensor) -> Tensor:
        return states.to(torch.int8, copy=True).mul_(self._step).add_(self.values[0])

    def random(self, n: int, rng: torch.Generator) -> Tensor:
        return self.from_states(torch.randint(self.q, (n, *self.shape), generator=rng, device=rng.device))

    def ordered(self) -> Tensor:
        """One for each value."""
        return torch.stack([torch.full(self.shape, value, dtype=torch.int8) for value in self.values])

    def picture(self, x: Tensor) -> Picture:
        return Picture(x, "cividis", (self.values[0], self.values[-1]))

    def pack(self, x: Tensor) -> np.ndarray:
        if self.encoding == "values":
            return row_major(x.flatten(1)).view(x.shape).cpu().numpy()
        by_site = row_major(x.flatten(1).T).to(torch.int8)
        return row_major(packed_rows(by_site, self.values[0]).T).cpu().numpy()

    def unpack(self, stored: np.ndarray) -> Tensor:
        if self.encoding == "values":
            return torch.from_numpy(stored)
        bits = np.unpackbits(stored, axis=1, count=self.size)
        return self.from_states(torch.from_numpy(bits)).view(-1, *self.shape)
