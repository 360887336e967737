"""Where the sites are, and which pairs are bonded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from torch import Tensor

from nelsa.lanes import row_major
from nelsa.runtime.devices import resident
from nelsa.runtime.errors import InputError
from nelsa.spaces.cells import Bond, Cell

MAX_SITES, MAX_BONDS = 2**22, 2**25
#: The factor on a bond that crosses each kind of boundary.
BOUNDARIES = {"periodic": 1, "antiperiodic": -1, "open": 0}


@dataclass(frozen=True, eq=False)
class Geometry:
    """Sites numbered in row-major order over `shape`, and `bonds`, an array of (site, site) rows.

    A grid repeats a unit `cell`. If that has several sites, they are the last axis of `shape`. Each cell has
    each bond of `pattern`, unless it would cross an open boundary. So a periodic extent of 2 has double
    bonds, and one of 1 bonds a site to itself. A graph has no cell.
    """

    shape: tuple[int, ...]
    bonds: np.ndarray
    #: A fixed factor on each bond, such as -1 across an antiperiodic boundary.
    strengths: np.ndarray
    cell: Cell | None = None
    #: For each axis of cells, its entry of `BOUNDARIES`.
    boundaries: tuple[int, ...] = (0,)
    pattern: tuple[Bond, ...] = ()
    #: The rows of `bonds` that each entry of `pattern` gives.
    rows: tuple[slice, ...] = ()

    @classmethod
    def grid(
        cls, shape: Sequence[int], periodic: bool | Sequence[bool] = True, triangular: bool = False
    ) -> Self:
        """A chain, or a square or cubic lattice. A triangular one is a square one with (1, 1) bonds too."""
        boundary = np.where(periodic, "periodic", "open").tolist()
        return cls.of_cells(Cell.triangular() if triangular else Cell.cubic(len(shape)), shape, boundary)

    @classmethod
    def of_cells(
        cls,
        cell: Cell,
        extents: Sequence[int],
        boundary: str | Sequence[str] = "periodic",
        shells: Sequence[int] = (1,),
    ) -> Self:
        """So many cells along each axis, with the bonds of these shells of neighbours."""
        extents, count = tuple(extents), len(cell.sites)
        names = [boundary] * len(extents) if isinstance(boundary, str) else boundary
        _check_extents(cell, extents, len(names))
        pattern = tuple(bond for shell in shells for bond in cell.bonds(shell))
        if len(pattern) * math.prod(extents) > MAX_BONDS:
            raise InputError(f"This lattice has more than {MAX_BONDS:,} bonds. Choose a smaller shape.")
        factors = np.array([BOUNDARIES[name] for name in names])
        places, bonds, strengths = np.indices(extents).reshape(len(extents), -1).T, [], []
        for bond in pattern:
            crossings, ends = np.divmod(places + bond.offset, extents)
            signs = (factors ** abs(crossings)).prod(1)
            (kept,) = signs.nonzero()
            last = np.ravel_multi_index(tuple(ends[kept].T), extents)
            bonds.append(np.stack([kept * count + bond.start, last * count + bond.end], 1))
            strengths.append(signs[kept] * float(bond.strength))
        edges = np.cumsum([0, *map(len, bonds)]).tolist()
        shape, rows = extents + (count,) * (count > 1), tuple(map(slice, edges[:-1], edges[1:], strict=True))
        joined = np.concatenate(bonds), np.concatenate(strengths)
        return cls(shape, *joined, cell, tuple(factors.tolist()), pattern, rows)

    @classmethod
    def graph(cls, volume: int, bonds: np.ndarray) -> Self:
        return cls((volume,), np.asarray(bonds, int), np.ones(len(bonds)))

    def weighted(self, factors: np.ndarray) -> Self:
        """With each bond's strength times its factor."""
        return replace(self, strengths=self.strengths * factors)

    @property
    def volume(self) -> int:
        return math.prod(self.shape)

    @property
    def extents(self) -> tuple[int, ...]:
        """The number of cells along each axis."""
        return self.shape[: len(self.boundaries)]

    @property
    def cell_size(self) -> int:
        return self.volume // math.prod(self.extents)

    @property
    def periodic(self) -> tuple[bool, ...]:
        """Whether each axis of `shape` closes on itself, with either sign."""
        return (*map(bool, self.boundaries), False)[: len(self.shape)]

    def step(self, bond: Bond) -> tuple[int, ...]:
        """From the bond's start to its end, along the axes of `shape`."""
        return (*bond.offset, bond.end - bond.start)[: len(self.shape)]

    @property
    def directions(self) -> tuple[tuple[int, ...], ...]:
        """The distinct steps of the bonds. A graph has none."""
        return tuple(dict.fromkeys(map(self.step, self.pattern)))

    def coordinates(self) -> np.ndarray:
        """Each site's position on a grid, in units of the cell's vectors."""
        assert self.cell is not None
        cells = np.indices(self.extents).reshape(len(self.extents), -1).T
        return (cells[:, None] + self.cell.sites).reshape(self.volume, -1)

    def repeats(self, strengths: np.ndarray | float) -> bool:
        """Whether these strengths of the bonds are the same in every cell, but for the boundaries' signs."""
        if self.cell is None:
            return False
        strengths = np.broadcast_to(strengths, len(self.bonds))
        for bond, rows in zip(self.pattern, self.rows, strict=True):
            starts = np.stack(np.unravel_index(self.bonds[rows, 0] // self.cell_size, self.extents), 1)
            signs = (np.array(self.boundaries) ** abs((starts + bond.offset) // self.extents)).prod(1)
            if len(signs) and np.ptp(strengths[rows] * signs):
                return False
        return True

    def lowest_momenta(self) -> tuple[np.ndarray, float] | None:
        """k . x as (axis, site), for the lowest momentum along the first axis and each one like it.

        Also returns `lattice_momentum`. It is None on a graph, or if the first axis does not close.
        """
        if self.cell is None or not self.periodic[0] or self.shape[0] < 2:
            return None
        kinds = list(zip(self.extents, self.boundaries, strict=True))
        alike = [axis for axis, kind in enumerate(kinds) if kind == kinds[0]] if self.cell.symmetric else [0]
        return math.tau * self.coordinates().T[alike] / self.shape[0], self.lattice_momentum(0)

    def lattice_momentum(self, axis: int) -> float:
        """2 sin(k a / 2) / a, for the lowest momentum k along an axis whose planes of cells are a apart."""
        assert self.cell is not None
        return 2 * math.sin(math.pi / self.shape[axis]) / float(self.cell.spacings[axis])

    def adjacency(self) -> tuple[sparse.csr_array, np.ndarray]:
        """The summed strength of the bonds between each two sites, and from each site to itself."""
        joins = self.bonds[:, 0] != self.bonds[:, 1]
        one_way = sparse.csr_array((self.strengths[joins], tuple(self.bonds[joins].T)), (self.volume,) * 2)
        return one_way + one_way.T, np.bincount(self.bonds[~joins, 0], self.strengths[~joins], self.volume)

    def by_site(self, x: Tensor) -> Tensor:
        """The configurations as (site, *element, batch)."""
        return row_major(x.flatten(1).T).view(self.volume, *x.shape[1 + len(self.shape) :], len(x))

    def bond_ends(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The values at the two ends of every bond, each of shape (bonds, *element, batch)."""
        by_site = self.by_site(x)
        first, second = resident(self.bonds, x.device).T
        return by_site.index_select(0, first), by_site.index_select(0, second)


def _check_extents(cell: Cell, extents: tuple[int, ...], boundaries: int) -> None:
    shape, sites = list(extents), math.prod(extents) * len(cell.sites)
    if not extents or min(extents) < 1:
        raise InputError(f"Every extent must be at least 1, but the shape is {shape}.")
    if len(extents) != len(cell.vectors):
        raise InputError(
            f"This geometry takes {len(cell.vectors)} extents, but the shape is {shape}. Give the number of "
            "cells along each axis."
        )
    if sites > MAX_SITES:
        raise InputError(
            f"The shape {shape} has {sites:,} sites, more than fit in memory: "
            f"the limit is {MAX_SITES:,}. Choose a smaller shape."
        )
    if boundaries != len(extents):
        raise InputError(f"Give one boundary for all axes, or one for each of the {len(extents)} axes.")
