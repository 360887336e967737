"""Pilot populations choose the positions, their number and the population's size. Their samples are dropped.

Each pilot measures how much variance each segment of the path adds to the log weights. The next one spaces
its moves so that all segments add the same, which makes the total least (Syed et al., arXiv:2408.12057).
"""

import copy
import math
from typing import NamedTuple

import numpy as np
import torch

from nelsa import MarkovChain
from nelsa.toolkit import Snapshot
from nelsa_samplers.sequential.annealing import Annealing
from nelsa_samplers.sequential.paths import Path

SEGMENTS, FEWEST_MOVES, MOST_PILOTS = 32, 64, 12
# An update with steps to tune adapts them so often in each segment.
TUNINGS = 4
# The moves are lengthened until a family has at most so many members. A population has so many families.
AIMED_FAMILY_SIZE, AIMED_FAMILIES = 16, 8
# A population has at least so many variables, or Python's overhead would dominate, and at most so many.
FEWEST_VARIABLES, MOST_VARIABLES = 2**12, 2**26
# The CPU seconds that one pilot, and by default one population, may take on the reference machine.
PILOT_SECONDS, POPULATION_SECONDS = 8.0, 8.0
# The population is resampled, if it needs to be, whenever the log weights have gained this variance.
VARIANCE_BETWEEN_STOPS = 0.2
# Samples are kept at positions whose actions differ by so many standard deviations.
RUNG_SPACING, MOST_RUNGS = 1.5, 96


class Plan(NamedTuple):
    population: int
    #: The first position, and then that of each move.
    positions: np.ndarray
    #: The numbers of moves after which the population may be resampled, and at which samples are kept.
    stops: np.ndarray
    rungs: np.ndarray
    #: The state of the update in each segment, if it has steps to tune.
    tunings: list[Snapshot]
    #: The effective number of families that the pilots promise for each population.
    families: float

    @property
    def moves(self) -> int:
        return len(self.positions) - 1


class _Findings(NamedTuple):
    #: For each segment: the variance that it adds, and the standard deviation of the gap at its end.
    variances: np.ndarray
    spreads: np.ndarray
    tunings: list[Snapshot]
    family_size: float


class Planner:
    """Its work is counted and not timed, so a plan does not depend on the machine's speed."""

    def __init__(self, path: Path, chain: MarkovChain, rng: torch.Generator) -> None:
        self.path, self.chain, self.rng, self.space = path, chain, rng, path.target.lattice.space
        #: The position at the ends of the segments, each of which takes equally many moves.
        self.knots = path.first + (1 - path.first) * np.linspace(0, 1, SEGMENTS + 1) ** 1.5

    def plan(self, population: int | None, moves: int | None) -> Plan:
        size = 16 * int(np.clip(2**18 // self.space.size, 2, self.path.smallest_population // 8))
        longest = min(moves or math.inf, max(FEWEST_MOVES, PILOT_SECONDS / self._seconds(size)))
        tried = FEWEST_MOVES
        for done in range(MOST_PILOTS):
            found = self._pilot(size, tried)
            wanted = moves or tried * found.family_size / AIMED_FAMILY_SIZE
            if done > 1 and min(wanted, longest / 1.5) <= tried:
                break
            self._respace(found)
            tried = _whole_segments(np.clip(min(1.3 * wanted, longest), tried, 4 * tried))
        if moves is None:
            affordable = POPULATION_SECONDS / self._seconds(population or self.path.smallest_population)
            moves = _whole_segments(max(tried, min(wanted, affordable)))
        family_size = 1 + (found.family_size - 1) * tried / moves
        population = population or self._population(family_size, moves)
        tunings = found.tunings
        if tunings and population != size:
            tunings = self._pilot(population, min(tried, 16 * SEGMENTS)).tunings
        ends = np.linspace(0, moves, SEGMENTS + 1)
        stops = _evenly(np.append(0, found.variances.cumsum() * tried / moves) / VARIANCE_BETWEEN_STOPS, ends)
        lengths = np.append(0, (abs(np.diff(self.knots)) * found.spreads).cumsum()) / RUNG_SPACING
        rungs = _evenly(lengths * min(1, MOST_RUNGS / max(1, lengths[-1])), ends)
        stops = np.union1d(np.union1d(stops, rungs), ends.round().astype(int))
        return Plan(population, self._positions(moves), stops, rungs, tunings, population / family_size)

    def _seconds(self, size: int) -> float:
        return self.chain.seconds_of_a_move(self.space, size)

    def _population(self, family_size: float, moves: int) -> int:
        smallest = self.path.smallest_population
        affordable = smallest * POPULATION_SECONDS / (moves * self._seconds(smallest))
        wanted = max(smallest, min(AIMED_FAMILIES * family_size, affordable))
        size = self.space.size
        return 16 * math.ceil(np.clip(wanted, FEWEST_VARIABLES / size, MOST_VARIABLES / size) / 16)

    def _positions(self, moves: int) -> np.ndarray:
        return np.interp(np.linspace(0, SEGMENTS, moves + 1), np.arange(SEGMENTS + 1), self.knots)

    def _pilot(self, size: int, moves: int) -> _Findings:
        update = self.chain.update(size)
        annealing, tunable = Annealing(self.path, update, size, self.rng), update.adapt(0.0, size)
        variances, spreads, tunings, first_variance = [], [], [], float(annealing.log_w.var())
        for segment in np.split(self._positions(moves)[1:], SEGMENTS):
            annealing.resample()
            shares, change = annealing.shares(), np.zeros(size)
            for part in np.array_split(segment, min(len(segment), TUNINGS) if tunable else 1):
                change += annealing.advance(part)
                update.adapt(1.5, size)
            variances.append(_variance(change, shares))
            spreads.append(_variance(annealing.members.gaps, shares) ** 0.5)
            tunings += [copy.deepcopy(update.snapshot())] if tunable else []
        # Once few families are left, counting them understates the loss, and the variance tells more.
        family_size = max(size / annealing.families(), 1 + first_variance + sum(variances))
        return _Findings(np.array(variances), np.array(spreads), tunings, family_size)

    def _respace(self, found: _Findings) -> None:
        lengths = np.sqrt(found.variances)
        # No segment is given up entirely, since a small pilot may have missed its rare excitations.
        total = np.append(0, (lengths + 0.1 * lengths.mean() + 1e-12).cumsum())
        self.knots = np.interp(np.linspace(0, total[-1], SEGMENTS + 1), total, self.knots)


def _variance(values: np.ndarray, shares: np.ndarray) -> float:
    return float(shares @ np.square(values - shares @ values))


def _whole_segments(moves: float) -> int:
    return SEGMENTS * math.ceil(moves / SEGMENTS)


def _evenly(amounts: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """The moves at which an amount passes 0, 1, 2 and so on, given its running total after some `moves`."""
    count = int(np.clip(math.ceil(amounts[-1]), 1, moves[-1]))
    passes = np.interp(np.linspace(0, amounts[-1], count, endpoint=False), amounts, moves)
    # An amount that stays at 0 would pass it at the very end, where no sample is kept.
    return np.union1d(0, np.minimum(passes, moves[-1] - 1).astype(int))
