"""From stored samples to means."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from nelsa.interfaces.lattice import Means, Named, Target
from nelsa.statistics.verdict import Assessment


class Chunk(NamedTuple):
    """Consecutive samples of a run, without their configurations."""

    log_density: Tensor
    terms: Named
    measured: Named

    def averaged(self, target: Target) -> Named:
        return target.lattice.averaged(self.measured, self.terms, target.at)

    def log_weight(self, target: Target) -> Tensor:
        return target.log_weight(self.terms, self.log_density)


class Probe(NamedTuple):
    """The images of some samples under a symmetry, with log q of each image and of its source."""

    symmetry: str
    terms: Named
    log_q: Tensor
    source_log_q: Tensor


class Ensemble(ABC):
    """The samples of one run, which may be too many to hold in memory."""

    name: str
    n: int
    at: dict[str, float]
    #: Whether the sampler aimed at more excitations than the model has at `at`.
    broadened: bool = False

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]: ...

    def probes(self) -> list[Probe]:
        return []


@dataclass
class Replicas:
    """In each array of `means`, row 0 uses every sample, and each later row leaves one block out."""

    means: Means
    n: int
    assessment: Assessment = field(default_factory=Assessment)
    #: Means whose quantity had one value in every sample, so that their error is unknown.
    constant: frozenset[str] = frozenset()
    #: Changes to the means that the jackknife cannot see. Each is propagated, and added in quadrature.
    shifts: list[Means] = field(default_factory=list)
    #: Says what the means are, when they are not expectations under the target.
    label: str | None = None


class Estimator(ABC):
    @abstractmethod
    def estimate(self, ensembles: Sequence[Ensemble], target: Target) -> Replicas:
        """The means of `target.lattice.averaged`, and "log_z" if this estimator knows it."""
