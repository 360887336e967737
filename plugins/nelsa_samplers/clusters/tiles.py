"""A grid cut into tiles of 64 sites, so that one word holds a bit for each site of a tile."""

import math
from typing import NamedTuple

import numpy as np

from nelsa import Geometry

BITS = 64
MOST_DIRECTIONS = 32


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
    #: For each of the geometry's bonds, its bit in an array of words as (tile, direction).
    bond_places: np.ndarray

    def marked(self, bonds: np.ndarray) -> np.ndarray:
        """Words as (tile, direction), in which the bits of these bonds are set."""
        return _words(self.bond_places[bonds], self.links.inner.size)


def has_tiles(geometry: Geometry) -> bool:
    """Whether this is a grid, with so few directions that tiles pay."""
    return 0 < len(geometry.directions) <= MOST_DIRECTIONS and geometry.rows[-1].stop == len(geometry.bonds)


def _tile_shape(geometry: Geometry) -> np.ndarray:
    """Whole cells, as near a cube as powers of two allow."""
    axes, in_cell = len(geometry.extents), (geometry.cell_size - 1).bit_length()
    doublings = np.bincount(np.arange(max(0, BITS.bit_length() - 1 - in_cell)) % axes, minlength=axes)[::-1]
    return np.array([*2**doublings, min(BITS, 2**in_cell)][: len(geometry.shape)])


def _words(places: np.ndarray, count: int) -> np.ndarray:
    bits = np.zeros(count * BITS, bool)
    bits[places] = True
    return np.packbits(bits, bitorder="little").view("<u8")


class _Port(NamedTuple):
    """The places where its bonds start, and end."""

    direction: int
    first: np.ndarray
    second: np.ndarray

    def is_apart_from(self, other: _Port) -> bool:
        """Whether no tile has bonds of both, at the same end."""
        pairs = (self.first, other.first), (self.second, other.second)
        return not any(np.isin(ours // BITS, theirs // BITS, kind="table").any() for ours, theirs in pairs)


def tiled(geometry: Geometry) -> Tiles:
    shape, sides = np.array(geometry.shape), _tile_shape(geometry)
    counts, positions = -(-shape // sides), np.indices(geometry.shape).reshape(len(shape), -1).T
    tile, bit = (
        np.ravel_multi_index(tuple(part.T), tuple(extents))
        for part, extents in zip(np.divmod(positions, sides), (counts, sides), strict=True)
    )
    places, tiles, strides = BITS * tile + bit, math.prod(counts), BITS // np.cumprod(sides)
    bond_places, inner, shifts, ports = np.empty(len(geometry.bonds), int), [], [], []
    for direction, step in enumerate(map(np.array, geometry.directions)):
        own = (
            rows
            for bond, rows in zip(geometry.pattern, geometry.rows, strict=True)
            if np.array_equal(geometry.step(bond), step)
        )
        rows = np.concatenate([np.arange(each.start, each.stop) for each in own])
        first, second = geometry.bonds[rows].T
        if step @ strides < 0:
            first, second, step = second, first, -step
        bond_places[rows] = BITS * (tile[first] * len(geometry.directions) + direction) + bit[first]
        # Bonds that cross as many tiles and boundaries along each axis all turn their bits alike.
        laps = (positions[first] + step) // shape
        crossed = np.hstack([laps, positions[second] // sides - positions[first] // sides])
        inside = ~crossed.any(1)
        inner.append(_words(places[first[inside]], tiles))
        shifts.append(int(step @ strides) % BITS)
        ports += _ports(direction, places[first[~inside]], places[second[~inside]], crossed[~inside])
    masks, ends = np.zeros((tiles, len(ports), 2), np.uint64), np.zeros((tiles, len(ports), 2, 2), np.uint32)
    for number, (_, first, second) in enumerate(ports):
        for way, (here, there) in enumerate([(first, second), (second, first)]):
            masks[:, number, way] = _words(here, tiles)
            ends[here // BITS, number, way] = np.column_stack([there // BITS, (there - here) % BITS])
    pattern = Pattern(tuple(shifts), tuple(port.direction for port in ports))
    return Tiles(pattern, places.astype(np.uint32), Links(np.stack(inner, 1), masks, ends), bond_places)


def _ports(direction: int, first: np.ndarray, second: np.ndarray, crossed: np.ndarray) -> list[_Port]:
    """Bonds with equal rows of `crossed` share a port, and so do others if no tile has both kinds."""
    ports: list[_Port] = []
    kinds = np.unique(crossed, axis=0, return_inverse=True)[1]
    for kind in range(kinds.max(initial=-1) + 1):
        new = _Port(direction, first[kinds == kind], second[kinds == kind])
        free = next((number for number, port in enumerate(ports) if port.is_apart_from(new)), None)
        if free is None:
            ports.append(new)
        else:
            ports[free] = _Port(
                direction, np.append(ports[free].first, new.first), np.append(ports[free].second, new.second)
            )
    return ports
