"""Runs the Markov chains of a few instances: as a pilot that tests their length, or to measure them.

The chains that are measured are new ones, whose length was fixed before they began. Stopping a chain when it
looks settled would favour those that stay in one valley, and so bias the overlaps.
"""

import math
import threading
from collections.abc import Generator, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.lattice import Lattice, Target
from nelsa.interfaces.local import Local
from nelsa.recipes.settings import build
from nelsa.runs.disorder import mixing
from nelsa.runs.disorder.plan import GROUPS, WINDOW, Plan
from nelsa.runs.disorder.tally import Quantities, Tally
from nelsa.runtime.streams import generator
from nelsa.sampling.chains import Chain
from nelsa.sampling.columns import Columns
from nelsa.sampling.lanes import LaneUpdate
from nelsa.sampling.multispin import MultispinChains, SignedBonds, instances_in_a_vector
from nelsa.sampling.starts import starting_states

# Work pauses about this often, so that it can be saved or stopped.
SECONDS_AT_ONCE = 0.05
SITES_AT_ONCE = 2**22
# A shorter chain would take far less time than the measurement of its samples.
SHORTEST_SECONDS = 3e-4
# Instances are kept from their pilots to their measurement, up to about so many bytes.
KEPT_BYTES, BYTES_OF_A_SITE, BYTES_OF_A_LATTICE = 2**27, 200, 2**14
# The analysis of a smaller lattice is mostly Python's work. Two threads that interleave it are slower than
# one, since each small array operation hands over Python's lock. So they take turns, while others run chains.
SMALLEST_SHARED_ANALYSIS = 2048

#: Work that yields whenever it may pause, and returns its outcome.
type Steps[Outcome] = Generator[None, None, Outcome]


class SamplerChains:
    """The chains of one instance under any sampler. If it works in lanes, they lie side by side."""

    def __init__(self, plan: Plan, lattice: Lattice, rng: torch.Generator) -> None:
        assert plan.recipe.sampler is not None
        sampler = build("sampler", plan.recipe.sampler, plan.inputs, lattice=lattice)[0]
        self._target, self._rng, self._in_lanes = Target.of(lattice), rng, sampler.in_lanes
        starts = starting_states(lattice, GROUPS, rng)
        self._chains = (
            [Chain(sampler, starts, GROUPS)] if sampler.in_lanes else [Chain(sampler, x) for x in starts]
        )
        self.seconds_of_a_move = sampler.seconds_of_a_move(lattice.space, GROUPS * len(sampler.ladder))

    def advance(self, n: int, spacing: int, kept: int) -> list[Tensor]:
        shape, rungs = self._target.lattice.space.shape, max(1, kept)
        if self._in_lanes:
            x = (
                self._chains[0]
                .advance(n, self._target, self._rng, spacing, rungs)
                .view(GROUPS, n, rungs, *shape)
            )
        else:
            x = torch.stack([self._thinned(chain, n * spacing, spacing, rungs) for chain in self._chains])
        return [x.movedim(2, 0).contiguous()] if kept else []

    def _thinned(self, chain: Chain, moves: int, spacing: int, rungs: int) -> Tensor:
        """Such a chain records every move."""
        space, parts = self._target.lattice.space, []
        most = max(1, SITES_AT_ONCE // (rungs * space.size))
        for done in range(0, moves, most):
            x = chain.advance(min(most, moves - done), self._target, self._rng, 1, rungs)
            parts.append(x.reshape(-1, rungs, *space.shape)[(-1 - done) % spacing :: spacing].clone())
        return torch.cat(parts)

    def tune(self) -> None:
        for chain in self._chains:
            chain.tune(self._target, self._rng)


type Chains = SamplerChains | MultispinChains


class ChainWork:
    """A chain of so many *sweeps* is thermalised for that many moves, and then measured for as many again."""

    def __init__(self, quantities: Quantities) -> None:
        self.quantities, self.plan = quantities, quantities.plan
        chain, lattice = self.plan.chain, self.plan.lattice
        assert chain is not None
        self.chain, update = chain, chain.update(1)
        program = update.program(Target.of(lattice)) if isinstance(update, LaneUpdate) else None
        self._sweeps = program.rule.single_flip_sweeps(program.tables) if program else 0
        fitting = instances_in_a_vector(GROUPS, len(chain.ladder))
        self._bonds = SignedBonds.of(lattice) if self._sweeps and fitting else None
        #: How many instances are best run together.
        self.together = fitting if self._bonds else 1
        bonds = len(lattice.geometry.bonds) if isinstance(lattice, Local) else 0
        self._turn = threading.Lock() if lattice.space.size < SMALLEST_SHARED_ANALYSIS else nullcontext()
        self._kept: dict[int, Lattice] = {}
        self._most_kept = KEPT_BYTES // (
            BYTES_OF_A_LATTICE + BYTES_OF_A_SITE * max(lattice.space.size, bonds // 3)
        )

    def _instances(self, seeds: np.ndarray, keep: bool) -> list[Lattice]:
        kept = {seed: self._kept.pop(seed, None) for seed in seeds.tolist()}
        found = {seed: self.plan.instance(seed) if each is None else each for seed, each in kept.items()}
        if keep and len(self._kept) < self._most_kept:
            self._kept.update(found)
        return list(found.values())

    @property
    def bytes_needed(self) -> int:
        """Roughly, for the samples that one task holds."""
        space = self.plan.lattice.space
        samples = self.together * GROUPS * (3 * WINDOW + 2 * len(self.chain.ladder))
        return samples * space.size * (2 if space.countable else 12)

    def shortest(self) -> int:
        """The sweeps that are tried first."""
        ((_, chains),) = self._begin([self.plan.lattice], generator(0))
        worthwhile = 2 ** math.ceil(math.log2(SHORTEST_SECONDS * self.together / chains.seconds_of_a_move))
        disorder, least = self.plan.disorder, max(2 * WINDOW, self.chain.thermalization or 0)
        usual = disorder.least_sweeps or min(worthwhile, (disorder.most_sweeps or 0) // 4)
        return 2 * WINDOW * math.ceil(max(usual, least) / (2 * WINDOW))

    def _begin(
        self, lattices: Sequence[Lattice], rng: torch.Generator
    ) -> list[tuple[Sequence[Lattice], Chains]]:
        bonds = [SignedBonds.of(each) for each in lattices] if self._bonds else []
        if self._bonds and all(map(self._bonds.resembles, bonds)):
            given = self.chain.ladder, GROUPS, self._sweeps, rng
            return [(lattices, MultispinChains(lattices[0], bonds, *given))]  # type: ignore[arg-type]
        return [([each], SamplerChains(self.plan, each, rng)) for each in lattices]

    def pilot(self, seeds: np.ndarray, sweeps: int, rng: torch.Generator) -> Steps[list[bool]]:
        """Whether so many sweeps are enough for each instance: whether its chains mix in half as many."""
        found: list[bool] = []
        with self._turn:
            begun = self._begin(self._instances(seeds, keep=True), rng)
        for lattices, chains in begun:
            yield from _thermalize(chains, sweeps // 2)
            samples = yield from _collect(chains, WINDOW, sweeps // (2 * WINDOW), 1)
            with self._turn:
                found += map(self._has_mixed, lattices, samples, strict=True)
        return found

    def _has_mixed(self, lattice: Lattice, x: Tensor) -> bool:
        if not mixing.is_within(mixing.overlap_memories(lattice, x[0]), mixing.OVERLAP_LIMITS):
            return False
        return mixing.is_within(mixing.memories(self.quantities.series(lattice, x[0])), mixing.LIMITS)

    def measure(self, seeds: np.ndarray, sweeps: int, rng: torch.Generator) -> Steps[list[Columns]]:
        """The row of each instance."""
        n, rungs, rows = (self.plan.recipe.sample.n or 0) // GROUPS, len(self.plan.ladder), []
        with self._turn:
            begun = self._begin(self._instances(seeds, keep=False), rng)
        for lattices, chains in begun:
            yield from _thermalize(chains, sweeps // 2)
            earlier = yield from _collect(chains, WINDOW, sweeps // (2 * WINDOW), 1)
            tallies = [Tally(self.quantities, lattice) for lattice in lattices]
            most, first = max(1, SITES_AT_ONCE // (GROUPS * rungs * lattices[0].space.size)), []
            for done in range(0, n, most):
                samples = yield from _collect(chains, min(most, n - done), sweeps // WINDOW, rungs)
                first += [[x[0, :, :WINDOW].clone() for x in samples]] if done < WINDOW else []
                with self._turn:
                    for tally, x in zip(tallies, samples, strict=True):
                        tally.add(x)
                yield
            with self._turn:
                for tally, before, *parts in zip(tallies, earlier, *first, strict=True):
                    rows.append(tally.row() | self.evidence(tally, before, torch.cat(parts, 1)))
        return rows

    def blank_evidence(self, x: Tensor) -> Columns:
        """Shows the shapes of the `evidence`, from any samples."""
        means = self.quantities.plain_means(self.plan.lattice, x)
        return {"memory": np.zeros(len(self.quantities.scalars) + 2)} | {
            f"earlier/{k}": means[k] for k in means
        }

    def evidence(self, tally: Tally, earlier: Tensor, x: Tensor) -> Columns:
        """What the tests of the ensemble need, from the bin before the last and from the last."""
        of_numbers, of_overlap = mixing.memories(tally.series()), mixing.overlap_memories(tally.lattice, x)
        found = {"memory": np.append(of_numbers[-1], of_overlap[-1])}
        means = self.quantities.plain_means(tally.lattice, earlier[0])
        return found | {f"earlier/{name}": mean for name, mean in means.items()}


def _thermalize(chains: Chains, moves: int) -> Steps[None]:
    """It takes samples and discards them, since some moves are made only before a sample."""
    chains.tune()
    yield from _collect(chains, WINDOW, moves // WINDOW, 0)
    chains.tune()


def _collect(chains: Chains, n: int, spacing: int, kept: int) -> Steps[list[Tensor]]:
    """For each instance, `n` samples of the first `kept` rungs, as (rung, chain, sample, ...)."""
    most = 2 ** max(0, math.floor(math.log2(SECONDS_AT_ONCE / chains.seconds_of_a_move)))
    last, together, parts = min(spacing, most), max(1, most // spacing), []
    for done in range(0, n, together):
        for moved in range(last, spacing, most):
            chains.advance(1, min(most, spacing - moved), 0)
            yield
        parts.append(chains.advance(min(together, n - done), last, kept))
        yield
    return parts[0] if len(parts) == 1 else [torch.cat(each, 2) for each in zip(*parts, strict=True)]
