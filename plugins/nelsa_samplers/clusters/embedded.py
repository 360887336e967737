"""Cluster updates of a field on a grid, with its sites in vector lanes.

The signs of the vectors along a random axis are Ising spins, whose bonds follow from their lengths. The field
is kept as (component, place), in the order of the tiles, and is zero where a tile has no site.
"""

from typing import Any, NamedTuple

import numpy as np
import torch

from nelsa import FieldAction, Geometry, lanes
from nelsa.lanes import Array, LaneNoise, Lanes, Symbols, Value, Variable, constant, loop, vectors, where
from nelsa_samplers.chains.conditionals import quartic_draw
from nelsa_samplers.clusters.flood import ROUNDS_PER_SWEEP, Flood, generators
from nelsa_samplers.clusters.tiles import BITS, Pattern, Tiles, neighbours, tiled

# Every width of a vector divides this.
WIDEST = 16


class FieldTiles(NamedTuple):
    """Two places follow the tiles: one that stays zero, and one that spare lanes write to."""

    tiles: Tiles
    #: (direction, place): where each bond ends, or else the place that stays zero.
    ends: np.ndarray
    #: Places in the order of a sweep, and then each of their neighbours. No vector holds two neighbours.
    sweep: np.ndarray

    @classmethod
    def of(cls, geometry: Geometry) -> FieldTiles:
        tiles, steps = tiled(geometry), np.array(geometry.directions)
        places, nowhere = tiles.places, BITS * len(tiles.links.inner)
        around = [places]
        for exists, other in (neighbours(geometry, step) for step in (*steps, *-steps)):
            # A site's bond to itself is part of its potential.
            around.append(np.where(exists & (other != np.arange(len(other))), places[other], nowhere))
        ends = np.full((len(steps), nowhere), nowhere, np.uint32)
        ends[:, places] = around[1 : 1 + len(steps)]
        # Along each axis two colours alternate, and the last site of an odd extent has a third.
        colours = np.zeros(geometry.shape, int)
        for position, extent in zip(np.indices(geometry.shape), geometry.shape, strict=True):
            colours = 3 * colours + np.where(position == extent - extent % 2, 2, position % 2)
        table, spare = np.array(around), np.array([[nowhere + 1]] + [[nowhere]] * 2 * len(steps))
        groups = [table[:, np.ravel(colours) == each] for each in np.unique(colours)]
        padded = [part for each in groups for part in (each, spare.repeat(-each.shape[1] % WIDEST, 1))]
        return cls(tiles, ends, np.hstack(padded).astype(np.uint32, "C"))


class Field(NamedTuple):
    """What the kernel is compiled for, besides the tiles' pattern."""

    components: int
    #: Whether the vectors have length 1. Otherwise a heat-bath sweep changes their lengths.
    unit: bool


def walk(
    layout: FieldTiles,
    field: Field,
    states: np.ndarray,
    actions: np.ndarray,
    n: int,
    sweeps: int,
    rng: torch.Generator,
) -> np.ndarray:
    """The next `n` states of each replica, as (replica, sample, number). Each has a row of `actions`."""
    tiles, size = layout.tiles, layout.ends.shape[1] + WIDEST
    record = np.empty((len(states), n, states.shape[1]), np.float32)
    work = np.zeros((field.components + 1, size), np.float32)
    given = (
        states.astype(np.float32),
        actions.astype(np.float32),
        sweeps,
        record,
        work,
        layout.ends,
        layout.sweep,
    )
    bonds, seeds = np.zeros(tiles.links.inner.size, np.uint64), LaneNoise.seeds(2 * lanes.width(), rng)
    lanes.kernel(_walk, tiles.pattern, field)(*given, seeds, *Flood.arrays(tiles, bonds))
    return record


def _walk(
    pattern: Pattern,
    field: Field,
    states: Array,
    actions: Array,
    sweeps: Value,
    record: Array,
    work: Array,
    ends: Array,
    order: Array,
    seeds: Array,
    *arrays: Array,
) -> None:
    flood, count = Flood(pattern, *arrays), field.components
    v, along, volume = [work[c] for c in range(count)], work[count], flood.places.shape[0]
    order = order.view(1 + 2 * len(pattern.shifts), order.shape[1])
    with generators(seeds) as (noise, dice):
        for replica in loop(states.shape[0]):
            for c in loop(count):
                for site in loop(volume):
                    work[c, flood.places[site]] = states[replica, c * volume + site]
            numbers: Any = Symbols.read(actions.view(actions.shape[0], 3)[replica])
            local = FieldAction(*numbers)
            for sample in loop(record.shape[1]):
                for _ in loop(sweeps):
                    if not field.unit:
                        _heat_bath(v, along, order, local, noise)
                    for _ in loop(ROUNDS_PER_SWEEP):
                        axis = dice.normal(count)
                        axis = axis * axis.square().sum(0).rsqrt()
                        _draw_bonds(flood, v, along, axis, ends, actions[replica, 0], noise)
                        flood.cover(dice, lambda _: lambda *_: None)
                        _reflect(flood, v, along, axis)
                for c in loop(count):
                    for site in loop(volume):
                        record[replica, sample, c * volume + site] = work[c, flood.places[site]]


def _read(v: list[Array], places: Any) -> Any:
    return Symbols([each[places] for each in v])


def _heat_bath(v: list[Array], spare: Array, order: Array, local: FieldAction, noise: LaneNoise) -> None:
    width = lanes.width()
    for some in vectors(0, order.shape[1]):
        first, *others = (_read(v, order[k, some]) for k in range(1, order.shape[0]))
        drawn: Any = quartic_draw(sum(others, first) * local.hopping, local, noise)
        for each, new in zip(v, drawn.elements(), strict=True):
            spare[Lanes(0, width)] = new
            for lane in loop(width):
                # A draw whose candidates were all rejected is NaN, and the site then stays as it is.
                with lanes.when(spare[lane] == spare[lane], likely=True):
                    each[order[0, some.start + lane]] = spare[lane]


def _draw_bonds(
    flood: Flood, v: list[Array], along: Array, axis: Any, ends: Array, hopping: Value, noise: LaneNoise
) -> None:
    """Fills `along` with the vectors' parts along the axis. A bond holds only if reflecting one end costs."""
    for some in vectors(0, ends.shape[1]):
        along[some] = (_read(v, some) * axis).sum(0).item()
    for tile in loop(flood.tiles):
        for direction in loop(ends.shape[0]):
            word = Variable(constant(0, np.uint64))
            for some in vectors(BITS * tile, BITS * tile + BITS):
                gain: Any = Symbols(-2 * hopping * along[some] * along[ends[direction, some]])
                word.value |= lanes.as_bits((noise.uniform(1) >= gain.exp()).item()) << some.start % BITS
            flood.bonds[tile, direction] = word.value


def _reflect(flood: Flood, v: list[Array], along: Array, axis: Any) -> None:
    for some in vectors(0, BITS * flood.tiles):
        inside = lanes.as_lanes(flood.found[some.start // BITS] >> some.start % BITS, some.width)
        change = where(inside, 2 * along[some], 0)
        for each, part in zip(v, axis.elements(), strict=True):
            each[some] -= change * part
