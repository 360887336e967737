"""Random numbers, as torch tensors or in a kernel's lanes, behind one interface."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa.lanes.arrays import Array, Lanes
from nelsa.lanes.control import Variable, repeated, when
from nelsa.lanes.functions import abs_, copysign
from nelsa.lanes.symbols import Symbols
from nelsa.lanes.values import Value, constant, where
from nelsa.runtime.streams import draw_seed

# A 32-bit word below this size has too few digits, so a second word supplies more.
COARSE_WORD = 2.0**16
# A word is multiplied by this, which keeps even the largest below 1 in float32.
WORD_SCALE = 2.0**-31 * (1 - 2.0**-24)

#: Returns a candidate, and whether it is accepted.
Proposal = Callable[[], tuple[Any, Any]]


class Noise(ABC):
    """Uniform numbers keep at least 16 digits in binary however small they are, down to 2^-47.

    So an event of probability 1e-12 occurs at its right rate, if it is drawn as `uniform < p`.
    """

    @abstractmethod
    def signed(self, *shape: int) -> Tensor:
        """Uniform between -1 and 1, and never -1, 0 or 1."""

    @abstractmethod
    def accepted(self, propose: Proposal, most: int) -> Tensor:
        """For each element, the first accepted candidate; NaN if `most` proposals are all rejected."""

    def uniform(self, *shape: int) -> Tensor:
        return self.signed(*shape).abs_()

    def normal(self, *shape: int) -> Tensor:
        """By the method of Box and Muller."""
        radius = self.uniform(*shape).log_().mul_(-2).sqrt_()
        return radius.mul_(self.signed(*shape).mul_(math.pi / 2).sin_())

    def logistic(self, *shape: int) -> Tensor:
        signed = self.signed(*shape)
        return (2 / signed.abs()).sub_(1).log_().copysign_(signed)

    def exponential(self, *shape: int) -> Tensor:
        return self.uniform(*shape).neg_().log1p_().neg_()


class TensorNoise(Noise):
    """From a torch generator. On a GPU, nothing here waits for the device."""

    def __init__(self, rng: torch.Generator) -> None:
        self.rng = rng

    def signed(self, *shape: int) -> Tensor:
        if self.rng.device.type == "cpu":
            # torch's own generator takes twice as long.
            bits = np.random.SFC64(draw_seed(self.rng)).random_raw(math.prod(shape)).view(np.int64)
            words = torch.from_numpy(bits).view(shape)
        else:
            words = torch.empty(shape, dtype=torch.int64, device=self.rng.device)
            words.random_(-(2**63), None, generator=self.rng)
        return words.float().add_(0.5).mul_(WORD_SCALE * 2.0**-32)

    def accepted(self, propose: Proposal, most: int) -> Tensor:
        drawn, done = propose()
        for _ in range(most - 1):
            if done.is_cpu and done.all():
                break
            candidate, accepted = propose()
            drawn, done = torch.where(done, drawn, candidate), done | accepted
        return torch.where(done, drawn, math.nan)


class LaneNoise(Noise):
    """Doty-Humphrey's SFC64, as in NumPy. Each two lanes share a generator, and take half of its word each.

    It needs a third fewer instructions than a sound generator of 32 bits does.
    """

    def __init__(self, state: list[Variable], lanes: int | None) -> None:
        self._state, self._lanes = state, lanes

    @staticmethod
    def seeds(lanes: int, rng: torch.Generator | np.random.Generator) -> np.ndarray:
        """The states of the generators of so many lanes, as an array for a kernel."""
        bits = np.random.SFC64(draw_seed(rng)) if isinstance(rng, torch.Generator) else rng.bit_generator
        return bits.random_raw((4, -(-lanes // 2))).view(np.uint32)

    @classmethod
    @contextmanager
    def of(cls, seeds: Array, lanes: Lanes | int) -> Iterator[LaneNoise]:
        """Keeps the generators of these lanes in registers, and writes them back at the end.

        A single lane must have an even number, and takes a whole generator. An integer gives plain numbers.
        """
        start, count = lanes if isinstance(lanes, Lanes) else (lanes, None)
        held = Lanes(start, max(2, count or 0))
        state = [Variable(seeds[word, held].view(np.uint64)) for word in range(4)]
        yield cls(state, count)
        for word, each in enumerate(state):
            seeds[word, held] = each.value.view(np.uint32)

    def word(self) -> Value:
        """32 random bits in each lane."""
        a, b, c, counter = (each.value for each in self._state)
        result = a + b + counter
        following = b ^ b >> 11, c + (c << 3), (c << 24 | c >> 40) + result, counter + 1
        for each, new in zip(self._state, following, strict=True):
            each.value = new
        if self._lanes and self._lanes > 1:
            return result.view(np.uint32)
        return result.first_lane().to(np.uint32).spread(self._lanes)

    def _signed(self) -> Value:
        whole = self.word().view(np.int32).to(np.float32)
        number = Variable(whole)
        with when((abs_(whole) < COARSE_WORD).any(), likely=False):
            fraction = self.word().view(np.int32).to(np.float32)
            number.value = whole + (fraction + copysign(0.5, fraction)) * 2.0**-32
        return number.value * WORD_SCALE

    def signed(self, *shape: int) -> Any:
        return Symbols([self._signed() for _ in range(math.prod(shape))]).view(*shape)

    def accepted(self, propose: Proposal, most: int) -> Any:
        lanes, tries = self._lanes, Variable(0)
        pending = Variable(constant(True, bool, lanes))
        with repeated() as again:
            candidate, accepted = propose()
            taken, drawn = pending.value & accepted.item(), []
            for value in candidate.elements():
                drawn.append(kept := Variable(value, assigned=False))
                kept.value = where(taken, value, kept.value)
            pending.value &= ~taken
            tries.value += 1
            again.value = pending.value.any() & (tries.value < most)
        return Symbols([where(pending.value, math.nan, each.value) for each in drawn]).view(*candidate.shape)
