"""Markov chains, with or without parallel tempering: their sampler, and their driver."""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.lattice import Lattice, Target
from nelsa.interfaces.resumable import Resumable, Snapshot
from nelsa.interfaces.sampler import Draw, Sampler
from nelsa.interfaces.update import Targets, Update
from nelsa.recipes.recipe import Choice
from nelsa.recipes.settings import build, class_of, fitting
from nelsa.runtime import interrupts
from nelsa.runtime.errors import InputError
from nelsa.sampling.kernels import KernelUpdate, Stretch, TorchAsKernel, actions_of
from nelsa.sampling.lanes import LaneUpdate
from nelsa.spaces.space import Space
from nelsa.statistics.autocorrelation import integrated_time

FIRST_STRETCH, LONGEST_STRETCH = 512, 2**20
TIMES_PER_STRETCH, MOST_MEASURED = 50, 512
TUNING_ROUNDS, SAMPLES_PER_ROUND = 24, 8
# A batch is limited in memory, and to about a second's work, so that a signal is answered soon.
SITES_AT_ONCE, WORK_AT_ONCE = 2**20, 2**25
# Replicas that fill the lanes cost at least so many times less than a lone one.
LANE_GAIN = 8
# A network draws one spin in about this much CPU time.
SECONDS_OF_A_DRAWN_SPIN = 5e-9


class MarkovChain(Sampler):
    """A sampler that repeats an `Update`. The log density of its samples is minus the target's action."""

    correlated, normalised = True, False
    #: Samples discarded at the start; with None, enough for 50 autocorrelation times of the action.
    thermalization: int | None = None
    #: The factors on the action of replicas that exchange their states. The first replica is recorded.
    ladder: Sequence[float] = (1.0,)
    #: Whether a draw keeps the samples of the other replicas too.
    keep_all = False
    #: Whether its update is a `LaneUpdate`, which moves several chains in the time of one.
    in_lanes = False
    #: In lanes, a move is cheaper than a measurement. A draw may then take so many between its samples.
    longest_spacing = 1
    #: A costly measurement may ask for at least so many.
    shortest_spacing = 1
    #: Whether one replica fills the lanes by itself, so that further chains are not free.
    fills_lanes = False
    #: Roughly what moving one replica costs, in draws of a network, and what each call adds to that.
    cost: float = 10.0
    overhead: float = 0.0

    @abstractmethod
    def update(self, replicas: int) -> Update:
        """A new update for a batch of so many replicas. Several may run at once."""

    @property
    def sample_cost(self) -> float:
        return len(self.ladder) * self.cost + self.overhead

    def seconds_of_a_move(self, space: Space, replicas: int) -> float:
        """Roughly the CPU time that it takes to move a large batch once."""
        cost = replicas * self.cost / (LANE_GAIN if self.in_lanes else 1) + self.overhead
        return SECONDS_OF_A_DRAWN_SPIN * space.work * cost

    def samples_at_once(self, space: Space, chains: int = 1, spacing: int = 1) -> int:
        """Of each of so many chains side by side, with `spacing` moves between samples."""
        replicas = chains * len(self.ladder)
        cost = chains * self.sample_cost / (min(replicas, LANE_GAIN) if self.in_lanes else 1)
        return max(1, int(WORK_AT_ONCE / (cost * spacing * space.work)))

    def sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        x = Chain(self).thermalized(target, rng).advance(n, target, rng)
        return Draw(x, -target.action(target.lattice.terms(x)))


class Chain(Resumable):
    """A Markov chain of `sampler`, from the configuration `start` or else from `thermalized`.

    If the sampler works in lanes, it can be `count` independent chains side by side. `start` then has a
    configuration for each, and their samples come one chain after the other.
    """

    def __init__(self, sampler: MarkovChain, start: Tensor | None = None, count: int = 1) -> None:
        self.sampler, self.count, self.update = sampler, count, sampler.update(count * len(sampler.ladder))
        #: The configuration of each replica.
        self.x: Tensor | None = None
        if start is not None:
            self._begin(start)

    def _begin(self, start: Tensor) -> None:
        starts = start[None] if self.count == 1 else start
        starts = starts.double() if starts.is_floating_point() else starts
        self.x = starts.repeat_interleave(len(self.sampler.ladder), 0)

    @torch.no_grad()
    def advance(
        self, n: int, target: Target, rng: torch.Generator, spacing: int = 1, kept: int = 1
    ) -> Tensor:
        """The next `n` configurations of each chain, `spacing` moves apart, on the first `kept` rungs."""
        assert self.x is not None
        ladder = [replace(target, scale=target.scale * factor) for factor in self.sampler.ladder]
        update, stretch = self.update, Stretch(n, self.count, kept, spacing)
        if not isinstance(update, KernelUpdate | LaneUpdate):
            update = TorchAsKernel(target.lattice, update)
        self.x, x = update.walk(self.x.to(rng.device), Targets(ladder * self.count), stretch, rng)
        x = target.lattice.space.canonical(x)
        return x.float() if x.is_floating_point() else x

    def batches(self, n: int, target: Target, rng: torch.Generator, spacing: int = 1) -> Iterator[Tensor]:
        """The next `n` configurations of each chain, a batch at a time."""
        space = target.lattice.space
        size = min(
            self.sampler.samples_at_once(space, self.count, spacing), max(1, SITES_AT_ONCE // space.size)
        )
        for done in range(0, n, size):
            interrupts.check()
            yield self.advance(min(size, n - done), target, rng, spacing)

    def actions(self, n: int, target: Target, rng: torch.Generator, spacing: int = 1) -> np.ndarray:
        """The model's action in the next `n` configurations, as (sample, chain) if there are several."""
        parts = [
            actions_of(each, target)
            for x in self.batches(n, target, rng, spacing)
            for each in x.chunk(self.count)
        ]
        found = np.stack([np.concatenate([[], *parts[k :: self.count]]) for k in range(self.count)], 1)
        return found[:, 0] if self.count == 1 else found

    def _discard(self, moves: int, target: Target, rng: torch.Generator) -> None:
        if not self.sampler.in_lanes:
            deque(self.batches(moves, target, rng), 0)
            return
        size = self.sampler.samples_at_once(target.lattice.space, self.count)
        for done in range(0, moves, size):
            interrupts.check()
            self.advance(1, target, rng, spacing=min(size, moves - done))

    def tune(self, target: Target, rng: torch.Generator) -> None:
        """For thermalisation only: an update that keeps adapting does not keep the distribution."""
        # The first call, with no gain, only discards the earlier moves.
        for gain in (0.0, *(2 / (1 + done / 4) for done in range(TUNING_ROUNDS))):
            if gain:
                self._discard(SAMPLES_PER_ROUND, target, rng)
            if not self.update.adapt(gain, 1):
                return

    def thermalized(
        self,
        target: Target,
        rng: torch.Generator,
        start: Tensor | None = None,
        most: int = 2**16,
        spacing: int = 1,
    ) -> Self:
        """Unless it has begun, runs from `start` or a random state, in doubling stretches of up to `most`.

        That and the sampler's `thermalization` count samples that are `spacing` moves apart.
        """
        if self.x is not None:
            return self
        self.sampler.check(target)
        self._begin(target.lattice.space.random(self.count, rng).squeeze(0) if start is None else start)
        if (fixed := self.sampler.thermalization) is not None:
            for stretch in (fixed // 2, (fixed + 1) // 2):
                self._discard(stretch * spacing, target, rng)
                self.tune(target, rng)
            return self
        stretch = FIRST_STRETCH
        self._discard(stretch // 4, target, rng)
        self.tune(target, rng)
        while True:
            # Measuring every move would take most of the time, and a long stretch's tau needs no more.
            skip = max(1, stretch // MOST_MEASURED) if self.sampler.in_lanes else 1
            tau = skip * integrated_time(self.actions(stretch // skip, target, rng, skip)).mean()
            self.tune(target, rng)
            if stretch >= min(TIMES_PER_STRETCH * tau, most * spacing, LONGEST_STRETCH):
                return self
            stretch *= 2

    def snapshot(self) -> Snapshot:
        return {} if self.x is None else {"x": self.x, "update": self.update.snapshot()}

    def restore(self, snapshot: Snapshot) -> None:
        """A snapshot without configurations leaves the chain to be thermalised afresh."""
        self.x = snapshot.get("x")
        if self.x is not None:
            self.update.restore(snapshot["update"])


def fitting_chains(lattice: Lattice) -> list[MarkovChain]:
    """All installed chains that take this lattice, from the cheapest."""
    found = []
    for component in fitting("sampler", {"lattice": lattice}):
        with suppress(InputError):
            if issubclass(class_of(component), MarkovChain):
                found.append(build("sampler", Choice(name=component.name), lattice=lattice)[0])
    return sorted(found, key=lambda chain: chain.sample_cost)
