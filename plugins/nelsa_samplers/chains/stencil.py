"""The neighbours of each variable, in the form that the rules of local updates read."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from nelsa import Geometry
from nelsa.lanes import Value, Variable, loop
from nelsa.toolkit import Tile

# A row of up to so many entries is unrolled. Longer ones are looped over, a chunk at a time.
LONGEST_UNROLLED, CHUNK = 12, 4


class Stencil(NamedTuple):
    """How the rows of a sparse matrix are laid out: in chunks of `size` entries, padded with zeros.

    The first two tables of a rule that uses it are the order of the sweep, and where each row starts.
    """

    size: int
    #: Whether each row is one chunk.
    regular: bool

    @classmethod
    def of(cls, row_starts: np.ndarray, unrolled: bool = True) -> tuple[Stencil, np.ndarray, np.ndarray]:
        """For a matrix in CSR form. Also returns where its rows start now, and each entry's new place."""
        lengths = np.diff(row_starts)
        regular = unrolled and bool(lengths.max() <= LONGEST_UNROLLED)
        size = max(1, int(lengths.max())) if regular else CHUNK
        starts = size * np.append(0, np.maximum(1, -(-lengths // size)).cumsum())
        places = np.arange(row_starts[-1]) + (starts - row_starts)[:-1].repeat(lengths)
        return cls(size, regular), starts.astype(np.int32), places

    def sum(self, tile: Tile, row: Value, terms: Callable[[Any], list[Value]], count: int = 1) -> list[Value]:
        """The sums over a row of the `count` terms that each of its entries gives."""

        def chunk(first: Value) -> list[Value]:
            parts = zip(*(terms(first + k) for k in range(self.size)), strict=True)
            return [_sum(each) for each in parts]

        if self.regular:
            return chunk(row * self.size)
        starts, totals = tile.tables[1], [Variable(tile.filled(0.0)) for _ in range(count)]
        for first in loop(starts[row], starts[row + 1], self.size):
            for total, part in zip(totals, chunk(first), strict=True):
                total.value += part
        return [total.value for total in totals]


def _sum(terms: Sequence[Value]) -> Value:
    """Two running sums wait half as long as one."""
    return reduce(add, terms) if len(terms) < 4 else reduce(add, terms[::2]) + reduce(add, terms[1::2])


def padded(entries: np.ndarray, starts: np.ndarray, places: np.ndarray) -> np.ndarray:
    """A table with these entries in their places, and zeros between. Each entry may be several numbers."""
    table = np.zeros((starts[-1], *entries.shape[1:]), np.float32 if entries.dtype.kind == "f" else np.int32)
    table[places] = entries
    return table.ravel()


def checkerboard(geometry: Geometry) -> np.ndarray:
    """Even sites, then odd ones: the processor overlaps updates that do not wait for a neighbour's."""
    return np.argsort(np.indices(geometry.shape).sum(0).ravel() % 2, stable=True).astype(np.int32)


def in_order(tile: Tile) -> Iterator[Value]:
    """Loops over the variables of one sweep."""
    order = tile.tables[0]
    for turn in loop(order.shape[0]):
        yield order[turn].to(np.int64)
