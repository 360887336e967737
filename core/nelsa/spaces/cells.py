"""Unit cells, and the bonds to their first, second and third neighbours."""

import itertools
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from nelsa.runtime.errors import InputError

# Distances that differ by less than the first share are equal, as typed numbers are rounded. Up to the
# second it is unclear whether they are meant to be.
SAME_DISTANCE, DIFFERENT_DISTANCE = 0.005, 0.02
MOST_PAIRS = 2**22


class Bond(NamedTuple):
    """From the site `start` of each cell to the site `end` of the cell that is `offset` away."""

    start: int
    end: int
    offset: tuple[int, ...]
    #: 1 between nearest neighbours, 2 between second ones, and so on.
    shell: int = 1
    strength: float = 1.0

    def forwards(self) -> Bond:
        """The same bond, in the one of its two directions that lists give."""
        if (*self.offset, self.end - self.start) > (0,) * (len(self.offset) + 1):
            return self
        return self._replace(start=self.end, end=self.start, offset=tuple(-each for each in self.offset))


@dataclass(frozen=True, eq=False)
class Cell:
    """Each row of `vectors` is a translation, and each row of `sites` a position in units of those.

    >>> [bond.offset for bond in Cell.cubic(2).bonds(2)]
    [(1, 1), (1, -1)]
    """

    vectors: np.ndarray
    sites: np.ndarray
    #: The first shell of bonds, if it is not that of the nearest neighbours.
    listed: tuple[Bond, ...] = ()
    #: Whether exchanging two axes keeps the lattice.
    symmetric: bool = False

    @staticmethod
    @cache
    def cubic(dimensions: int) -> Cell:
        return Cell(np.eye(dimensions), np.zeros((1, dimensions)), symmetric=True)

    @staticmethod
    @cache
    def triangular() -> Cell:
        return Cell(np.array([[1, 0], [-0.5, 0.75**0.5]]), np.zeros((1, 2)), symmetric=True)

    @cached_property
    def basis(self) -> np.ndarray:
        """The vectors, in units of the distance between nearest neighbours."""
        return self.vectors / self._pairs_within(np.linalg.norm(self.vectors, axis=1).min())[1][0]

    @cached_property
    def spacings(self) -> np.ndarray:
        """For each axis, how far apart the planes of cells are that it crosses."""
        return 1 / np.linalg.norm(np.linalg.inv(self.basis), axis=0)

    def displacement(self, bond: Bond) -> np.ndarray:
        return (self.sites[bond.end] - self.sites[bond.start] + bond.offset) @ self.basis

    @cache  # noqa: B019
    def bonds(self, shell: int) -> tuple[Bond, ...]:
        """Those of one cell. Later shells leave out the listed bonds, and count the distances that remain."""
        if shell == 1 and self.listed:
            return self.listed
        taken, rank = {each.forwards()[:3] for each in self.listed}, shell - bool(self.listed)
        radius = np.linalg.norm(self.vectors, axis=1).min() / 2
        while True:
            pairs, distances = self._pairs_within(radius := 1.5 * radius)
            free = [place for place, pair in enumerate(pairs) if pair[:3] not in taken]
            ratios = distances[free][1:] / distances[free][:-1] - 1
            edges = np.flatnonzero(ratios > SAME_DISTANCE) + 1
            if len(edges) >= rank:
                break
        if (unclear := np.flatnonzero(ratios[edges[:rank] - 1] < DIFFERENT_DISTANCE)).size:
            near, far = distances[free][edges[unclear[0]] - 1 :][:2]
            raise InputError(
                f"The unit cell has neighbours at the distances {near:.4g} and {far:.4g}, which may or may "
                "not be meant as equal. Give more digits, or list its bonds."
            )
        found = (pairs[place]._replace(shell=shell) for place in np.split(free, edges)[rank - 1])
        return tuple(sorted(found, key=_in_order))

    def _pairs_within(self, radius: float) -> tuple[list[Bond], np.ndarray]:
        """Each pair of sites once, nearest first."""
        radius *= 1 + SAME_DISTANCE
        reach = (radius * np.linalg.norm(np.linalg.inv(self.vectors), axis=0) + np.ptp(self.sites, 0)) // 1
        if np.prod(2 * reach + 1) * len(self.sites) ** 2 > MOST_PAIRS:
            raise InputError("The unit cell is too skewed or too flat. Choose shorter vectors for it.")
        offsets = np.array([*itertools.product(*(range(-int(each), int(each) + 1) for each in reach))])
        steps = offsets[:, None, None] + self.sites - self.sites[:, None]
        distances = np.linalg.norm(steps @ self.vectors, axis=-1)
        found = sorted(
            (float(distances[cell, start, end]), bond)
            for cell, start, end in np.argwhere(distances <= radius).tolist()
            if (bond := Bond(start, end, tuple(offsets[cell].tolist()))).forwards() is bond
        )
        return [bond for _, bond in found], np.array([distance for distance, _ in found])


def _in_order(bond: Bond) -> tuple:
    """Seeded disorder is drawn in this order, so it must never change."""
    return sum(map(abs, bond.offset)), tuple(-each for each in bond.offset), bond.start, bond.end
