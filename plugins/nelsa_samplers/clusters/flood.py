"""Finds the clusters of a given set of bonds, a tile at a time, in a kernel of `nelsa.lanes`."""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import or_

import numpy as np

from nelsa.lanes import Array, Value, Variable, constant, count_ones, loop, repeated, rotated
from nelsa_samplers.clusters.tiles import BITS, Pattern, Tiles

# A test for the end of the growth is mispredicted once, which costs as much as several steps.
STEPS_PER_TEST = 4


class Flood:
    """The caller writes `bonds`, which is (tile, direction), calls `begin`, and then `grow` for each seed."""

    def __init__(self, pattern: Pattern, *arrays: Array) -> None:
        self.pattern, (self.places, inner, masks, ends, self.bonds, marks, self._queue) = pattern, arrays
        self.tiles, directions, ports = inner.shape[0], len(pattern.shifts), len(pattern.ports)
        self._inner, self._masks = inner.view(self.tiles, directions), masks.view(self.tiles, ports, 2)
        self._ends = ends.view(self.tiles, ports, 2, 2)
        self.bonds = self.bonds.view(self.tiles, directions)
        #: The sites in clusters that have been found, and those that a cluster has only just reached.
        self._found, self._reached = marks[0], marks[1]

    @staticmethod
    def arrays(tiles: Tiles, bonds: np.ndarray) -> tuple[np.ndarray, ...]:
        """The constructor's arguments, for one thread."""
        count = len(tiles.links.inner)
        marks = np.zeros((2, count), np.uint64)
        return tiles.places, *tiles.links, bonds, marks, np.zeros(2 ** count.bit_length(), np.uint32)

    def differences(self, words: Array, tile: Value) -> list[Value]:
        """For each direction, the bonds from this tile whose ends have different bits in `words`."""
        own, found = words[tile], []
        for direction, shift in enumerate(self.pattern.shifts):
            found.append((own ^ own >> shift) & self._inner[tile, direction])
        for port, direction in enumerate(self.pattern.ports):
            other, turn = self._ends[tile, port, 0, 0], self._ends[tile, port, 0, 1]
            found[direction] |= (own ^ rotated(words[other], -turn)) & self._masks[tile, port, 0]
        return found

    def begin(self) -> None:
        for tile in loop(self.tiles):
            self._found[tile] = 0

    def is_found(self, place: Value) -> Value:
        return self._found[place // BITS] & _bit(place) != 0

    def grow(self, place: Value, visit: Callable[[Value, Value], None]) -> Value:
        """The size of a new cluster. `visit(tile, sites)` gets each of its sites once."""
        queue, last = self._queue, self._queue.shape[0] - 1
        head, tail, size = Variable(0), Variable(1), Variable(0)
        queue[0], self._reached[place // BITS] = place // BITS, _bit(place)
        with repeated() as again:
            tile = queue[head.value & last]
            head.value += 1
            sites = self._within(tile)
            self._found[tile] |= sites
            self._reached[tile] = 0
            size.value += count_ones(sites)
            visit(tile, sites)
            for other, arrived in self._beyond(tile, sites):
                # A tile is in the queue while it has reached sites. Branches would often be mispredicted.
                new, former = arrived & ~self._found[other], self._reached[other]
                queue[tail.value & last], self._reached[other] = other, former | new
                tail.value += (former == 0) & (new != 0)
            again.value = head.value < tail.value
        return size.value

    def _within(self, tile: Value) -> Value:
        """All that the bonds within a tile connect to its reached sites."""
        shifts, sites = self.pattern.shifts, Variable(self._reached[tile])
        held = [self.bonds[tile, k] & self._inner[tile, k] for k in range(len(shifts))]
        with repeated() as again:
            for _ in range(STEPS_PER_TEST):
                now = sites.value
                steps = ((now & each) << k | now >> k & each for each, k in zip(held, shifts, strict=True))
                sites.value = reduce(or_, steps, now)
            again.value = sites.value != now
        return sites.value

    def _beyond(self, tile: Value, sites: Value) -> Iterator[tuple[Value, Value]]:
        """Through each port, both ways: the other tile, and its sites that are bonded to `sites`."""
        for port, direction in enumerate(self.pattern.ports):
            ends, masks = self._ends[tile, port], self._masks[tile, port]
            yield ends[0, 0], rotated(sites & masks[0] & self.bonds[tile, direction], ends[0, 1])
            yield ends[1, 0], rotated(sites & masks[1], ends[1, 1]) & self.bonds[ends[1, 0], direction]


def _bit(place: Value) -> Value:
    return constant(1, np.uint64) << place % BITS
