"""From stored samples to means."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.lattice import Couplings, Lattice, Named, Target
from nelsa.interfaces.own import OWN_MEAN
from nelsa.runtime.errors import InputError
from nelsa.statistics.jackknife import Means, Replicas
from nelsa.statistics.verdict import Assessment


class Chunk(NamedTuple):
    """Consecutive samples of a run, without their configurations."""

    log_density: Tensor
    terms: Named
    measured: Named

    @classmethod
    def of(cls, target: Target, x: Tensor, log_density: Tensor | None = None) -> Chunk:
        """Measures configurations, for use on the CPU. Without `log_density`, they follow `target`."""
        terms = target.lattice.terms(x)
        measured = target.lattice.measure(x, terms, target.at) | target.lattice.own.measure(x, terms)
        log_density = -target.action(terms) if log_density is None else log_density
        terms, measured = ({k: v.double().cpu() for k, v in each.items()} for each in (terms, measured))
        return cls(log_density.double().cpu(), terms, measured)

    def averaged(self, target: Target) -> Named:
        lattice, measured = target.lattice, dict(self.measured)
        own = {OWN_MEAN + name: measured.pop(name) for name in lattice.own.shapes if name in measured}
        return lattice.averaged(measured, self.terms, target.at) | own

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


def reported(lattice: Lattice, means: Means, at: Couplings) -> Means:
    """All that a result shows: what the lattice derives from the means, and the recipe's own quantities."""
    return lattice.own.extend(lambda its_means: lattice.derive(its_means, at), means, at)


class Probe(NamedTuple):
    """The images of some samples under a symmetry. Each has the log density of its source."""

    symmetry: str
    images: Chunk
    #: A network's own log q of the images.
    log_q: Tensor | None = None
    #: The samples themselves, if no network can score their images.
    sources: Chunk | None = None


class Phases(NamedTuple):
    """The ordered and the disordered phase of a first-order transition."""

    #: Equally many of each, in that order.
    samples: Chunk
    #: The action that parts them.
    divide: float
    #: ln of the ordered phase's weight over that of the other, and its standard error.
    log_odds: float
    error: float


class Reference(NamedTuple):
    """Equally long Markov chains, one after the other, with a network's log q of their samples if known."""

    samples: Chunk
    log_q: Tensor | None
    #: For each chain, the entropy of one variable given all others. It tells phases apart.
    entropy: np.ndarray
    phases: Phases | None = None


class Ensemble(ABC):
    """The samples of one run, which may be too many to hold in memory."""

    name: str
    n: int
    #: What the sampler aimed at.
    target: Target
    #: The sizes of its independent groups, in order: chains or populations. Independent draws have none.
    groups: Sequence[int] = ()
    #: Whether each group is a time series, as a Markov chain is.
    serial = False
    #: Whether the mean weight is Z, so that ln Z is known.
    normalised = True

    @property
    def correlated(self) -> bool:
        return bool(self.groups)

    @property
    def began_in_equilibrium(self) -> bool:
        """Whether it was annealed from equilibrium, so that its mean weight is a ratio of two Z."""
        return not (self.normalised or self.serial)

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]: ...

    def with_configurations(self, most: int) -> Iterator[tuple[Chunk, Tensor]]:
        """Chunks of up to `most` samples, each with its configurations."""
        raise InputError(f"{self.name} holds no configurations. Use the estimator 'importance'.")

    def probes(self) -> list[Probe]:
        return []

    def reference(self, at: Couplings) -> Reference | None:
        """Independent chains at the couplings `at`."""
        return None

    def lowest(self) -> Tensor | None:
        """The configuration of least energy that the run has met, as a batch of one, if it was kept."""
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


class Estimator(ABC):
    def check(self, correlated: bool) -> None:  # noqa: B027
        """Raise InputError if this estimator cannot use correlated samples, or independent draws."""

    def check_run(self, target: Target, stores_configurations: bool) -> None:  # noqa: B027
        """Raise InputError if this estimator could not use such a run. It is called before the training."""

    @abstractmethod
    def estimate(self, ensembles: Sequence[Ensemble], target: Target) -> Replicas:
        """The means of `target.lattice.averaged`, and "log_z" if this estimator knows it."""
