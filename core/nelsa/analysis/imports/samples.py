"""`Samples`, on which the tests of an import work, and the batching and error bars that the tests share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import Tensor

from nelsa.interfaces.lattice import Target
from nelsa.runtime import interrupts
from nelsa.spaces.discrete import Discrete
from nelsa.statistics.autocorrelation import integrated_time
from nelsa.statistics.jackknife import jackknife_error

# Batches of so many numbers stay in cache, with the arrays that are made from them.
NUMBERS_AT_ONCE = 2**18
BLOCKS = 1024

#: Gives the configurations with these row numbers.
Take = Callable[[np.ndarray], Tensor]


def row_batches(rows: range | np.ndarray, size: int) -> Iterator[np.ndarray]:
    for start in range(0, len(rows), size):
        interrupts.check()
        some = rows[start : start + size]
        yield np.arange(some.start, some.stop, some.step) if isinstance(some, range) else some


def in_batches(take: Take, rows: range | np.ndarray, target: Target) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Row numbers and their configurations, in batches whose single-site moves fit in cache."""
    space = target.lattice.space
    size = max(1, NUMBERS_AT_ONCE // (space.size * (space.q - 1 if isinstance(space, Discrete) else 2)))
    return ((some, take(some)) for some in row_batches(rows, size))


def spread_out(n: int, most: int) -> np.ndarray:
    """Up to `most` of `n` row numbers, one at random from each stretch, so that they match no period."""
    edges = np.linspace(0, n, min(n, most) + 1).astype(int)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def block_sums(series: np.ndarray) -> np.ndarray:
    starts = np.linspace(0, len(series), min(len(series), BLOCKS), endpoint=False).astype(int)
    return np.add.reduceat(series, starts, dtype=float)


def error_of_mean(series: np.ndarray) -> float:
    """The standard error, which allows for autocorrelation."""
    return float(jackknife_error(block_sums(series - series.mean()), correlated=True)) / len(series)


def autocorrelation_time(series: np.ndarray) -> float:
    """The integrated time, in samples. It comes from blocks, so that it costs little for any length."""
    sums, variance = block_sums(series - series.mean()), series.var()
    return max(0.5, integrated_time(sums) * (sums @ sums) / (2 * len(series) * variance)) if variance else 0.5


@dataclass(frozen=True)
class Samples:
    """Imported samples. The configurations stay in their file, and a few numbers for each are in memory."""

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
    #: Whether they come in annealed populations, whose members are related. Then q is no density of draws.
    in_populations: bool = False

    @property
    def n(self) -> int:
        return len(self.hashes)

    @cached_property
    def log_w(self) -> np.ndarray:
        return np.zeros(self.n) if self.log_q is None else -self.series["action"] - self.log_q

    @cached_property
    def weights(self) -> np.ndarray:
        """The weights, scaled to the mean 1."""
        w = np.exp(self.log_w - self.log_w.max())
        return w / w.mean()

    @cached_property
    def tau(self) -> float:
        return autocorrelation_time(self.series["action"])

    def transposed(self, walkers: int) -> Samples:
        """Reorders samples that are stored step by step, so that each walker's steps are consecutive."""
        order = np.arange(self.n).reshape(-1, walkers).T.ravel()
        return replace(
            self,
            take=lambda rows: self.take(order[rows]),
            series={name: each[order] for name, each in self.series.items()},
            hashes=self.hashes[order],
            walkers=walkers,
        )
