"""From stored samples to means."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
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

    def take(self, rows: Tensor | slice) -> Chunk:
        terms, measured = ({name: value[rows] for name, value in each.items()} for each in self[1:])
        return Chunk(self.log_density[rows], terms, measured)

    def joined(self, *others: Chunk) -> Chunk:
        parts = (self, *others)
        terms = {name: torch.cat([part.terms[name] for part in parts]) for name in self.terms}
        measured = {name: torch.cat([part.measured[name] for part in parts]) for name in self.measured}
        return Chunk(torch.cat([part.log_density for part in parts]), terms, measured)


class Probe(NamedTuple):
    """The images of some samples under a symmetry, with log q of each image and of its source."""

    symmetry: str
    terms: Named
    log_q: Tensor
    source_log_q: Tensor


class Reference(NamedTuple):
    """Markov chains at a run's couplings, with the run's log q of their samples if that is known."""

    samples: Chunk
    log_q: Tensor | None


class Ensemble(ABC):
    """The samples of one run, which may be too many to hold in memory."""

    name: str
    n: int
    #: What the sampler aimed at.
    target: Target
    #: Whether it is a Markov chain. Its log density is then not normalised.
    correlated: bool = False

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]: ...

    def probes(self) -> list[Probe]:
        return []

    def reference(self) -> Reference | None:
        return None

    def unprobed(self) -> tuple[Tensor, Tensor] | None:
        """Some configurations with their log density, if their sampler could not be probed."""
        return None

    def examine(self, assessment: Assessment) -> None:  # noqa: B027
        """Add to `assessment` whatever else is known against these samples. Every estimator calls this."""

    def head(self, most: int = 2**17) -> Chunk:
        """The first samples."""
        parts, count = [], 0
        for chunk in self.chunks():
            parts.append(chunk)
            if (count := count + len(chunk.log_density)) >= most:
                break
        return parts[0].joined(*parts[1:]).take(slice(most))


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
    #: The rows after the first, as (count, correlated) for each independent set of samples.
    groups: list[tuple[int, bool]] = field(default_factory=list)


class Estimator(ABC):
    def check(self, correlated: bool) -> None:  # noqa: B027
        """Raise InputError if this estimator cannot use a Markov chain, or independent draws."""

    @abstractmethod
    def estimate(self, ensembles: Sequence[Ensemble], target: Target) -> Replicas:
        """The means of `target.lattice.averaged`, and "log_z" if this estimator knows it."""
