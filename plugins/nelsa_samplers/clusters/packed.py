"""Cluster updates of spins that are packed into bits, for a grid with a few kinds of bond and no field."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from nelsa import lanes
from nelsa.lanes import Array, LaneNoise, Value, Variable, constant, loop, repeated, where
from nelsa_samplers.clusters.flood import ROUNDS_PER_SWEEP, WIDEST, Flood, Visit, below, generators
from nelsa_samplers.clusters.overrelaxation import overrelax
from nelsa_samplers.clusters.tiles import BITS, Pattern, Tiles

DIGITS_PER_TEST = 4
# Each size of cost takes a pass over all bonds.
MOST_COSTS = 4


class BondKinds(NamedTuple):
    """The bonds by how much more action they have between unequal states than between equal ones."""

    #: The sizes of that cost which occur, and as (size, word) the bonds that have each.
    costs: np.ndarray
    members: np.ndarray
    #: As (2, word), the bonds that hold between equal states, and those that hold between unequal ones.
    holding: np.ndarray

    @classmethod
    def of(cls, tiles: Tiles, costs: np.ndarray, q: int) -> BondKinds | None:
        """None if packed spins do not fit. The cost of a bond may be negative only if q = 2."""
        sizes = np.unique(abs(costs[costs != 0]))
        if len(sizes) > MOST_COSTS or (q > 2 and (costs < 0).any()):
            return None
        # The last vector of half words may reach beyond the bonds.
        members = np.zeros((len(sizes), tiles.links.inner.size + WIDEST // 2), np.uint64)
        for row, size in zip(members, sizes, strict=True):
            row[: -WIDEST // 2] = tiles.marked(abs(costs) == size)
        return cls(sizes, members, np.stack([tiles.marked(costs > 0), tiles.marked(costs < 0)]))


def walk(
    tiles: Tiles,
    q: int,
    kinds: BondKinds,
    states: np.ndarray,
    scales: np.ndarray,
    n: int,
    sweeps: int,
    rng: torch.Generator,
) -> np.ndarray:
    """The next `n` states of each replica, as (replica, sample, site)."""
    planes = np.empty(((q - 1).bit_length(), len(tiles.links.inner)), "<u8")
    record = np.empty((len(planes), len(states), n, planes.shape[1]), "<u8")
    bonds = np.zeros(tiles.links.inner.size + WIDEST // 2, np.uint64)
    halves = bonds.view(np.uint32)[:-WIDEST], kinds.members.view(np.uint32)
    work = np.empty(tiles.links.inner.size, np.uint64), np.full((len(states), len(kinds.costs)), -1)
    breaking = np.exp(-np.outer(scales, kinds.costs))
    given = states, breaking, q, sweeps * ROUNDS_PER_SWEEP, record, planes, *halves, *kinds[1:], *work
    kernel = lanes.kernel(_walk, tiles.pattern, len(planes))
    kernel(*given, LaneNoise.seeds(2 * lanes.width(), rng), *Flood.arrays(tiles, bonds))
    return _unpacked(record, tiles.places).reshape(len(states), n, -1)


def _unpacked(record: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The states as (sample, site). They lie site by site in memory, which is how they are measured."""
    planes = np.unpackbits(record.view(np.uint8), axis=-1, bitorder="little")
    states = planes[0]
    for k, plane in enumerate(planes[1:], 1):
        states |= plane << k
    by_place = lanes.row_major(torch.from_numpy(states).flatten(0, 1).T)
    return by_place.numpy().take(places, 0).T


def _walk(
    pattern: Pattern,
    bits_of_state: int,
    states: Array,
    breaking: Array,
    q: Value,
    rounds: Value,
    record: Array,
    words: Array,
    half_bonds: Array,
    half_members: Array,
    members: Array,
    holding: Array,
    satisfied: Array,
    counts: Array,
    seeds: Array,
    *arrays: Array,
) -> None:
    """`counts` has the latest number of bonds of each replica and kind, or -1 before the first round."""
    flood, planes = Flood(pattern, *arrays), [words[k] for k in range(bits_of_state)]
    bonds = flood.bonds.view(satisfied.shape[0])
    with generators(seeds) as (noise, dice):
        for replica in loop(states.shape[0]):
            _pack(states[replica], flood, planes)
            for sample in loop(record.shape[2]):
                # A frozen lattice flips as a whole in each round, so a fixed count would be periodic.
                for _ in loop(rounds + below(2, dice)):
                    _satisfied_bonds(flood, planes, holding, satisfied)
                    for kind in loop(members.shape[0]):
                        chance, former = breaking[replica, kind], counts[replica, kind]
                        _break_bonds(half_bonds, half_members[kind], chance, noise)
                        counts[replica, kind] = overrelax(
                            bonds, satisfied, members[kind], chance, former, dice
                        )
                    flood.cover(dice, partial(_new_state, planes, q, dice))
                for k, plane in enumerate(planes):
                    for tile in loop(flood.tiles):
                        record[k, replica, sample, tile] = plane[tile]


def _pack(row: Array, flood: Flood, planes: list[Array]) -> None:
    for k, plane in enumerate(planes):
        for tile in loop(flood.tiles):
            plane[tile] = 0
        for site in loop(row.shape[0]):
            place = flood.places[site]
            plane[place // BITS] |= (row[site].to(np.uint64) >> k & 1) << place % BITS


def _state_at(place: Value, planes: list[Array]) -> Value:
    bits = ((plane[place // BITS] >> place % BITS & 1) << k for k, plane in enumerate(planes))
    return sum(bits, constant(0, np.uint64))


def _satisfied_bonds(flood: Flood, planes: list[Array], holding: Array, satisfied: Array) -> None:
    """Writes them to the flood's bonds, and a copy to `satisfied`."""
    for tile in loop(flood.tiles):
        by_plane = [flood.differences(plane, tile) for plane in planes]
        for direction, (unequal, *others) in enumerate(zip(*by_plane, strict=True)):
            for each in others:
                unequal |= each
            word = tile * len(flood.pattern.shifts) + direction
            satisfied[word] = held = ~unequal & holding[0, word] | unequal & holding[1, word]
            flood.bonds[tile, direction] = held


def _break_bonds(bonds: Array, among: Array, chance: Value, noise: LaneNoise) -> None:
    """Clears each bit `among` some with this chance, to 63 binary digits.

    A bit follows the k-th binary digit of the chance with probability 2^-k: when its coin first shows heads.
    """
    digits = (where(chance < 1, chance, 1 - 2.0**-53) * 2.0**63).to(np.int64)
    for some in lanes.vectors(0, bonds.shape[0]):
        kept, undecided, rest = Variable(bonds[some]), Variable(bonds[some] & among[some]), Variable(digits)
        with repeated() as again:
            for _ in range(DIGITS_PER_TEST):
                heads, rest.value = noise.word() & undecided.value, rest.value << 1
                kept.value ^= heads & (rest.value >> 63).to(np.uint32)
                undecided.value ^= heads
            again.value = (undecided.value != 0).any()
        bonds[some] = kept.value


def _new_state(planes: list[Array], q: Value, dice: LaneNoise, seed: Value) -> Visit:
    """Gives the seed's cluster one of the other states."""
    old, other = _state_at(seed, planes), below(q - 1, dice).to(np.uint64)
    change = old ^ where(other < old, other, other + 1)

    def visit(tile: Value, sites: Value) -> None:
        for k, plane in enumerate(planes):
            plane[tile] ^= sites & -(change >> k & 1)

    return visit
