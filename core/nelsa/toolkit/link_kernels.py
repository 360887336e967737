"""The kernels behind `LinkTiles`. Each works on the tiles from `first` to `last`, as (number, lane)."""

from collections.abc import Iterator

import numpy as np

from nelsa.lanes import Array, Lanes, Value, Variable, constant, loop, when
from nelsa.lanes.matrices import Matrix
from nelsa.toolkit.folds import SPARE_SLOTS, LinkLayout


class _Field:
    """The matrices of one tile."""

    def __init__(self, layout: LinkLayout, tiles: Array, tile: Value, turns: Array) -> None:
        self.layout, self.turns, self.lanes = layout, turns, Lanes(0, layout.lanes)
        self._numbers = tiles[tile].view(-1, layout.lanes)
        self.slots = tiles.shape[1] - SPARE_SLOTS

    def __getitem__(self, number: Value) -> Value:
        return self._numbers[number, self.lanes]

    def __setitem__(self, number: Value, value: Value) -> None:
        self._numbers[number, self.lanes] = value

    def read(self, slot: Value) -> Matrix:
        return self.layout.read(self, slot)

    def write(self, slot: Value, matrix: Matrix) -> None:
        self.layout.write(self, slot, matrix)

    def fetch(self, places: Array, start: int, count: int) -> list[Matrix]:
        return self.layout.fetch(self, [places[start + k] for k in range(count)], self.turns, self.slots)


def _overlap(a: Matrix, b: Matrix) -> Value:
    """Re tr(a b^H)"""
    first, *others = (x * y for x, y in zip(a.numbers(), b.numbers(), strict=True))
    return sum(others, first)


def traces(N: int, first: Value, last: Value, x: Array, sides: Array, found: Array) -> None:
    """Re tr P / N in float64, from configurations that are not in tiles."""
    for sample in loop(first, last):
        links = x[sample].view(-1, 2 * N * N)
        for plaquette in loop(sides.shape[1]):
            a, b, c, d = (
                Matrix.of([links[side, k].to(np.float64) for k in range(2 * N * N)], N)
                for side in (sides[each, plaquette] for each in range(4))
            )
            found[sample, plaquette] = _overlap(a @ b, d @ c) * constant(1 / N, np.float64)


def _by_site(slots: Value, dimensions: int) -> Iterator[Value]:
    """In this order, neighbours are still in the cache."""
    volume = slots // dimensions
    for site in loop(volume):
        for axis in loop(dimensions):
            yield axis * volume + site


def integrate(
    layout: LinkLayout,
    dimensions: int,
    first: Value,
    last: Value,
    turns: Array,
    links: Array,
    momenta: Array,
    places: Array,
    strengths: Array,
    stages: Array,
) -> None:
    """`stages` is (stage, coefficient, tile, lane). See `LinkTiles.integrate`."""
    for tile in loop(first, last):
        u, p = (_Field(layout, each, tile, turns) for each in (links, momenta))
        for stage in loop(stages.shape[0]):
            kept, kick, drift = (stages[stage, k, tile, u.lanes] for k in range(3))
            for slot in _by_site(u.slots, dimensions):
                staples = layout.staple_sum(u, slot, 2 * dimensions - 2, places, strengths, turns, u.slots)
                product = u.read(slot) @ staples
                force = (product.completed() if layout.N == 2 else product).algebra()
                p.write(slot, p.read(slot) * kept - force * kick)
            with when((drift != 0).any()):
                for slot in loop(u.slots):
                    u.write(slot, ((p.read(slot) * drift).exp() @ u.read(slot)).unitarised())


def project(layout: LinkLayout, first: Value, last: Value, turns: Array, momenta: Array) -> None:
    for tile in loop(first, last):
        p = _Field(layout, momenta, tile, turns)
        for slot in loop(p.slots):
            p.write(slot, p.read(slot).algebra())


def overlaps(
    layout: LinkLayout, first: Value, last: Value, turns: Array, a: Array, b: Array, span: Array, sums: Array
) -> None:
    """`span` is a number of slots, and the first of them in each of the two fields."""
    for tile in loop(first, last):
        one, other = (_Field(layout, each, tile, turns) for each in (a, b))
        total = Variable(constant(0, np.float64, layout.lanes))
        for slot in loop(span[0]):
            total.value += _overlap(one.read(span[1] + slot), other.read(span[2] + slot))
        sums[tile, one.lanes] = total.value


def extend(
    layout: LinkLayout, first: Value, last: Value, turns: Array, links: Array, lines: Array, places: Array
) -> None:
    """Appends to each of the `lines` the link at its place."""
    for tile in loop(first, last):
        u, line = (_Field(layout, each, tile, turns) for each in (links, lines))
        for slot in loop(u.slots):
            (link,) = u.fetch(places[slot], 0, 1)
            line.write(slot, (line.read(slot) @ link).completed())


def rectangles(
    layout: LinkLayout,
    first: Value,
    last: Value,
    turns: Array,
    heights: Array,
    widths: Array,
    places: Array,
    sums: Array,
) -> None:
    """Each row of `places` has the two vertical sides of a loop, and then the two horizontal ones."""
    for tile in loop(first, last):
        upward, across = (_Field(layout, each, tile, turns) for each in (heights, widths))
        total = Variable(constant(0, np.float64, layout.lanes))
        for row in loop(places.shape[0]):
            # The two fields may be one, so the sides take different spare slots.
            left, right = upward.fetch(places[row], 0, 2)
            top, bottom = layout.fetch(across, [places[row, 2], places[row, 3]], turns, across.slots + 2)
            total.value += _overlap((left @ top).completed(), (bottom @ right).completed())
        sums[tile, upward.lanes] = total.value


def clovers(
    layout: LinkLayout, first: Value, last: Value, turns: Array, links: Array, places: Array, found: Array
) -> None:
    """`places` is (plane, site, side, 7): the link that leaves or reaches the site, and its two staples."""
    for tile in loop(first, last):
        u, strength = (_Field(layout, each, tile, turns) for each in (links, found))
        for site in loop(places.shape[1]):
            for plane in loop(places.shape[0]):
                halves = []
                for side in range(2):
                    own = places[plane, site, side]
                    upper = layout.staple(u.fetch(own, 1, 3), upper=True)
                    both = upper - layout.staple(u.fetch(own, 4, 3), upper=False)
                    (link,) = u.fetch(own, 0, 1)
                    halves.append(both @ link if side else link @ both)
                total = halves[0] + halves[1]
                total = total.completed() if layout.N == 2 else total
                strength.write(plane * places.shape[1] + site, total.algebra() * 0.25)


def improve(
    layout: LinkLayout,
    first: Value,
    last: Value,
    turns: Array,
    links: Array,
    plain: Array,
    places: Array,
    found: Array,
) -> None:
    """`places` is (slot, axis, side, 2): a neighbour in the plane, and the link that joins it."""
    for tile in loop(first, last):
        u, clover, better = (_Field(layout, each, tile, turns) for each in (links, plain, found))
        for slot in loop(clover.slots):
            better.write(slot, clover.read(slot) * (5 / 3))
            for axis in loop(2):
                for side in range(2):
                    own = places[slot, axis, side]
                    (neighbour,), (link,) = clover.fetch(own, 0, 1), u.fetch(own, 1, 1)
                    link = link.H if side else link
                    better.write(slot, better.read(slot) - (link @ neighbour @ link.H) * (1 / 6))
