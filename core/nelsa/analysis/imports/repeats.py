"""Finds samples that are copies of others, in one run or in two.

Discrete configurations also recur by chance, and often if the lattice is small or cold. Two tests tell copies
from chance. One compares how often a configuration occurs with how often its neighbours do. The other looks
for the same long sequence.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from nelsa.analysis.ensembles import NUMBERS_PER_READ
from nelsa.analysis.imports.moves import SiteMoves
from nelsa.analysis.imports.samples import Samples, Take, in_batches, spread_out
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.runtime.streams import generator
from nelsa.spaces.discrete import Discrete

MOST_QUERIES, FEWEST_QUERIES, MOST_NEIGHBOURS = 2048, 128, 32
LARGEST_EXCESS_IN_ERRORS = 5.5
# Fewer copies of each sample than this make errors too small by under a tenth.
FEWEST_COPIES = 0.2
# Continuous variables are rounded, so that copies saved in another precision hash alike. Few are hashed,
# since each may round the other way. With fewer than three, rounded values would coincide by chance.
ROUNDING, MOST_HASHED, FEWEST_HASHED = 2.0**-12, 64, 3
# A sequence has 2^7 changes of a series, which hold over 64 bits of chance.
DOUBLINGS = 7
FEWEST_SEQUENCES = 16
ROWS_AT_ONCE = 2**20


@cache
def _multipliers(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)


def hashes_of(lattice: Lattice, x: Tensor) -> np.ndarray:
    """The hash is linear in the variables, modulo 2^64, so that a neighbour's hash costs one addition."""
    if isinstance(lattice.space, Discrete):
        digits = lattice.space.states(x).flatten(1)
    else:
        chosen = x.flatten(1)[:, :: -(-lattice.space.size // MOST_HASHED)].float()
        digits = (chosen / (ROUNDING * lattice.spread)).round()
    return digits.long().numpy().view(np.uint64) @ _multipliers(digits.shape[1])


def query_count(lattice: Lattice) -> int:
    return min(MOST_QUERIES, max(FEWEST_QUERIES, NUMBERS_PER_READ // lattice.space.size))


class Queries(NamedTuple):
    """The samples whose recurrences are counted. Those of high action are least likely to recur by chance."""

    rows: np.ndarray
    take: Take
    #: Scaled to the mean 1 over the run.
    weights: np.ndarray
    #: The subsets that are tested, as indices in `rows`: first typical ones, and then rare ones.
    tiers: list[np.ndarray]


def query_rows(n: int, rarest: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The `rows` and `tiers` of `Queries`, given the rows of the highest actions in falling order."""
    tiers = [spread_out(n, len(rarest)), rarest, rarest[: len(rarest) // 8 + 1]]
    rows = np.unique(np.concatenate(tiers))
    return rows, [np.searchsorted(rows, each) for each in tiers]


class Recurrences:
    """Counts how often the queries occur among samples of `target`, and how often they would by chance.

    By detailed balance, p(x) sigmoid(-dS) = p(y) sigmoid(dS) for a neighbour y whose action is higher by dS.
    So the counts of the neighbours predict that of x, with no need for Z.
    """

    def __init__(self, queries: Queries, target: Target) -> None:
        self.queries, self._lattice = queries, target.lattice
        batches = in_batches(queries.take, queries.rows, target)
        own = np.concatenate([hashes_of(target.lattice, x) for _, x in batches])[:, None]
        keys, self._shares = own, np.zeros((len(own), 0))
        if isinstance(target.lattice.space, Discrete):
            steps, costs = self._neighbours(target)
            keys = np.hstack([own, own + steps])
            self._shares = expit(costs) / expit(-costs).sum(1, keepdims=True).clip(min=1e-200)
        self._keys, places = np.unique(keys, return_inverse=True)
        self._places, self._counts = places.reshape(keys.shape), np.zeros(keys.shape)

    def _neighbours(self, target: Target) -> tuple[np.ndarray, np.ndarray]:
        """The changes of the hash and of the action, in each query's cheapest moves."""
        site_moves, rng, steps, costs = SiteMoves(target.lattice, [target.at]), generator(0), [], []
        multipliers = _multipliers(target.lattice.space.size)
        for _, x in in_batches(self.queries.take, self.queries.rows, target):
            sites, states, _, _, changes = site_moves(x, rng)
            every_cost = changes[0].flatten(0, 1)
            cost, move = every_cost.topk(min(MOST_NEIGHBOURS, len(every_cost)), 0, largest=False)
            rise = (states[1:] - states[0]).flatten(0, 1).gather(0, move).long().numpy().view(np.uint64)
            steps.append((rise * multipliers[sites[move % len(sites)].numpy()]).T)
            costs.append(cost.double().numpy().T)
        return np.concatenate(steps), np.concatenate(costs)

    def add(self, hashes: np.ndarray, weights: np.ndarray, start: int = 0, apart: int | None = None) -> None:
        """Counts consecutive samples. With `apart`, those within so many rows of a query do not count."""
        places = np.searchsorted(self._keys, hashes).clip(max=len(self._keys) - 1)
        rows = np.flatnonzero(self._keys[places] == hashes)
        self._counts += np.bincount(places[rows], weights[rows], len(self._keys))[self._places]
        if apart is not None:
            rows = rows[np.argsort(places[rows], kind="stable")]
            ranks, totals = places[rows] * len(hashes) + rows, np.append(0, weights[rows].cumsum())
            for sign, offset in ((1, -apart), (-1, apart + 1)):
                edge = (self.queries.rows[:, None] - start + offset).clip(0, len(hashes))
                self._counts += sign * totals[np.searchsorted(ranks, self._places * len(hashes) + edge)]

    def copies(self) -> float:
        """How many copies a query has beyond chance, on average; 0 unless that is significant."""
        if not self._shares.size and self._lattice.space.size < FEWEST_HASHED:
            return 0.0
        # Sums of weights are too coarse to count queries that are far lighter than the rest.
        units = self.queries.weights.clip(min=1e-6)
        seen, expected = self._counts[:, 0] / units, (self._shares * self._counts[:, 1:]).sum(1) / units
        for tier in self.queries.tiers:
            by_state = np.bincount(self._places[tier, 0], (seen - expected)[tier].clip(-1e100, 1e100))
            significant = by_state.sum() > LARGEST_EXCESS_IN_ERRORS * np.sqrt(by_state @ by_state + 1)
            # A coupling that is slightly wrong would leave a significant excess too, but a small one.
            if significant and seen[tier].sum() > 1.5 * expected[tier].sum():
                return float(by_state.sum() / len(tier))
        return 0.0


def sequences(parts: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """A hash of each stretch of a series, from when it changed and whether it rose, which rounding keeps."""
    last, waited, pending = np.zeros(0), 0, np.zeros(0, np.uint64)
    for part in parts:
        values = np.concatenate([last, part])
        steps = np.diff(values)
        changed = np.flatnonzero(abs(steps) > 1e-9 * (1 + abs(values[1:])))
        waits = np.diff(changed, prepend=-1 - waited)
        waited = len(steps) - 1 - changed[-1] if len(changed) else waited + len(steps)
        hashes = np.concatenate([pending, (2 * waits + (steps[changed] > 0)).astype(np.uint64)])
        last, pending = values[-1:], hashes[1 - 2**DOUBLINGS :]
        for level, multiplier in enumerate(_multipliers(DOUBLINGS)):
            mixed = hashes * multiplier
            hashes = (mixed ^ (mixed >> 29))[: -(2**level)] + hashes[2**level :]
        yield hashes


def copies_in_sequence(samples: Samples) -> float:
    """Like `copies_within`, for whole stretches alone."""
    parts = np.array_split(samples.series["action"], 1 + samples.n // ROWS_AT_ONCE)
    _, counts = np.unique(np.concatenate([*sequences(parts)]), return_counts=True)
    copies = counts @ (counts - 1) / counts.sum() if (counts > 1).sum() >= FEWEST_SEQUENCES else 0
    return float(copies) if copies > FEWEST_COPIES else 0.0


@torch.no_grad()
def copies_within(samples: Samples) -> float:
    """How many copies each sample has elsewhere among them, on average; 0 if too few to matter."""
    if copies := copies_in_sequence(samples):
        return copies
    if samples.in_populations:
        # Annealing copies members, and errors from the scatter of populations allow for that.
        return 0.0
    count = min(samples.n, query_count(samples.target.lattice))
    action = samples.series["action"]
    highest = np.argpartition(-action, count - 1)[:count]
    rows, tiers = query_rows(samples.n, highest[np.argsort(-action[highest])])
    found = Recurrences(Queries(rows, samples.take, samples.weights[rows], tiers), samples.target)
    # A chain stays where it is, and comes back to where it just was. Its errors allow for that.
    apart = 0 if samples.log_q is not None else round(20 * samples.tau)
    for start in range(0, samples.n, ROWS_AT_ONCE):
        part = slice(start, start + ROWS_AT_ONCE)
        found.add(samples.hashes[part], samples.weights[part], start, apart)
    return copies if (copies := found.copies()) > FEWEST_COPIES else 0.0
