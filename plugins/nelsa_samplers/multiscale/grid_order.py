"""The coarse-to-fine order on a grid of any extents, and each site's nearest earlier sites."""

import math

import numpy as np
import torch
from torch import Tensor

from nelsa import Geometry

CORNER_RANKS = {
    1: [0, 1],
    2: [0, 2, 3, 1],
    3: [0, 7, 6, 1, 5, 2, 3, 4],
    4: [0, 8, 10, 2, 12, 4, 6, 14, 15, 7, 5, 13, 3, 11, 9, 1],
}


def _halvings(extent: int, count: int) -> list[np.ndarray]:
    """The coordinates on one axis at each level. The next level keeps every second one."""
    points, levels = np.arange(extent), []
    for _ in range(count):
        if len(points) % 2:
            # Halving a ring of odd length leaves its last gap undoubled, so the widest gap is moved there.
            gaps = (points - np.roll(points, 1)) % extent
            points = np.roll(points, -int(gaps.argmax()))
        levels.append(points)
        points = points[::2]
    return levels


def _parity_rank(bits: np.ndarray) -> np.ndarray:
    """Orders the corners of a cube so that each is far from those before it, even corners first."""
    return np.array(CORNER_RANKS[bits.shape[1]])[bits @ (1 << np.arange(bits.shape[1]))]


def stages(geometry: Geometry, colours: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each site's stage and level. The sites of a stage are far apart, and are drawn together.

    Level 0 holds the sites that are not on the grid of spacing 2, level 1 those not on that of spacing 4,
    and so on. Each sublattice of a level is cut into `colours[level]` stages. Of a cell with several sites
    only the first takes part in that, and the others follow on level 0, one sublattice after another.
    """
    stage, level = _stages_of_cells(geometry, colours, finest=False)
    if geometry.cell_size == 1:
        return stage, level
    later = _stages_of_cells(geometry, colours, finest=True)[0]
    others = stage.max() + 1 + later[:, None] + (later.max() + 1) * np.arange(geometry.cell_size - 1)
    return np.column_stack([stage, others]).ravel(), np.column_stack([level, 0 * others]).ravel()


def _stages_of_cells(geometry: Geometry, colours: list[int], finest: bool) -> tuple[np.ndarray, np.ndarray]:
    """With `finest`, all cells count as level 0."""
    shape, dimensions = geometry.extents, len(geometry.extents)
    count = 1 if finest else (max(shape) - 1).bit_length() + 1
    axes = [_halvings(extent, count) for extent in shape]
    keys = np.zeros((math.prod(shape), 3), int)
    for level in range(count):
        sizes = np.array([len(axis[level]) for axis in axes])
        places = np.indices(sizes.tolist()).reshape(dimensions, -1).T
        sites = np.ravel_multi_index([axis[level][p] for axis, p in zip(axes, places.T, strict=True)], shape)
        cuts, period, colour = colours[min(level, len(colours) - 1)], 2, _parity_rank(places & 1)
        while cuts > 1:
            step = min(cuts, 2**dimensions)
            colour = colour * step + _parity_rank(places // period & 1) * step // 2**dimensions
            cuts, period = cuts // step, period * 2
        # If the pattern does not divide an extent, its last sites would be next to their own colour.
        left_over = (
            (places >= sizes - sizes % 4) & (sizes % 4 < 3) & (sizes > 4) & geometry.periodic[:dimensions]
        )
        keys[sites] = np.column_stack([np.full(len(sites), -level), colour, _parity_rank(left_over)])
    span = keys.max(0) + 1
    order = (keys[:, 0] * span[1] + keys[:, 1]) * span[2] + keys[:, 2]
    return np.unique(order, return_inverse=True)[1], -keys[:, 0]


def translated(sites: Tensor, extents: tuple[int, ...], count: int, rng: torch.Generator) -> Tensor:
    """Where the `sites` of a torus are after each of `count` random translations, as (site, translation)."""
    found, stride = sites.new_zeros(()), math.prod(extents)
    for extent in extents:
        stride //= extent
        steps = torch.randint(extent, (count,), generator=rng, device=rng.device)
        found = found * extent + (sites[:, None] // stride + steps) % extent
    return found


class Neighbourhoods:
    """Searches outwards from a site, in an order that is the same in every cell."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry, cell = geometry, geometry.cell
        assert cell is not None
        ranges = [
            np.arange(extent) - (extent - 1) // 2 if closed else np.arange(1 - extent, extent)
            for extent, closed in zip(geometry.extents, geometry.boundaries, strict=True)
        ]
        targets = np.stack(np.meshgrid(*ranges, range(geometry.cell_size), indexing="ij"), -1).reshape(
            -1, len(ranges) + 1
        )
        #: For each site of a cell, the steps to all sites, nearest first.
        self.offsets = []
        for own, position in enumerate(cell.sites):
            steps = (targets[:, :-1] + cell.sites[targets[:, -1]] - position) @ cell.basis
            nearest_first = targets[np.argsort(np.square(steps).sum(1).round(6), kind="stable")]
            self.offsets.append(
                (nearest_first - own * np.eye(len(ranges) + 1, dtype=int)[-1])[:, : len(geometry.shape)]
            )

    def signs(self, sites: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """-1 for the sites found by `nearest` that lie across an odd number of antiperiodic boundaries."""
        geometry, signs = self.geometry, np.ones(ranks.shape, int)
        offsets, positions = (
            self.offsets[sites[0] % geometry.cell_size],
            np.unravel_index(sites, geometry.shape),
        )
        for axis in np.flatnonzero(np.array(geometry.boundaries) < 0):
            signs *= 1 - 2 * ((positions[axis][:, None] + offsets[ranks, axis]) // geometry.shape[axis] % 2)
        return np.where(ranks < 0, 1, signs)

    def nearest(self, sites: np.ndarray, known: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each site's `count` nearest `known` sites, and their offsets' ranks; -1 pads.

        The `sites` all have the same place in their cells.
        """
        found, ranks = np.full((2, len(sites), count), -1)
        wanted, pending = min(count, int(known.sum())), np.arange(len(sites))
        reach = int(1.5 * wanted * len(known) / max(1, known.sum()))
        while wanted and len(pending):
            around, inside = self._around(sites[pending], reach)
            usable = known[around] & inside
            place = usable.cumsum(1)
            rows, columns = np.nonzero(usable & (place <= wanted))
            slots = pending[rows], place[rows, columns] - 1
            found[slots], ranks[slots] = around[rows, columns], columns
            pending, reach = pending[place[:, -1] < wanted], 2 * reach
        return found, ranks

    def _around(self, sites: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
        shape, offsets = self.geometry.shape, self.offsets[sites[0] % self.geometry.cell_size][:reach]
        around, inside = np.zeros((len(sites), len(offsets)), int), np.array(True)
        for axis, position in enumerate(np.unravel_index(sites, shape)):
            moved = position[:, None] + offsets[:, axis]
            if not self.geometry.periodic[axis]:
                inside = inside & (moved >= 0) & (moved < shape[axis])
            around = around * shape[axis] + moved % shape[axis]
        return around, inside
