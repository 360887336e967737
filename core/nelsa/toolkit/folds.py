"""Gauge fields in vector lanes, where a large lattice is cut into blocks that lie side by side."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from torch import Tensor

from nelsa.lanes.arrays import Array, Lanes
from nelsa.lanes.control import Variable, loop, when
from nelsa.lanes.matrices import Matrix
from nelsa.lanes.values import Value, builder
from nelsa.spaces.links import Links

#: A place is `slot * MOST_BLOCKS + block`.
MOST_BLOCKS = 16
#: A tile ends with so many slots, for links that come from other lanes.
SPARE_SLOTS = 4


class Fold:
    """Cuts a torus into at most `lanes` equal blocks, of extents 2 or more. Each block takes one lane.

    A *slot* is one link of a block. The links in a slot share no plaquette, so they can change at once.
    Spare lanes hold further configurations.
    """

    def __init__(self, links: Links, lanes: int) -> None:
        inner, cuts = list(links.extents), [1] * links.dimensions
        while math.prod(cuts) < lanes and (even := [n for n in inner if n % 2 == 0 and n >= 4]):
            axis = inner.index(max(even))
            inner[axis], cuts[axis] = inner[axis] // 2, cuts[axis] * 2
        self.blocks, self.cuts, self.inner = math.prod(cuts), cuts, Links(inner)
        #: The link at each (block, slot).
        self.links = self.by_block(np.arange(links.count))
        self._places = np.empty(links.count, np.int32)
        self._places[self.links] = np.arange(self.inner.count) * MOST_BLOCKS + np.c_[: self.blocks]

    def by_block(self, values: np.ndarray) -> np.ndarray:
        """Values for each link, plaquette or site, as (block, the same within the block)."""
        axes = np.column_stack([self.cuts, self.inner.extents]).ravel()
        order = (*range(1, len(axes), 2), 0, *range(2, len(axes) + 1, 2))
        return values.reshape(-1, *axes).transpose(order).reshape(self.blocks, -1)

    def places(self, links: np.ndarray) -> np.ndarray:
        """Where a kernel finds these links, seen from the first block."""
        return self._places[links]

    def staple_tables(self, links: Links, lanes: int) -> tuple[np.ndarray, np.ndarray]:
        """For `LinkLayout.staple_sum`: the places, and the plaquette whose strength each entry needs."""
        closed = links.staple_plaquettes.astype(np.int32)[self.links[np.arange(lanes) % self.blocks]]
        return self.places(links.staples[self.links[0]]).ravel(), closed.transpose(1, 2, 0).ravel()

    def turns(self, lanes: int) -> np.ndarray:
        """For each block of a place, the lane from which each lane reads."""
        blocks = np.indices(self.cuts).reshape(len(self.cuts), -1)
        sums = np.ravel_multi_index(tuple(blocks[:, :, None] + blocks[:, None]), self.cuts, "wrap")
        lane = np.arange(lanes)
        return (sums[:, lane % self.blocks] + lane // self.blocks * self.blocks).astype(np.int32).ravel()


@dataclass(frozen=True)
class LinkLayout:
    """How a kernel reads and writes SU(N) links in a tile, which it indexes by number."""

    N: int
    lanes: int
    folded: bool

    @property
    def numbers(self) -> int:
        """Of one link. The first row of an SU(2) matrix says all."""
        return 4 if self.N == 2 else 18

    def read(self, tile: Any, slot: Value) -> Matrix:
        first = slot.to(np.int64) * self.numbers
        stored = Matrix.of([tile[first + k] for k in range(self.numbers)], self.N)
        return stored.completed() if self.N == 2 else stored

    def write(self, tile: Any, slot: Value, link: Matrix) -> None:
        first = slot.to(np.int64) * self.numbers
        for k, number in enumerate(link.numbers()[: self.numbers]):
            tile[first + k] = number

    def slot_of(self, tile: Any, place: Value, turns: Array, spare: Value) -> Value:
        """The slot that holds the link at `place`. A link of another block is first brought into `spare`."""
        slot = Variable((place >> MOST_BLOCKS.bit_length() - 1).to(np.int64))
        if self.folded:
            with when((block := place & MOST_BLOCKS - 1) != 0):
                sources, first = turns[Lanes(block * self.lanes, self.lanes)], slot.value * self.numbers
                for k in range(self.numbers):
                    tile[spare * self.numbers + k] = _permuted(tile[first + k], sources)
                slot.value = spare
        return slot.value

    def fetch(self, tile: Any, places: list[Value], turns: Array, spare: Value) -> list[Matrix]:
        """The links at these places. The slots from `spare` on are free for them."""
        slots = [self.slot_of(tile, place, turns, spare + k) for k, place in enumerate(places)]
        return [self.read(tile, slot) for slot in slots]

    def whole(self, numbers: Tensor) -> Tensor:
        """Matrices as (..., N, N, 2), from their stored numbers."""
        if self.N == 2:
            numbers = torch.cat([numbers, numbers.roll(2, -1) * numbers.new_tensor([-1, 1, 1, -1])], -1)
        return numbers.unflatten(-1, (self.N, self.N, 2))

    def staple_sum(
        self, tile: Any, slot: Value, count: int, places: Array, strengths: Any, turns: Array, spare: Value
    ) -> Matrix:
        """The `count` staples of a link, each times its strength."""
        zero = tile[slot * self.numbers] * 0
        totals = [Variable(zero) for _ in range(2 * self.N**2)]
        for pair in loop(0, count, 2):
            for side in range(2):
                entry = slot * count + pair + side
                links = self.fetch(tile, [places[3 * entry + k] for k in range(3)], turns, spare)
                strength = strengths[Lanes(entry * self.lanes, self.lanes) if self.folded else entry]
                for total, number in zip(totals, self.staple(links, not side).numbers(), strict=True):
                    total.value += number * strength
        summed = Matrix.of([total.value for total in totals], self.N)
        return summed.completed() if self.N == 2 else summed

    def staple(self, links: list[Matrix], upper: bool) -> Matrix:
        """The product that closes a link's plaquette, from the three `links` of one of `Links.staples`."""
        a, b, c = links
        product = (a @ b.H).completed() @ c.H if upper else (a.H @ b.H).completed() @ c
        return product.completed() if self.N == 2 else product


def _permuted(values: Value, sources: Value) -> Value:
    """LLVM makes one instruction of this."""
    emit, result = builder(), values.llvm
    for lane in map(ir.IntType(32), range(values.lanes or 0)):
        number = emit.extract_element(values.llvm, emit.extract_element(sources.llvm, lane))
        result = emit.insert_element(result, number, lane)
    return Value(result, values.dtype)
