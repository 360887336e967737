"""The links and plaquettes of a periodic grid."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np


class Links:
    """Link `axis * volume + site` leaves that site along that axis. Plaquettes are `plane * volume + site`.

    The plaquette at x in the plane (mu, nu) is U_mu(x) U_nu(x + mu) U_mu(x + nu)^-1 U_nu(x)^-1.
    """

    def __init__(self, extents: Sequence[int]) -> None:
        self.extents, self.dimensions, self.volume = tuple(extents), len(extents), math.prod(extents)
        self.planes = list(itertools.combinations(range(self.dimensions), 2))
        self.count, self.plaquette_count = self.dimensions * self.volume, len(self.planes) * self.volume

    def sites(self, ahead: int | None = None, behind: int | None = None) -> np.ndarray:
        """For each site, the one a step `ahead` along one axis and a step `behind` along another."""
        grid = np.arange(self.volume).reshape(self.extents)
        grid = grid if ahead is None else np.roll(grid, -1, ahead)
        return (grid if behind is None else np.roll(grid, 1, behind)).ravel()

    def along(self, axis: int, ahead: int | None = None, behind: int | None = None) -> np.ndarray:
        """The links that leave those `sites` along `axis`."""
        return axis * self.volume + self.sites(ahead, behind)

    @cached_property
    def sides(self) -> np.ndarray:
        """The four links of every plaquette, as (side, plaquette)."""
        link = self.along
        return np.hstack([[link(mu), link(nu, mu), link(mu, nu), link(nu)] for mu, nu in self.planes])

    def _others(self, mu: int) -> list[int]:
        return [nu for nu in range(self.dimensions) if nu != mu]

    @cached_property
    def staples(self) -> np.ndarray:
        """The other links (a, b, c) of the plaquettes of each link U, as (link, staple, 3).

        The plaquette of an even staple is U a b^-1 c^-1, and that of an odd one is U a^-1 b^-1 c.
        """
        link, found = self.along, []
        for mu in range(self.dimensions):
            rows = []
            for nu in self._others(mu):
                rows.append([link(nu, mu), link(mu, nu), link(nu)])
                rows.append([link(nu, mu, nu), link(mu, None, nu), link(nu, None, nu)])
            found.append(np.transpose(rows, (2, 0, 1)))
        return np.ascontiguousarray(np.concatenate(found))

    @cached_property
    def staple_plaquettes(self) -> np.ndarray:
        """The plaquette that each staple closes, as (link, staple)."""

        def closed(mu: int, nu: int) -> list[np.ndarray]:
            first = self.planes.index((min(mu, nu), max(mu, nu))) * self.volume
            return [first + self.sites(), first + self.sites(None, nu)]

        by_axis = [np.vstack([closed(mu, nu) for nu in self._others(mu)]) for mu in range(self.dimensions)]
        return np.hstack(by_axis).T.copy()

    @cached_property
    def checkerboards(self) -> list[np.ndarray]:
        """Sets of links that share no plaquette: two for each axis, or three if an extent is odd."""
        places, extents = np.indices(self.extents).reshape(self.dimensions, -1), np.c_[list(self.extents)]
        count = 3 if (extents % 2).any() else 2
        colours = np.where((places == extents - 1) & (extents % 2 == 1), 2, places % 2).sum(0) % count
        return [self.along(axis)[colours == each] for axis in range(self.dimensions) for each in range(count)]
