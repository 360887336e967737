"""A grid cut into tiles of 64 sites, so that one word holds a bit for each site of a tile."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nelsa import Geometry

BITS = 64


class Links(NamedTuple):
    """The bonds of a grid, as operations on words. A bond's bit is that of the site where it starts.

    The bonds of one direction that leave a tile through the same faces form a *port*: they all end in one
    tile, at one rotation of their bits.
    """

    #: (tile, direction): the bonds that end in their own tile.
    inner: np.ndarray
    #: (tile, port, 2): the bonds that leave through the port, and those that arrive through it.
    masks: np.ndarray
    #: (tile, port, 2, 2): for each of those, the other tile, and the rotation that leads to its bits.
    ends: np.ndarray


class Pattern(NamedTuple):
    """What a kernel is compiled for. Large lattices of one kind all have the same pattern."""

    #: For each direction, how many bits ahead a bond within a tile ends.
    shifts: tuple[int, ...]
    #: The direction of each port.
    ports: tuple[int, ...]


class Tiles(NamedTuple):
    pattern: Pattern
    #: 64 times each site's tile, plus its bit.
    places: np.ndarray
    links: Links


def has_tiles(geometry: Geometry) -> bool:
    """Whether this is a grid of up to 6 axes, with the bonds that `Geometry.grid` gives it."""
    shape, triangular = geometry.shape, len(geometry.directions) == len(geometry.shape) + 1 == 3
    if not geometry.directions or 2 ** len(shape) > BITS:
        return False
    plain = Geometry.grid(shape, geometry.periodic, triangular)
    return plain.directions == geometry.directions and np.array_equal(plain.bonds, geometry.bonds)


def _tile_shape(axes: int) -> np.ndarray:
    """As near a cube as powers of two allow."""
    return 2 ** np.bincount(np.arange(BITS.bit_length() - 1) % axes)[::-1]


def neighbours(geometry: Geometry, step: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """For each site, whether there is one this step away, and its number."""
    there = np.indices(geometry.shape).reshape(len(step), -1).T + step
    exists = ((there >= 0) & (there < geometry.shape) | geometry.periodic).all(1)
    return exists, np.ravel_multi_index(tuple(there.T), geometry.shape, mode="wrap")


def tiled(geometry: Geometry) -> Tiles:
    shape, sides = np.array(geometry.shape), _tile_shape(len(geometry.shape))
    counts, positions = -(-shape // sides), np.indices(geometry.shape).reshape(len(shape), -1).T
    tile, bit = (
        np.ravel_multi_index(tuple(part.T), tuple(extents))
        for part, extents in zip(np.divmod(positions, sides), (counts, sides), strict=True)
    )

    def words(sites: np.ndarray) -> np.ndarray:
        found = np.zeros(math.prod(counts), np.uint64)
        np.bitwise_or.at(found, tile[sites], np.uint64(1) << bit[sites].astype(np.uint64))
        return found

    inner, masks, ends, ports = [], [], [], []
    for direction, step in enumerate(geometry.directions):
        ahead, (exists, partner) = positions + step, neighbours(geometry, step)
        leaves = (ahead == shape) | (ahead // sides > positions // sides)
        inside, *faces = itertools.product(*(range(1 + each) for each in step))
        inner.append(words(exists & (leaves == inside).all(1)))
        for face in faces:
            (first,) = np.nonzero(exists & (leaves == face).all(1))
            second, end = partner[first], np.zeros((len(inner[0]), 2, 2), np.uint32)
            for way, (here, there) in enumerate([(first, second), (second, first)]):
                end[tile[here], way] = np.column_stack([tile[there], (bit[there] - bit[here]) % BITS])
            masks.append(np.column_stack([words(first), words(second)]))
            ends.append(end)
            ports.append(direction)
    shifts = tuple(int(np.ravel_multi_index(step, tuple(sides))) for step in geometry.directions)
    links = Links(*(np.stack(each, 1) for each in (inner, masks, ends)))
    return Tiles(Pattern(shifts, tuple(ports)), (BITS * tile + bit).astype(np.uint32), links)
