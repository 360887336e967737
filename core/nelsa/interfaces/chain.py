"""Markov chains."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

from nelsa.interfaces.lattice import Target
from nelsa.interfaces.resumable import Resumable, Snapshot
from nelsa.interfaces.sampler import Draw, Sampler
from nelsa.runtime import interrupts
from nelsa.statistics.autocorrelation import integrated_time

FIRST_STRETCH = 512
LONGEST_STRETCH = 2**20
TIMES_PER_STRETCH = 50
SITES_AT_ONCE = 2**20


class Walker(Resumable, ABC):
    """One chain, which knows where it is. If it has no snapshot, a resumed run thermalises a new one."""

    @abstractmethod
    def advance(self, n: int, target: Target, rng: torch.Generator) -> Tensor:
        """The next `n` configurations."""

    def tune(self, target: Target, rng: torch.Generator) -> None:
        """Adapt the updates. It is called during thermalisation only."""


class MarkovChain(Sampler):
    """A sampler of correlated draws, whose log density is minus the target's action."""

    #: Samples discarded at the start; with None, enough for 50 autocorrelation times of the action.
    thermalization: int | None = None
    #: Roughly what a sample costs, in draws of a network.
    cost: float = 10.0

    @abstractmethod
    def walker(self, start: Tensor) -> Walker:
        """A new chain at the configuration `start`. Several may run at once."""

    def check(self, target: Target) -> None:
        """Raise InputError for a target that these updates would not sample."""

    def batches(self, walker: Walker, n: int, target: Target, rng: torch.Generator) -> Iterator[Tensor]:
        """The walker's next `n` configurations, in batches so short that a signal is answered soon."""
        size = max(1, min(SITES_AT_ONCE // target.lattice.space.size, self.batch_limit() or n))
        for done in range(0, n, size):
            interrupts.check()
            yield walker.advance(min(size, n - done), target, rng)

    def _actions(self, walker: Walker, n: int, target: Target, rng: torch.Generator) -> Tensor:
        lattice = target.lattice
        found = [lattice.action(lattice.terms(x), target.at) for x in self.batches(walker, n, target, rng)]
        return torch.cat(found or [torch.empty(0)])

    def thermalized(
        self, target: Target, rng: torch.Generator, start: Tensor | None = None, most: int = 2**16
    ) -> Walker:
        """A chain from `start` or a random state, run in doubling stretches of up to `most` samples."""
        self.check(target)
        walker = self.walker(target.lattice.space.random(1, rng)[0] if start is None else start)
        if self.thermalization is not None:
            for stretch in (self.thermalization // 2, (self.thermalization + 1) // 2):
                self._actions(walker, stretch, target, rng)
                walker.tune(target, rng)
            return walker
        stretch = FIRST_STRETCH
        self._actions(walker, stretch // 4, target, rng)
        walker.tune(target, rng)
        while True:
            tau = integrated_time(self._actions(walker, stretch, target, rng).cpu().numpy())
            walker.tune(target, rng)
            if stretch >= min(TIMES_PER_STRETCH * tau, most, LONGEST_STRETCH):
                return walker
            stretch *= 2

    def sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        x = self.thermalized(target, rng).advance(n, target, rng)
        return Draw(x, -target.action(target.lattice.terms(x)))


class Source(Resumable):
    """A walker that is made when it is first needed, from a snapshot if there is one."""

    def __init__(self, chain: MarkovChain) -> None:
        self.chain = chain
        self._walker: Walker | None = None
        self._snapshot: Snapshot = {}

    def walker(
        self, target: Target, rng: torch.Generator, start: Tensor | None = None, most: int = 2**16
    ) -> Walker:
        if self._walker is None and self._snapshot:
            self._walker = self.chain.walker(target.lattice.space.random(1, torch.Generator(rng.device))[0])
            self._walker.restore(self._snapshot)
        self._walker = self._walker or self.chain.thermalized(target, rng, start, most)
        return self._walker

    def snapshot(self) -> Snapshot:
        return self._walker.snapshot() if self._walker else self._snapshot

    def restore(self, snapshot: Snapshot) -> None:
        self._walker, self._snapshot = None, snapshot
