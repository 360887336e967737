"""Finds runs that share random numbers or samples, in memory that does not grow with their size."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch

from nelsa.analysis.ensembles import CheckedEnsemble
from nelsa.analysis.imports import repeats
from nelsa.interfaces.lattice import Target
from nelsa.runtime.errors import InputError
from nelsa.storage.reading import reading

MOST_SEQUENCES = 2**14
NUMBERS_AT_ONCE = 2**21


class _Sketch:
    """A small excerpt of a run, which is searched for in the other runs."""

    def __init__(self, ensemble: CheckedEnsemble) -> None:
        self.ensemble, self.target = ensemble, Target(ensemble.target.lattice, ensemble.target.at)
        with reading(ensemble.path) as file:
            self.has_configurations = "configurations" in file["samples"]
        self.sequences = np.zeros(0, np.uint64)
        for part in self.all_sequences():
            self.sequences = np.union1d(self.sequences, part)[:MOST_SEQUENCES]

    def all_sequences(self) -> Iterator[np.ndarray]:
        """The hashed sequences of the terms, which every run stores and no coupling changes."""
        terms = (torch.column_stack([*chunk.terms.values()]) for chunk in self.ensemble.chunks())
        return repeats.sequences(each.abs().sum(1).numpy() for each in terms)

    @cached_property
    def log_mean_weight(self) -> float:
        return self.ensemble.log_mean_weight(self.target)

    @cached_property
    def queries(self) -> repeats.Queries:
        rarest, actions, done = np.zeros(0, int), np.zeros(0), 0
        for chunk in self.ensemble.chunks():
            actions = np.append(actions, self.target.action(chunk.terms))
            rarest = np.append(rarest, np.arange(done, done := done + len(chunk.log_density)))
            kept = np.argsort(-actions)[: repeats.query_count(self.target.lattice)]
            rarest, actions = rarest[kept], actions[kept]
        rows, tiers = repeats.query_rows(self.ensemble.n, rarest)
        weights = [w[rows[(rows >= start) & (rows < start + len(w))] - start] for start, w in self.weights()]
        return repeats.Queries(rows, self.ensemble.configurations_at, np.concatenate(weights), tiers)

    def weights(self) -> Iterator[tuple[int, np.ndarray]]:
        """For each batch, its first row and its weights, whose mean over the run is 1."""
        done, size = 0, max(1, NUMBERS_AT_ONCE // self.target.lattice.space.size)
        for chunk in self.ensemble.chunks():
            for log_w in chunk.log_weight(self.target).split(size):
                yield done, np.exp(log_w.numpy() - self.log_mean_weight)
                done += len(log_w)

    def overlapping(self, others: Sequence[_Sketch]) -> _Sketch | None:
        """The first of `others` that has samples in common with this run."""
        met = [np.zeros(len(other.sequences), bool) for other in others]
        for part in self.all_sequences():
            for marks, other in zip(met, others, strict=True):
                marks |= np.isin(other.sequences, part)
        for marks, other in zip(met, others, strict=True):
            if marks.sum() >= repeats.FEWEST_SEQUENCES:
                return other
        others = [other for other in others if other.has_configurations and self.has_configurations]
        counts = [repeats.Recurrences(other.queries, self.target) for other in others]
        for start, w in self.weights() if others else ():
            x = self.ensemble.configurations(slice(start, start + len(w)))
            hashes = repeats.hashes_of(self.target.lattice, x)
            for each in counts:
                each.add(hashes, w)
        return next((other for other, each in zip(others, counts, strict=True) if each.copies()), None)


def require_independent(ensembles: Sequence[CheckedEnsemble]) -> None:
    if reason := dependence(ensembles):
        raise InputError(reason)


@torch.no_grad()
def dependence(ensembles: Sequence[CheckedEnsemble]) -> str | None:
    """Why some of these runs are not independent, if that is so."""
    for a, b in itertools.combinations(ensembles, 2):
        if a.streams & b.streams:
            return (
                f"{a.name} and {b.name} were drawn with the same random numbers, so they are not "
                "independent. Leave one out, or run it again with another seed."
            )
    # The seeds settle it for runs that nelsa drew, so only pairs with an import are searched.
    if len(ensembles) < 2 or not any(each.imported for each in ensembles):
        return None
    sketches = [_Sketch(each) for each in ensembles]
    for one in sketches:
        suspects = [each for each in sketches if one.ensemble.imported or each.ensemble.imported]
        if other := one.overlapping([each for each in suspects if each is not one]):
            return (
                f"{one.ensemble.name} and {other.ensemble.name} share samples, so they are not independent. "
                "Leave one out, or import each sample only once."
            )
    return None
