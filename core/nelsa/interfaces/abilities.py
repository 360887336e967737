"""Methods that a sampler or a lattice may add. `parts_with` finds them inside wrappers too."""

from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np
from torch import Generator, Tensor, nn

from nelsa.interfaces.lattice import Couplings, Target
from nelsa.statistics.jackknife import Means

#: Begins the name of a mean over clusters.
IMPROVED = "improved/"


@runtime_checkable
class Slow(Protocol):
    def batch_limit(self) -> int | None:
        """The most samples that should be asked for at once, since runs stop only between batches."""


@runtime_checkable
class MemoryHungry(Protocol):
    def training_bytes(self, batch: int) -> int:
        """Roughly the memory that a training step needs, beyond the configurations and the optimiser."""


@runtime_checkable
class Growing(Protocol):
    """An attribute `grown_cost` may give the share of its usual training that a grown network needs."""

    def settled(self) -> list[nn.Parameter]:
        """The weights that a smaller lattice teaches as well as this one would. Growth freezes them."""


@runtime_checkable
class Coarse(Protocol):
    """It draws a sublattice first, and has the weights of all other sites frozen once it has grown."""

    #: Once it has grown to so many sites, that sublattice is small enough for the gradient `shifted`.
    shifted_from: float
    #: The share of the steps on each lattice of a growth, smallest first. The last serves all larger ones.
    step_shares: tuple[float, ...]

    def trained_share(self) -> float:
        """The share of all sites in that sublattice. 1 if translations would change the model."""

    def shifted_log_prob(self, x: Tensor, picked: Tensor, target: Target, rng: Generator) -> Tensor:
        """log q of the sublattice alone, for the `picked` rows of `x`, each translated at random."""


@runtime_checkable
class Clustered(Protocol):
    """A lattice whose `derive` prefers the means that are named with `IMPROVED`, where there are any."""

    def averaged_over_clusters(self, x: Tensor, at: Couplings, rng: np.random.Generator) -> Means:
        """Quantities with the names and the expectations of some that `averaged` gives, and less noise."""


@runtime_checkable
class Predictable(Protocol):
    def expected_seconds(self, steps: int, batch: int) -> float:
        """Roughly how long its default way of training takes on two cores."""


def parts_with(ability: type, module: nn.Module) -> Iterator[Any]:
    """The outermost modules that have this ability."""
    if isinstance(module, ability):
        yield module
    else:
        yield from (part for child in module.children() for part in parts_with(ability, child))


def batch_limit(sampler: nn.Module) -> int | None:
    return min(filter(None, (part.batch_limit() for part in parts_with(Slow, sampler))), default=None)


def training_bytes(sampler: nn.Module, batch: int) -> int:
    return max((part.training_bytes(batch) for part in parts_with(MemoryHungry, sampler)), default=0)


def settled(sampler: nn.Module) -> list[nn.Parameter]:
    return [weight for part in parts_with(Growing, sampler) for weight in part.settled()]


def expected_seconds(sampler: nn.Module, steps: int, batch: int) -> float:
    """0 if it is unknown."""
    return sum(part.expected_seconds(steps, batch) for part in parts_with(Predictable, sampler))
