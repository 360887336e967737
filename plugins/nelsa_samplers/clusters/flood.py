"""Finds the clusters of a given set of bonds, a tile at a time, in a kernel of `nelsa.lanes`.

Each *round* of an update draws every bond of the Fortuin-Kasteleyn representation, and changes the clusters
of random sites until they cover a random share of the lattice. Which clusters change depends on the bonds
alone, and given the bonds all their states are equally likely. So the distribution is kept, and nothing
needs tuning.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from operator import or_

import numpy as np

from nelsa.lanes import (
    Array,
    LaneNoise,
    Lanes,
    Value,
    Variable,
    constant,
    count_ones,
    loop,
    repeated,
    rotated,
    when,
    width,
)
from nelsa_samplers.clusters.tiles import BITS, Pattern, Tiles

# A test for the end of the growth is mispredicted once, which costs as much as several steps.
STEPS_PER_TEST = 4
# A round stops when its clusters cover up to one site in so many. A random goal keeps a hot lattice from
# conserving the parity of its magnetisation.
GOAL_RATIO = 4
ROUNDS_PER_SWEEP = 3
# Every width of a vector divides this.
WIDEST = 16

#: Gets a tile, and some of a cluster's sites in it. Each site comes once.
Visit = Callable[[Value, Value], None]


@contextmanager
def generators(seeds: Array) -> Iterator[tuple[LaneNoise, LaneNoise]]:
    """Those of a whole vector, and the one after them, which gives single numbers."""
    with LaneNoise.of(seeds, Lanes(0, width())) as noise, LaneNoise.of(seeds, width()) as dice:
        yield noise, dice


def below(count: Value | int, dice: LaneNoise) -> Value:
    """A random whole number, from the generator of a single lane."""
    return (dice.word().to(np.int64) * count) >> 32


class Flood:
    """The caller writes `bonds`, which is (tile, direction), and calls `cover`."""

    def __init__(self, pattern: Pattern, *arrays: Array) -> None:
        self.pattern, (self.places, inner, masks, ends, self.bonds, marks, self._queue) = pattern, arrays
        self.tiles, directions, ports = inner.shape[0], len(pattern.shifts), len(pattern.ports)
        self._inner, self._masks = inner.view(self.tiles, directions), masks.view(self.tiles, ports, 2)
        self._ends = ends.view(self.tiles, ports, 2, 2)
        self.bonds = self.bonds.view(self.tiles, directions)
        #: The sites in clusters that have been found, and those that a cluster has only just reached.
        self.found, self._reached = marks[0], marks[1]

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
            self.found[tile] = 0

    def cover(self, dice: LaneNoise, visitor: Callable[[Value], Visit]) -> None:
        """Grows the clusters of one round. `visitor` gets the place of each one's seed."""
        volume = self.places.shape[0]
        left = Variable(1 + below(volume // GOAL_RATIO, dice))
        self.begin()
        with repeated() as again:
            seed = self.places[below(volume, dice)]
            with when(self.found[seed // BITS] & _bit(seed) == 0):
                left.value -= self.grow(seed, visitor(seed))
            again.value = left.value > 0

    def grow(self, place: Value, visit: Visit) -> Value:
        """The size of a new cluster."""
        queue, last = self._queue, self._queue.shape[0] - 1
        head, tail, size = Variable(0), Variable(1), Variable(0)
        queue[0], self._reached[place // BITS] = place // BITS, _bit(place)
        with repeated() as again:
            tile = queue[head.value & last]
            head.value += 1
            sites = self._within(tile)
            self.found[tile] |= sites
            self._reached[tile] = 0
            size.value += count_ones(sites)
            visit(tile, sites)
            for other, arrived in self._beyond(tile, sites):
                # A tile is in the queue while it has reached sites. Branches would often be mispredicted.
                new, former = arrived & ~self.found[other], self._reached[other]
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
