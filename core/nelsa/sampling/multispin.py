"""Metropolis sweeps with tempering, for two-state spins whose bonds differ only in sign: one spin to a bit.

A 32-bit lane holds one site of 32 replicas of one instance: some chains, each with its ladder. Several
instances lie side by side in the lanes of a vector. Every bit has its own random numbers, so the replicas are
as independent as if each had been run alone.
"""

import math
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.lattice import Lattice
from nelsa.interfaces.local import Local
from nelsa.lanes import Array, LaneNoise, Lanes, Value, Variable, constant, kernel, loop, repeated, when

# The lanes of a vector on any CPU, so that a run gives the same numbers on all of them.
LANES, BITS = 8, 32
MOST_NEIGHBOURS = 12
# A probability has so many binary digits. The first few settle most tests, and are compared with no branch.
DIGITS, DIGITS_ALWAYS_READ = 64, 11
# Always taking a free move would make sweeps in a fixed order cycle on some lattices.
FREE_MOVE = 63 / 64
BONDS_TOGETHER = 16
SECONDS_OF_A_SITE = 4e-8


class SignedBonds(NamedTuple):
    """An action that is `cost` times the number of broken bonds, up to a constant."""

    ends: np.ndarray
    #: Marks the bonds that are broken if their ends are equal.
    negative: np.ndarray
    cost: float

    @classmethod
    def of(cls, lattice: Lattice) -> Self | None:
        """None for any other action, and unless all sites have equally many bonds."""
        if not isinstance(lattice, Local) or lattice.space.q != 2:
            return None
        action, ends = lattice.local_action(lattice.couplings), lattice.geometry.bonds
        if not len(ends) or np.ptp(action.site, axis=-1).any() or action.pair[0, 0] != action.pair[1, 1]:
            return None
        costs = np.broadcast_to(action.strength * (action.pair[0, 1] - action.pair[0, 0]), len(ends))
        counts = np.bincount(ends.ravel(), minlength=lattice.geometry.volume)
        regular = not np.ptp(counts) and counts[0] <= MOST_NEIGHBOURS and (ends[:, 0] != ends[:, 1]).all()
        even = costs[0] and not np.ptp(abs(costs))
        return cls(ends, costs < 0, float(abs(costs[0]))) if regular and even else None

    def resembles(self, other: SignedBonds | None) -> bool:
        return other is not None and self.cost == other.cost and np.array_equal(self.ends, other.ends)


def bits_of_a_chain(rungs: int) -> int:
    return max(8, 2 ** (rungs - 1).bit_length())


def instances_in_a_vector(chains: int, rungs: int) -> int:
    """0 if a ladder is too long for a lane."""
    return LANES * BITS // (chains * bits_of_a_chain(rungs)) if rungs <= BITS else 0


class MultispinChains:
    """So many `chains`, a multiple of 4, for each instance. They start random and uniform in turn."""

    def __init__(
        self,
        lattice: Local,
        instances: Sequence[SignedBonds],
        ladder: Sequence[float],
        chains: int,
        sweeps: int,
        rng: torch.Generator,
    ) -> None:
        """A move is so many `sweeps`, and then exchanges. `lattice` is any of the instances."""
        self._space, self._count, self._chains, self._sweeps = lattice.space, len(instances), chains, sweeps
        self._span, volume, ends = bits_of_a_chain(len(ladder)), lattice.geometry.volume, instances[0].ends
        self.seconds_of_a_move = SECONDS_OF_A_SITE * volume * sweeps
        instance_in = np.minimum(np.arange(LANES) * BITS // (chains * self._span), len(instances) - 1)
        self._tables = (
            *_bond_tables(ends, np.stack([instances[k].negative for k in instance_in], 1)),
            *_ladder_tables(np.array(ladder) * instances[0].cost, self._span, 2 * len(ends) // volume),
        )
        # Small chances begin with zeros on all rungs, which the kernel then need not look up.
        zeros = tuple((self._tables[-2][:DIGITS_ALWAYS_READ].cumsum(0) == 0).sum(0).tolist())
        self._kernel = kernel(
            _walk, 2 * len(ends) // volume, zeros, max(len(ends), BONDS_TOGETHER).bit_length()
        )
        self._seeds, self._moves = LaneNoise.seeds(LANES, rng), 0
        chain_in = np.arange(LANES * BITS).reshape(LANES, BITS) // self._span
        self._spins = _aligned((volume, LANES))
        self._spins[:] = LaneNoise.seeds(LANES * volume, rng)[0].reshape(volume, LANES)
        self._spins &= _words(chain_in % 2 == 0)
        self._spins |= _words(chain_in % 4 == 1)

    def advance(self, n: int, spacing: int, kept: int) -> list[Tensor]:
        """For each instance, `n` samples that are `spacing` moves apart, as (rung, chain, sample, ...)."""
        record = np.empty((n if kept else 0, *self._spins.shape), "<u4")
        given = n, spacing, self._sweeps, self._moves, self._spins, self._seeds, record
        self._kernel(*given, *self._tables)
        self._moves += n * spacing
        if not kept:
            return []
        chains = np.arange(self._count * self._chains).reshape(-1, 1, self._chains)
        places = chains * self._span + np.arange(kept)[:, None]
        by_byte = np.ascontiguousarray(record.view(np.uint8).transpose(2, 0, 1))
        (low, high), found = self._space.values, []
        for own in places:
            bits = (by_byte[own // 8] >> (own % 8).astype(np.uint8)[..., None, None] & 1).view(np.int8)
            found.append(torch.from_numpy(bits * (high - low) + low).view(*own.shape, n, *self._space.shape))
        return found

    def tune(self) -> None:
        """There is no step to tune."""


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """torch aligns its arrays to cache lines, which NumPy does not."""
    return torch.zeros(shape, dtype=torch.int32, device="cpu").numpy().view(np.uint32)


def _words(bits: np.ndarray) -> np.ndarray:
    """Packs the last axis, from the lowest bit."""
    return (bits.astype(np.uint32) << np.arange(BITS, dtype=np.uint32)).sum(-1, dtype=np.uint32)


def _bond_tables(ends: np.ndarray, negative: np.ndarray) -> tuple[np.ndarray, ...]:
    """Site by site, the neighbours and the signs of the bonds; and each bond's two sites and row of signs."""
    order = np.argsort(ends.ravel(), stable=True)
    signs = _aligned((len(order) + 1, LANES))
    signs[:-1] = -negative[order // 2].astype(np.uint32)
    # Bonds from a site to itself, with the last row of signs, are never broken.
    bonds = np.tile([0, 0, len(order)], (len(ends) + -len(ends) % BONDS_TOGETHER, 1))
    bonds[: len(ends)] = np.column_stack([ends, np.argsort(order)[::2]])
    return ends[:, ::-1].ravel()[order].astype(np.int32), signs, bonds.astype(np.int32)


def _ladder_tables(costs: np.ndarray, span: int, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """From the cost of a broken bond on each rung.

    The first table has a word for each binary digit of the chance to flip a spin with so many broken bonds.
    The second has each bit's cost less that of the next, or NaN if the next is no rung of the same ladder.
    """
    rung = np.arange(BITS) % span
    by_bit, rises = costs[np.minimum(rung, len(costs) - 1)], degree - 2 * np.arange(degree // 2 + 1)
    chances = np.where(rises[:, None], np.exp(-np.outer(rises, by_bit)).clip(max=1 - 2.0**-53), FREE_MOVE)
    digits = np.floor(np.multiply.outer(2.0 ** np.arange(1, DIGITS + 1), chances)) % 2
    gaps = np.where(rung + 1 < len(costs), by_bit - np.roll(by_bit, -1), math.nan)
    return _words(digits), gaps.astype(np.float32)


def _walk(
    degree: int,
    zeros: tuple[int, ...],
    planes: int,
    n: Value,
    spacing: Value,
    sweeps: Value,
    earlier: Value,
    spins: Array,
    seeds: Array,
    record: Array,
    neighbours: Array,
    signs: Array,
    bonds: Array,
    digits: Array,
    gaps: Array,
) -> None:
    """Makes `n` times `spacing` moves, after some `earlier` ones. `record` has `n` rows, or none."""
    lanes, volume = Lanes(0, LANES), spins.shape[0]
    spins, signs = spins.view(volume, LANES), signs.view(signs.shape[0], LANES)
    digits = digits.view(DIGITS, degree // 2 + 1)
    with LaneNoise.of(seeds, lanes) as noise:
        for sample in loop(n):
            for turn in loop(spacing):
                for _ in loop(sweeps):
                    for site in loop(volume):
                        spin, rows = spins[site, lanes], [site * degree + k for k in range(degree)]
                        broken = [spin ^ spins[neighbours[row], lanes] ^ signs[row, lanes] for row in rows]
                        spins[site, lanes] = spin ^ _flips(broken, digits, zeros, noise)
                with when(gaps[0] == gaps[0]):
                    counts = _count_broken(spins, signs, bonds.view(bonds.shape[0], 3), planes)
                    _exchange(spins, counts, gaps, (earlier + sample * spacing + turn) & 1, noise)
            with when(sample < record.shape[0]):
                # Reversing all spins keeps the action, and crosses between ordered phases.
                reversal = noise.word()
                for site in loop(volume):
                    record[sample, site, lanes] = spins[site, lanes] ^ reversal


def _no_bits() -> Value:
    return constant(0, np.uint32, LANES)


def _flips(broken: list[Value], digits: Array, zeros: tuple[int, ...], noise: LaneNoise) -> Value:
    """The Metropolis test. A random number is compared with the chance, digit by digit, until they differ."""
    levels = len(broken) // 2 + 1
    at_least = [~_no_bits()] + [_no_bits()] * levels
    for bond in broken:
        at_least[1:] = [at_least[k + 1] | at_least[k] & bond for k in range(levels)]
    exactly = [at_least[k] ^ at_least[k + 1] for k in range(levels)]
    flips, undecided = Variable(at_least[-1]), Variable(~at_least[-1])

    def compare(place: Value | int) -> None:
        read = [k for k in range(levels) if not isinstance(place, int) or place >= zeros[k]]
        digit = reduce(or_, (exactly[k] & digits[place, k] for k in read), _no_bits())
        decided = undecided.value & noise.word()
        flips.value |= decided & digit
        undecided.value ^= decided

    # A random digit differs from the chance's half of the time, and the number is then less if that is 1.
    for place in range(DIGITS_ALWAYS_READ):
        compare(place)
    with when((undecided.value != 0).any()):
        next_place = Variable(DIGITS_ALWAYS_READ)
        with repeated() as again:
            compare(next_place.value)
            next_place.value += 1
            again.value = (undecided.value != 0).any() & (next_place.value < DIGITS)
    return flips.value


def _count_broken(spins: Array, signs: Array, bonds: Array, planes: int) -> list[Value]:
    """The binary digits of each replica's number of broken bonds, from the lowest, by carry-save adders."""
    lanes, counts = Lanes(0, LANES), [Variable(_no_bits()) for _ in range(planes)]
    for first in loop(0, bonds.shape[0], BONDS_TOGETHER):
        rows = (bonds[first + k] for k in range(BONDS_TOGETHER))
        carries = [spins[row[0], lanes] ^ spins[row[1], lanes] ^ signs[row[2], lanes] for row in rows]
        for count in counts:
            pairs = zip(carries[::2], carries[1::2] or [_no_bits()], strict=True)
            carries = []
            for one, other in pairs:
                carries.append(one & other | (one ^ other) & count.value)
                count.value ^= one ^ other
    return [count.value for count in counts]


def _exchange(spins: Array, counts: list[Value], gaps: Array, parity: Value, noise: LaneNoise) -> None:
    """Even and odd pairs of rungs take turns. An exchange swaps two neighbouring bits at every site."""
    lanes, swapped = Lanes(0, LANES), Variable(_no_bits())
    for bit in loop(parity, BITS - 1, 2):
        cold = bit.to(np.uint32)
        low, high = (
            reduce(or_, ((count >> place & 1) << k for k, count in enumerate(counts))).view(np.int32)
            for place in (cold, cold + 1)
        )
        accepted = gaps[bit] * (high - low).to(np.float32) < -noise.uniform(1).log().item()
        swapped.value |= accepted.to(np.uint32) << cold
    for site in loop(spins.shape[0]):
        spin = spins[site, lanes]
        differing = (spin ^ spin >> 1) & swapped.value
        spins[site, lanes] = spin ^ differing ^ differing << 1
