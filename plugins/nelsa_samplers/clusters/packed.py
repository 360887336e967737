"""Cluster updates of spins that are packed into bits, for uniform bonds on a grid and no field."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from nelsa import lanes
from nelsa.lanes import Array, LaneNoise, Value, Variable, constant, loop, repeated, where
from nelsa_samplers.clusters.flood import ROUNDS_PER_SWEEP, Flood, Visit, below, generators
from nelsa_samplers.clusters.tiles import BITS, Pattern, Tiles

DIGITS_PER_TEST = 4


class Spins(NamedTuple):
    """What the kernel is compiled for, besides the tiles' pattern."""

    #: The bits of a state.
    planes: int
    #: Whether bonds join opposite spins.
    opposed: bool


def walk(
    tiles: Tiles, q: int, states: np.ndarray, costs: np.ndarray, n: int, sweeps: int, rng: torch.Generator
) -> np.ndarray:
    """The next `n` states of each replica, as (replica, sample, site).

    `costs` says for each replica how much more action a bond has between unequal states than between equal
    ones. They have one sign, which is positive unless q = 2.
    """
    width, spins = lanes.width(), Spins((q - 1).bit_length(), bool((costs < 0).any()))
    record = np.empty((len(states), n, states.shape[1]), np.uint8)
    planes = np.empty((spins.planes, len(tiles.links.inner)), np.uint64)
    # The last vector of half words may reach beyond the bonds.
    bonds = np.zeros(tiles.links.inner.size + width // 2, np.uint64)
    half_words = bonds.view(np.uint32)[:-width]
    given = states, np.exp(-np.abs(costs)), q, sweeps * ROUNDS_PER_SWEEP, record, planes, half_words
    kernel = lanes.kernel(_walk, tiles.pattern, spins)
    kernel(*given, LaneNoise.seeds(2 * width, rng), *Flood.arrays(tiles, bonds))
    return record


def _walk(
    pattern: Pattern,
    spins: Spins,
    states: Array,
    breaking: Array,
    q: Value,
    rounds: Value,
    record: Array,
    words: Array,
    half_words: Array,
    seeds: Array,
    *arrays: Array,
) -> None:
    flood, planes = Flood(pattern, *arrays), [words[k] for k in range(spins.planes)]
    with generators(seeds) as (noise, dice):
        for replica in loop(states.shape[0]):
            _pack(states[replica], flood, planes)
            for sample in loop(record.shape[1]):
                # A frozen lattice flips as a whole in each round, so a fixed count would be periodic.
                for _ in loop(rounds + below(2, dice)):
                    _satisfied_bonds(flood, planes, spins.opposed)
                    _break_bonds(half_words, breaking[replica], noise)
                    flood.cover(dice, partial(_new_state, planes, q, dice))
                row = record[replica, sample]
                for site in loop(row.shape[0]):
                    row[site] = _state_at(flood.places[site], planes)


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


def _satisfied_bonds(flood: Flood, planes: list[Array], opposed: bool) -> None:
    """Bits that stand for no bond may be set too. The flood masks them."""
    for tile in loop(flood.tiles):
        by_plane = [flood.differences(plane, tile) for plane in planes]
        for direction, (unequal, *others) in enumerate(zip(*by_plane, strict=True)):
            for each in others:
                unequal |= each
            flood.bonds[tile, direction] = unequal if opposed else ~unequal


def _break_bonds(bonds: Array, chance: Value, noise: LaneNoise) -> None:
    """Clears each bit with exactly this chance, however small it is.

    A bit follows the k-th binary digit of the chance with probability 2^-k: when its coin first shows heads.
    """
    for some in lanes.vectors(0, bonds.shape[0]):
        kept, undecided, rest = Variable(bonds[some]), Variable(bonds[some]), Variable(chance)
        with repeated() as again:
            for _ in range(DIGITS_PER_TEST):
                heads, digit = noise.word() & undecided.value, rest.value >= 0.5
                rest.value = 2 * rest.value - digit
                kept.value ^= heads & -digit.to(np.uint32)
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
