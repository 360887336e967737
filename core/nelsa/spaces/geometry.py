"""Where the sites are, and which pairs are bonded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from torch import Tensor

from nelsa.runtime.devices import resident
from nelsa.runtime.errors import InputError

MAX_SITES = 2**22


@dataclass(frozen=True, eq=False)
class Geometry:
    """Sites numbered in row-major order over `shape`, and `bonds`, an array of (site, site) rows.

    On a grid, each site has one bond for each of `directions`, unless it would cross an open boundary.
    So a periodic extent of 2 has double bonds, and one of 1 bonds a site to itself. A graph has no
    directions.
    """

    shape: tuple[int, ...]
    periodic: tuple[bool, ...]
    directions: tuple[tuple[int, ...], ...]
    bonds: np.ndarray

    @classmethod
    def grid(
        cls, shape: Sequence[int], periodic: bool | Sequence[bool] = True, triangular: bool = False
    ) -> Self:
        """A chain, or a square or cubic lattice. A triangular one is a square one with (1, 1) bonds too."""
        shape = tuple(shape)
        if not shape or min(shape) < 1:
            raise InputError(f"Every extent must be at least 1, but the shape is {list(shape)}.")
        if math.prod(shape) > MAX_SITES:
            raise InputError(
                f"The shape {list(shape)} has {math.prod(shape):,} sites, more than fit in memory: "
                f"the limit is {MAX_SITES:,}. Choose a smaller shape."
            )
        wraps = (periodic,) * len(shape) if isinstance(periodic, bool) else tuple(periodic)
        if len(wraps) != len(shape):
            raise InputError(f"Give one boundary for all axes, or one for each of the {len(shape)} axes.")
        if triangular and len(shape) != 2:
            raise InputError(f"A triangular lattice has two extents, but the shape is {list(shape)}.")
        directions = np.eye(len(shape), dtype=int).tolist() + [[1, 1]] * triangular
        positions = np.indices(shape).reshape(len(shape), -1).T
        bonds = []
        for direction in directions:
            ends = positions + direction
            inside = ((ends < shape) | wraps).all(1)
            end_sites = np.ravel_multi_index(tuple(ends[inside].T), shape, mode="wrap")
            bonds.append(np.stack([np.flatnonzero(inside), end_sites], 1))
        return cls(shape, wraps, tuple(map(tuple, directions)), np.concatenate(bonds))

    @classmethod
    def graph(cls, volume: int, bonds: np.ndarray) -> Self:
        return cls((volume,), (False,), (), np.asarray(bonds, int))

    @property
    def volume(self) -> int:
        return math.prod(self.shape)

    def lowest_momenta(self) -> tuple[np.ndarray, float] | None:
        """k . x as (axis, site), for the lowest momentum along the first axis and each one like it.

        Also returns 2 sin(k / 2). It is None on a graph, or if the first axis does not close.
        """
        if not self.directions or not self.periodic[0] or self.shape[0] < 2:
            return None
        alike = [axis for axis, extent in enumerate(self.shape) if extent == self.shape[0]]
        places = np.indices(self.shape).reshape(len(self.shape), -1)[alike if all(self.periodic) else [0]]
        return math.tau * places / self.shape[0], 2 * math.sin(math.pi / self.shape[0])

    def adjacency(self) -> tuple[sparse.csr_array, np.ndarray]:
        """The number of bonds between each two sites, and from each site to itself."""
        first, second = self.bonds[self.bonds[:, 0] != self.bonds[:, 1]].T
        one_way = sparse.csr_array((np.ones(len(first)), (first, second)), (self.volume, self.volume))
        looped = self.bonds[self.bonds[:, 0] == self.bonds[:, 1], 0]
        return one_way + one_way.T, np.bincount(looped, minlength=self.volume)

    def by_site(self, x: Tensor) -> Tensor:
        """The configurations as (site, *element, batch)."""
        return x.reshape(len(x), self.volume, *x.shape[1 + len(self.shape) :]).movedim(0, -1).contiguous()

    def bond_ends(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The values at the two ends of every bond, each of shape (bonds, *element, batch)."""
        by_site = self.by_site(x)
        first, second = resident(self.bonds, x.device).T
        return by_site.index_select(0, first), by_site.index_select(0, second)
