"""Markov chains, with or without parallel tempering: their sampler, and the driver of one chain."""

from abc import abstractmethod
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
from nelsa.sampling.kernels import KernelUpdate, TorchAsKernel
from nelsa.spaces.space import Space
from nelsa.statistics.autocorrelation import integrated_time

FIRST_STRETCH, LONGEST_STRETCH = 512, 2**20
TIMES_PER_STRETCH = 50
TUNING_ROUNDS, SAMPLES_PER_ROUND = 24, 8
# A batch is limited in memory, and to about a second's work, so that a signal is answered soon.
SITES_AT_ONCE, WORK_AT_ONCE = 2**20, 2**25


class MarkovChain(Sampler):
    """A sampler that repeats an `Update`. The log density of its samples is minus the target's action."""

    correlated, normalised = True, False
    #: Samples discarded at the start; with None, enough for 50 autocorrelation times of the action.
    thermalization: int | None = None
    #: The factors on the action of replicas that exchange their states. The first replica is recorded.
    ladder: Sequence[float] = (1.0,)
    #: Roughly what moving one replica costs, in draws of a network, and what each call adds to that.
    cost: float = 10.0
    overhead: float = 0.0

    @abstractmethod
    def update(self, replicas: int) -> Update:
        """A new update for a batch of so many replicas. Several may run at once."""

    @property
    def sample_cost(self) -> float:
        return len(self.ladder) * self.cost + self.overhead

    def samples_at_once(self, space: Space) -> int:
        return max(1, int(WORK_AT_ONCE / (self.sample_cost * space.work)))

    def sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        x = Chain(self).thermalized(target, rng).advance(n, target, rng)
        return Draw(x, -target.action(target.lattice.terms(x)))


class Chain(Resumable):
    """One Markov chain of `sampler`, from the configuration `start` or else from `thermalized`."""

    def __init__(self, sampler: MarkovChain, start: Tensor | None = None) -> None:
        self.sampler, self.update = sampler, sampler.update(len(sampler.ladder))
        #: The configuration of each replica.
        self.x = None if start is None else self._replicas(start)

    def _replicas(self, start: Tensor) -> Tensor:
        start = start.double() if start.is_floating_point() else start
        return torch.stack([start] * len(self.sampler.ladder))

    @torch.no_grad()
    def _run(self, n: int, target: Target, rng: torch.Generator) -> tuple[KernelUpdate, np.ndarray]:
        assert self.x is not None
        targets = Targets([replace(target, scale=target.scale * factor) for factor in self.sampler.ladder])
        update = self.update
        update = update if isinstance(update, KernelUpdate) else TorchAsKernel(target.lattice, update)
        self.x, record = update.run(self.x.to(rng.device), targets, targets.families[0], rng, n)
        return update, record

    def advance(self, n: int, target: Target, rng: torch.Generator) -> Tensor:
        """The next `n` configurations."""
        update, record = self._run(n, target, rng)
        x = target.lattice.space.canonical(update.samples(record, rng))
        return x.float() if x.is_floating_point() else x

    def batches(self, n: int, target: Target, rng: torch.Generator) -> Iterator[Tensor]:
        """The next `n` configurations, a batch at a time."""
        space = target.lattice.space
        size = min(self.sampler.samples_at_once(space), max(1, SITES_AT_ONCE // space.size))
        for done in range(0, n, size):
            interrupts.check()
            yield self.advance(min(size, n - done), target, rng)

    def actions(self, n: int, target: Target, rng: torch.Generator) -> np.ndarray:
        """The model's action in the next `n` configurations."""
        lattice = target.lattice
        found = [lattice.action(lattice.terms(x), target.at) for x in self.batches(n, target, rng)]
        return torch.cat(found or [torch.empty(0)]).cpu().numpy()

    def tune(self, target: Target, rng: torch.Generator) -> None:
        """For thermalisation only: an update that keeps adapting does not keep the distribution."""
        # The first call, with no gain, only discards the earlier moves.
        for gain in (0.0, *(2 / (1 + done / 4) for done in range(TUNING_ROUNDS))):
            if gain:
                self._run(SAMPLES_PER_ROUND, target, rng)
            if not self.update.adapt(gain, 1):
                return

    def thermalized(
        self, target: Target, rng: torch.Generator, start: Tensor | None = None, most: int = 2**16
    ) -> Self:
        """Unless it has begun, runs from `start` or a random state, in doubling stretches of up to `most`."""
        if self.x is not None:
            return self
        self.sampler.check(target)
        self.x = self._replicas(target.lattice.space.random(1, rng)[0] if start is None else start)
        if (fixed := self.sampler.thermalization) is not None:
            for stretch in (fixed // 2, (fixed + 1) // 2):
                self.actions(stretch, target, rng)
                self.tune(target, rng)
            return self
        stretch = FIRST_STRETCH
        self.actions(stretch // 4, target, rng)
        self.tune(target, rng)
        while True:
            tau = integrated_time(self.actions(stretch, target, rng))
            self.tune(target, rng)
            if stretch >= min(TIMES_PER_STRETCH * tau, most, LONGEST_STRETCH):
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
