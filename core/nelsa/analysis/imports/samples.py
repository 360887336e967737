"""The samples that the tests of an import work on, wherever they are kept."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.lattice import Target
from nelsa.runtime import interrupts
from nelsa.spaces.discrete import Discrete
from nelsa.statistics.autocorrelation import integrated_time
from nelsa.statistics.jackknife import jackknife_error
from nelsa.storage.reading import StoredEnsemble

# Batches of so many numbers stay in cache, with the arrays that are made from them.
NUMBERS_AT_ONCE = 2**18
NUMBERS_PER_READ = 2**22
BLOCKS = 1024

#: Gives the configurations with these row numbers.
Take = Callable[[np.ndarray], Tensor]


def in_batches(take: Take, rows: range | np.ndarray, target: Target) -> Iterator[tuple[np.ndarray, Tensor]]:
    space = target.lattice.space
    size = max(1, NUMBERS_AT_ONCE // (space.size * (space.q - 1 if isinstance(space, Discrete) else 2)))
    for start in range(0, len(rows), size):
        interrupts.check()
        some = np.asarray(rows[start : start + size])
        yield some, take(some)


def stored_configurations(ensemble: StoredEnsemble, rows: np.ndarray) -> Tensor:
    """Those with the given row numbers, which must not decrease."""
    space, parts = ensemble.target.lattice.space, []
    block = rows // max(1, NUMBERS_PER_READ // space.size)
    for some in np.split(rows, np.flatnonzero(np.diff(block)) + 1):
        interrupts.check()
        stored = ensemble.column("configurations", slice(int(some[0]), int(some[-1]) + 1))
        parts.append(space.unpack(stored[some - some[0]]))
    return torch.cat(parts)


def spread_out(n: int, most: int) -> np.ndarray:
    """At most so many of `n` row numbers, one from each of equal stretches, so that no period is met."""
    edges = np.linspace(0, n, min(n, most) + 1).astype(int)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def block_sums(series: np.ndarray) -> np.ndarray:
    starts = np.linspace(0, len(series), min(len(series), BLOCKS), endpoint=False).astype(int)
    return np.add.reduceat(series, starts, dtype=float)


def error_of_mean(series: np.ndarray) -> float:
    """With autocorrelation."""
    return float(jackknife_error(block_sums(series - series.mean()), correlated=True)) / len(series)


def autocorrelation_time(series: np.ndarray) -> float:
    """In samples. It comes from blocks, so that it costs little for any length."""
    sums, variance = block_sums(series - series.mean()), series.var()
    return max(0.5, integrated_time(sums) * (sums @ sums) / (2 * len(series) * variance)) if variance else 0.5


@dataclass(frozen=True)
class Samples:
    """Configurations stay in their file. A few numbers for each are in memory."""

    target: Target
    take: Take
    #: The action, as "action", and each primary observable that is one number.
    series: dict[str, np.ndarray]
    #: Equal for equal configurations.
    hashes: np.ndarray
    #: None for Markov chains.
    log_q: np.ndarray | None
    #: The number of chains of equal length that follow one another.
    walkers: int = 1

    @property
    def n(self) -> int:
        return len(self.hashes)

    @cached_property
    def log_w(self) -> np.ndarray:
        return np.zeros(self.n) if self.log_q is None else -self.series["action"] - self.log_q

    @cached_property
    def weights(self) -> np.ndarray:
        """Of mean 1."""
        w = np.exp(self.log_w - self.log_w.max())
        return w / w.mean()

    @cached_property
    def tau(self) -> float:
        return autocorrelation_time(self.series["action"])

    def transposed(self, walkers: int) -> Samples:
        """Walker after walker, from samples that are step after step."""
        order = np.arange(self.n).reshape(-1, walkers).T.ravel()
        return replace(
            self,
            take=lambda rows: self.take(order[rows]),
            series={name: each[order] for name, each in self.series.items()},
            hashes=self.hashes[order],
            walkers=walkers,
        )
