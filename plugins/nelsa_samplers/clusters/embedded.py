"""Cluster updates of a field on a grid, with its sites in vector lanes.

The signs of the vectors along a random axis are Ising spins, whose bonds follow from their lengths. The field
is kept as (component, place), in the order of the tiles, and is zero where a tile has no site.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from nelsa import FieldAction, Geometry, lanes
from nelsa.lanes import Array, LaneNoise, Lanes, Symbols, Value, Variable, constant, loop, vectors, where
from nelsa_samplers.chains.conditionals import normalised, quartic_draw, renormalised
from nelsa_samplers.clusters.flood import ROUNDS_PER_SWEEP, WIDEST, Flood, below, generators
from nelsa_samplers.clusters.tiles import BITS, Pattern, Tiles, tiled


class FieldTiles(NamedTuple):
    """Two places follow the tiles: one that stays zero, and one that spare lanes write to."""

    tiles: Tiles
    #: (direction, place): where each bond ends, or else the place that stays zero; and its strength.
    ends: np.ndarray
    strengths: np.ndarray
    #: Places in the order of a sweep, and then each of their neighbours. No vector holds two neighbours.
    sweep: np.ndarray
    #: The strengths of the bonds to those neighbours.
    pulls: np.ndarray

    @classmethod
    def of(cls, geometry: Geometry, tiles: Tiles | None = None) -> FieldTiles:
        tiles = tiles or tiled(geometry)
        (count, directions), places = tiles.links.inner.shape, tiles.places
        nowhere, (words, bits) = BITS * count, np.divmod(tiles.bond_places, BITS)
        starts, sum_of_ends = BITS * (words // directions) + bits, places[geometry.bonds].sum(1)
        ends, strengths = (
            np.full((directions, nowhere), nowhere, np.uint32),
            np.zeros((directions, nowhere), np.float32),
        )
        # A site's bond to itself is part of its potential.
        ends[words % directions, starts] = np.where(sum_of_ends == 2 * starts, nowhere, sum_of_ends - starts)
        strengths[words % directions, starts] = geometry.strengths
        return cls(tiles, ends, strengths, *_sweep(geometry, places, nowhere))


def _sweep(geometry: Geometry, places: np.ndarray, nowhere: int) -> tuple[np.ndarray, np.ndarray]:
    links = geometry.adjacency()[0]
    degrees = np.diff(links.indptr)
    slots = np.arange(degrees.max(initial=1))[:, None]
    # Index -1 pads, and the last column is that of spare lanes.
    entries = np.pad(
        np.where(slots < degrees, links.indptr[:-1] + slots, -1), [(0, 0), (0, 1)], constant_values=-1
    )
    table = np.vstack([np.append(places, nowhere + 1), np.append(places[links.indices], nowhere)[entries]])
    # Along each axis the colours repeat beyond the bonds' reach. Sites that are left over have their own.
    colours = np.zeros(geometry.shape, int)
    for position, extent, reach in zip(
        np.indices(geometry.shape), geometry.shape, np.abs(geometry.directions).max(0), strict=True
    ):
        whole = extent - extent % (period := reach + 1)
        colours = 2 * period * colours + np.where(
            position < whole, position % period, period + position - whole
        )
    groups = (np.flatnonzero(colours == each) for each in np.unique(colours))
    order = np.concatenate([np.pad(each, (0, -len(each) % WIDEST), constant_values=-1) for each in groups])
    return table[:, order].astype(np.uint32, "C"), np.append(links.data, 0)[entries[:, order]].astype(
        np.float32, "C"
    )


class Field(NamedTuple):
    """What the kernel is compiled for, besides the tiles' pattern."""

    components: int
    #: Whether the vectors have length 1. Otherwise a heat-bath sweep changes their lengths.
    unit: bool
    #: For clock spins, their number of directions. Only the reflections that keep those are used.
    directions: int = 0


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
        *layout[1:],
    )
    bonds, seeds = np.zeros(tiles.links.inner.size, np.uint64), LaneNoise.seeds(2 * lanes.width(), rng)
    lanes.kernel(_walk, tiles.pattern, field, len(layout.pulls))(*given, seeds, *Flood.arrays(tiles, bonds))
    return record


def _walk(
    pattern: Pattern,
    field: Field,
    neighbours: int,
    states: Array,
    actions: Array,
    sweeps: Value,
    record: Array,
    work: Array,
    ends: Array,
    strengths: Array,
    order: Array,
    pulls: Array,
    seeds: Array,
    *arrays: Array,
) -> None:
    flood, count = Flood(pattern, *arrays), field.components
    v, along, volume = [work[c] for c in range(count)], work[count], flood.places.shape[0]
    order = order.view(1 + neighbours, order.shape[1])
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
                        _heat_bath(v, along, order, pulls, local, noise)
                    for _ in loop(ROUNDS_PER_SWEEP):
                        axis = _random_axis(field, dice)
                        _draw_bonds(flood, v, along, axis, ends, strengths, actions[replica, 0], noise)
                        flood.cover(dice, lambda _: lambda *_: None)
                        _reflect(flood, v, along, axis)
                    if field.unit:
                        _renormalise(v, ends.shape[1])
                for c in loop(count):
                    for site in loop(volume):
                        record[replica, sample, c * volume + site] = work[c, flood.places[site]]


def _random_axis(field: Field, dice: LaneNoise) -> Any:
    if not field.directions:
        return normalised(dice.normal(field.components))
    angle: Any = Symbols([below(field.directions, dice).to(np.float32) * (math.pi / field.directions)])
    return torch.cat([-angle.sin(), angle.cos()], 0)


def _renormalise(v: list[Array], places: Value) -> None:
    for some in vectors(0, places):
        unit: Any = renormalised(_read(v, some))
        for each, new in zip(v, unit.elements(), strict=True):
            each[some] = new


def _read(v: list[Array], places: Any) -> Any:
    return Symbols([each[places] for each in v])


def _heat_bath(
    v: list[Array], spare: Array, order: Array, pulls: Array, local: FieldAction, noise: LaneNoise
) -> None:
    width = lanes.width()
    for some in vectors(0, order.shape[1]):
        first, *others = (_read(v, order[k, some]) * pulls[k - 1, some] for k in range(1, order.shape[0]))
        drawn: Any = quartic_draw(sum(others, first) * local.hopping, local, noise)
        for each, new in zip(v, drawn.elements(), strict=True):
            spare[Lanes(0, width)] = new
            for lane in loop(width):
                # A draw whose candidates were all rejected is NaN, and the site then stays as it is.
                with lanes.when(spare[lane] == spare[lane], likely=True):
                    each[order[0, some.start + lane]] = spare[lane]


def _draw_bonds(
    flood: Flood,
    v: list[Array],
    along: Array,
    axis: Any,
    ends: Array,
    strengths: Array,
    hopping: Value,
    noise: LaneNoise,
) -> None:
    """Fills `along` with the vectors' parts along the axis. A bond holds only if reflecting one end costs."""
    for some in vectors(0, ends.shape[1]):
        along[some] = (_read(v, some) * axis).sum(0).item()
    for tile in loop(flood.tiles):
        for direction in loop(ends.shape[0]):
            word = Variable(constant(0, np.uint64))
            for some in vectors(BITS * tile, BITS * tile + BITS):
                gain: Any = Symbols(
                    -2 * hopping * strengths[direction, some] * along[some] * along[ends[direction, some]]
                )
                word.value |= lanes.as_bits((noise.uniform(1) >= gain.exp()).item()) << some.start % BITS
            flood.bonds[tile, direction] = word.value


def _reflect(flood: Flood, v: list[Array], along: Array, axis: Any) -> None:
    for some in vectors(0, BITS * flood.tiles):
        inside = lanes.as_lanes(flood.found[some.start // BITS] >> some.start % BITS, some.width)
        change = where(inside, 2 * along[some], 0)
        for each, part in zip(v, axis.elements(), strict=True):
            each[some] -= change * part
