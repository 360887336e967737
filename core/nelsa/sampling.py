"""Draws and measures in batches, so that memory does not grow with their number."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa.errors import RunError
from nelsa.interfaces.chain import MarkovChain
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.interfaces.sampler import Density, Draw, Sampler
from nelsa.resources import generator, stream_seed
from nelsa.workers import Workers

MOST_WORKERS = 4
FEWEST_PROBED, MOST_PROBED = 256, 2048

Columns = dict[str, np.ndarray]


class Measured(NamedTuple):
    """The samples from `start` on, keyed by paths within the run file's groups "samples" and "probes"."""

    start: int
    samples: Columns
    probes: Columns


def stored_bytes(lattice: Lattice, n: int, configurations: bool) -> int:
    """The space that `n` samples take in a run file."""
    x = lattice.space.random(1, generator(0))
    terms = lattice.terms(x)
    columns = [*terms.values(), *lattice.measure(x, terms, lattice.couplings).values()]
    numbers = 2 + sum(column.numel() for column in columns)
    return n * (8 * numbers + configurations * lattice.space.pack(x).nbytes)


@dataclass
class Sampling:
    """Each batch or chain has its own random stream, so the samples do not depend on the thread count."""

    sampler: Sampler
    target: Target
    n: int
    seed: int
    device: torch.device
    configurations: bool

    @property
    def batch_size(self) -> int:
        sites = self.target.lattice.space.size
        if self.device.type == "cpu":
            return min(2**14, max(2**20 // sites, min(128, 2**24 // sites), 1))
        return min(2**18, max(2**26 // sites, 1))

    def batches(self) -> Generator[Measured, None, None]:
        with Workers(self.device, MOST_WORKERS if self.sampler.concurrent else 1) as workers:
            if isinstance(self.sampler, MarkovChain):
                yield from self._two_chains(self.sampler, workers)
            else:
                yield from workers.map(self._independent, range(0, self.n, self.batch_size))

    def _rng(self, start: int) -> torch.Generator:
        return generator(stream_seed(self.seed, start), self.device)

    @torch.no_grad()
    def _independent(self, start: int) -> Measured:
        draw = self.sampler.sample(min(self.batch_size, self.n - start), self.target, self._rng(start))
        return Measured(start, self._measure(*draw), self._probe(draw) if start == 0 else {})

    def _two_chains(self, chain: MarkovChain, workers: Workers) -> Generator[Measured, None, None]:
        """The first half of the samples comes from a random start, and the second from a uniform one."""
        halves = range(self.n // 2), range(self.n // 2, self.n)
        rngs = [self._rng(half.start) for half in halves]
        walkers = list(
            workers.map(lambda i: chain.thermalized(self.target, rngs[i], i == 0, self.n // 4), (0, 1))
        )

        @torch.no_grad()
        def advance(job: tuple[int, range]) -> Measured:
            which, rows = job
            return Measured(
                rows.start, self._measure(walkers[which].advance(len(rows), self.target, rngs[which])), {}
            )

        for done in range(0, len(halves[1]), self.batch_size):
            jobs = [(which, half[done : done + self.batch_size]) for which, half in enumerate(halves)]
            yield from workers.map(advance, [job for job in jobs if job[1]])

    def _measure(self, x: Tensor, log_density: Tensor | None = None) -> Columns:
        lattice, at = self.target.lattice, self.target.at
        terms = lattice.terms(x)
        log_q = -self.target.action(terms) if log_density is None else log_density
        columns = {"log_q": log_q, "log_w": Target(lattice, at).log_weight(terms, log_q)}
        if not columns["log_w"].isfinite().all():
            raise RunError("The sampler drew a configuration whose action or density is not finite.")
        columns |= {f"terms/{name}": value for name, value in terms.items()}
        columns |= {f"observables/{name}": value for name, value in lattice.measure(x, terms, at).items()}
        return _arrays(columns) | ({"configurations": lattice.space.pack(x)} if self.configurations else {})

    def _probe(self, draw: Draw) -> Columns:
        """What the sampler makes of the images of its draws under each symmetry."""
        if not isinstance(self.sampler, Density):
            return {}
        lattice, count, columns = self.target.lattice, min(MOST_PROBED, max(FEWEST_PROBED, self.n // 100)), {}
        for name, apply, _ in lattice.symmetries():
            images = apply(draw.x[:count])
            columns[f"{name}/source_log_q"] = draw.log_density[:count]
            columns[f"{name}/log_q"] = self.sampler.log_prob(images, self.target)
            columns |= {f"{name}/terms/{term}": value for term, value in lattice.terms(images).items()}
        return _arrays(columns)


def _arrays(columns: dict[str, Tensor]) -> Columns:
    return {name: value.double().cpu().numpy() for name, value in columns.items()}
