"""Draws and measures in batches, so that memory does not grow with their number."""

import itertools
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa.errors import RunError
from nelsa.interfaces.chain import MarkovChain, Source
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.interfaces.resumable import Snapshot
from nelsa.interfaces.sampler import Sampler
from nelsa.interfaces.space import Discrete
from nelsa.resources import generator, stream_seed
from nelsa.team import Team
from nelsa.workers import Workers

MOST_WORKERS = 4

#: Arrays by their paths within a group of the run file.
Columns = dict[str, np.ndarray]


class Measured(NamedTuple):
    """The samples from `start` on."""

    start: int
    columns: Columns


def measure(
    target: Target, x: Tensor, log_density: Tensor | None = None, configurations: bool = False
) -> Columns:
    """Without `log_density`, the samples are those of a chain that aimed at `target`."""
    lattice, at = target.lattice, target.at
    terms = lattice.terms(x)
    log_q = -target.action(terms) if log_density is None else log_density
    columns = {"log_q": log_q, "log_w": Target(lattice, at).log_weight(terms, log_q)}
    columns |= {f"terms/{name}": value for name, value in terms.items()}
    columns |= {f"observables/{name}": value for name, value in lattice.measure(x, terms, at).items()}
    return arrays(columns) | ({"configurations": lattice.space.pack(x)} if configurations else {})


def arrays(columns: dict[str, Tensor]) -> Columns:
    return {name: value.double().cpu().numpy() for name, value in columns.items()}


def example_row(lattice: Lattice, configurations: bool) -> Columns:
    """Shows the names, shapes and types of what is stored."""
    return measure(Target.of(lattice), lattice.space.random(1, generator(0)), None, configurations)


def stored_bytes(lattice: Lattice, n: int, configurations: bool) -> int:
    """The space that `n` samples take in a run file."""
    return n * sum(column.nbytes for column in example_row(lattice, configurations).values())


def batch_size(lattice: Lattice, device: torch.device, sampler: Sampler | None = None) -> int:
    sites = lattice.space.size
    if device.type != "cpu":
        return min(2**18, max(2**26 // sites, 1))
    limit = (sampler and sampler.batch_limit()) or 2**14
    in_cache = 2**21 if isinstance(lattice.space, Discrete) else 2**20
    return min(limit, 2**14, max(in_cache // sites, min(128, 2**24 // sites), 1))


class Sampling:
    """Each batch has its own random stream, so the samples depend on no count of threads or processes.

    A Markov chain gives the first half of the samples from a random start, and the second from a uniform one.
    """

    def __init__(
        self,
        sampler: Sampler,
        target: Target,
        n: int,
        batch: int,
        seed: int,
        device: torch.device,
        configurations: bool,
        team: Team,
    ) -> None:
        self.sampler, self.target, self.n, self.batch, self.seed = sampler, target, n, batch, seed
        self.device, self.configurations, self.team = device, configurations, team
        self.halves = range(n // 2), range(n // 2, n)
        own = range(team.rank, 2, team.size) if isinstance(sampler, MarkovChain) else ()
        self._chains = {which: Source(sampler) for which in own}  # type: ignore[arg-type]
        #: How many samples each chain has given.
        self.walked = 0

    def unwalked(self) -> list[range]:
        """The rows that each Markov chain has yet to fill."""
        return [half[self.walked :] for half in self.halves]

    def walked_rows(self) -> int:
        return self.n - sum(map(len, self.unwalked()))

    def snapshot(self) -> Snapshot:
        """Of the chains, between two rounds. Every process of the team must call this."""
        shares = self.team.gather({str(which): chain.snapshot() for which, chain in self._chains.items()})
        return {
            "seed": self.seed,
            "walked": self.walked,
            "chains": {k: v for each in shares for k, v in each.items()},
        }

    def restore(self, snapshot: Snapshot) -> None:
        self.walked = snapshot["walked"]
        for which, chain in self._chains.items():
            chain.restore(snapshot["chains"][str(which)])

    def rounds(self, missing: Sequence[int]) -> Generator[list[Measured]]:
        """Batches from the whole team, which only its leader gets.

        Independent ones begin at the rows `missing`.
        """
        with Workers(self.device, MOST_WORKERS if self.sampler.concurrent else 1) as workers:
            if isinstance(self.sampler, MarkovChain):
                own = (self._walk(workers) for _ in range(self.walked, len(self.halves[1]), self.batch))
            else:
                batches = workers.map(self._independent, missing[self.team.rank :: self.team.size])
                own = (list(itertools.islice(batches, 1)) for _ in missing[:: self.team.size])
            for share in own:
                yield [batch for each in self.team.gather(share, to_all=False) for batch in each]

    def _rng(self, *purpose: object) -> torch.Generator:
        return generator(stream_seed(self.seed, *purpose), self.device)

    @torch.no_grad()
    def _independent(self, start: int) -> Measured:
        return self._measured(
            start, *self.sampler.sample(min(self.batch, self.n - start), self.target, self._rng(start))
        )

    def _walk(self, workers: Workers) -> list[Measured]:
        @torch.no_grad()
        def advance(which: int) -> Measured | None:
            rows = self.halves[which][self.walked : self.walked + self.batch]
            if not rows:
                return None
            walker = self._chains[which].walker(
                self.target, self._rng("start", which), which == 0, self.n // 4
            )
            return self._measured(rows.start, walker.advance(len(rows), self.target, self._rng(rows.start)))

        found = [each for each in workers.map(advance, self._chains) if each]
        self.walked += self.batch
        return found

    def _measured(self, start: int, x: Tensor, log_density: Tensor | None = None) -> Measured:
        columns = measure(self.target, x, log_density, self.configurations)
        if not np.isfinite(columns["log_w"]).all():
            raise RunError("The sampler drew a configuration whose action or density is not finite.")
        return Measured(start, columns)
