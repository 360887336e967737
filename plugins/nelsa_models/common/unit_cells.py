"""The named lattices, and unit cells that a recipe gives as a table."""

from functools import cache
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator
from scipy.sparse.csgraph import connected_components

from nelsa import Cell, Geometry, InputError
from nelsa.toolkit import Bond, Table

MOST_AXES, MOST_SITES, FARTHEST_CELL = 4, 32, 4
# Lengths and volumes below this share of those of the vectors count as zero.
NEGLIGIBLE = 1e-3

#: The sites of each lattice, in the cell of the triangular or of the cubic one.
SITES = {
    "triangular": [[0, 0]],
    "honeycomb": [[0, 0], [1 / 3, 2 / 3]],
    "kagome": [[0, 0], [0.5, 0], [0.5, 0.5]],
    "bcc": [[0, 0, 0], [0.5, 0.5, 0.5]],
    "fcc": [[0, 0, 0], [0, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 0]],
}

Row = Annotated[list[Annotated[float, Field(ge=-1e6, le=1e6)]], Field(min_length=1, max_length=MOST_AXES)]


@cache
def named_cell(name: str, axes: int) -> Cell:
    if name not in SITES:
        return Cell.cubic(axes)
    sites = np.array(SITES[name], float)
    return Cell((Cell.triangular() if sites.shape[1] == 2 else Cell.cubic(3)).vectors, sites, symmetric=True)


class ListedBond(Table):
    sites: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)
    offset: list[Annotated[int, Field(ge=-FARTHEST_CELL, le=FARTHEST_CELL)]] | None = None
    strength: Annotated[float, Field(ge=-1000, le=1000)] = 1.0


class UnitCell(Table):
    vectors: Annotated[list[Row], Field(min_length=1, max_length=MOST_AXES)]
    sites: Annotated[list[Row], Field(min_length=1, max_length=MOST_SITES)] | None = None
    bonds: Annotated[list[ListedBond], Field(min_length=1, max_length=16 * MOST_SITES)] | None = None

    @model_validator(mode="after")
    def _is_a_lattice(self) -> Self:
        axes = len(self.vectors)
        for name, rows in (("vector", self.vectors), ("site", self.sites or [])):
            if wrong := next((row for row in rows if len(row) != axes), None):
                raise ValueError(f"with {axes} vectors, each {name} needs {axes} numbers, unlike {wrong}.")
        vectors, sites = np.array(self.vectors), self._positions()
        if abs(np.linalg.det(vectors)) <= NEGLIGIBLE * np.linalg.norm(vectors, axis=1).prod():
            raise ValueError("the vectors span no volume. Give linearly independent ones.")
        if outside := sites[((sites < 0) | (sites >= 1)).any(1)].tolist():
            raise ValueError(
                f"the site {outside[0]} lies outside the cell. Give each position as multiples of the "
                "vectors, from 0 to below 1."
            )
        gaps = abs((sites - sites[:, None] + 0.5) % 1 - 0.5).max(2)
        if twins := np.argwhere(np.triu(gaps < NEGLIGIBLE, 1)).tolist():
            raise ValueError(f"the sites {twins[0][0]} and {twins[0][1]} are at one place. Remove one.")
        seen = set()
        for number, bond in enumerate(self._listed(), 1):
            if max(bond.start, bond.end) >= len(sites):
                raise ValueError(f"bond {number} names a site that is missing. Count 0 to {len(sites) - 1}.")
            if len(bond.offset) != axes:
                raise ValueError(
                    f"the offset of bond {number} needs {axes} whole numbers, one for each axis."
                )
            if bond.start == bond.end and not any(bond.offset):
                raise ValueError(f"bond {number} joins a site to itself. Give it an offset or another site.")
            if bond[:3] in seen:
                raise ValueError(f"bond {number} repeats an earlier one, perhaps reversed. List each once.")
            seen.add(bond[:3])
        return self

    def _positions(self) -> np.ndarray:
        return np.array(self.sites or [[0.0] * len(self.vectors)])

    def _listed(self) -> tuple[Bond, ...]:
        inside = [0] * len(self.vectors)
        return tuple(
            Bond(each.sites[0], each.sites[1], tuple(each.offset or inside), 1, each.strength).forwards()
            for each in self.bonds or ()
        )

    def cell(self, shells: list[int]) -> Cell:
        cell = Cell(np.array(self.vectors), self._positions(), self._listed())
        if self.bonds is None:
            # Six cells show each way of falling into two or three parts.
            links = Geometry.of_cells(cell, [6] * len(self.vectors), shells=shells).adjacency()[0]
            if connected_components(links)[0] > 1:
                raise InputError(
                    "The bonds between the unit cell's nearest neighbours leave the lattice in separate "
                    "parts. Check its `vectors` and `sites`, or list its `bonds`."
                )
        return cell
