"""Finds runs that share samples, in memory that does not grow with their number."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch

from nelsa.analysis.imports.repeats import (
    FEWEST_SEQUENCES,
    Probes,
    Recurrences,
    hashes_of,
    probe_count,
    probe_rows,
    sequences,
)
from nelsa.analysis.imports.samples import stored_configurations
from nelsa.interfaces.lattice import Target
from nelsa.statistics.weights import WeightSummary
from nelsa.storage.reading import StoredEnsemble, reading

MOST_SEQUENCES = 2**14
NUMBERS_AT_ONCE = 2**21


class _Sketch:
    """The little of a run that is looked for in the others."""

    def __init__(self, ensemble: StoredEnsemble) -> None:
        self.ensemble, self.target = ensemble, Target(ensemble.target.lattice, ensemble.target.at)
        with reading(ensemble.path) as file:
            self.has_configurations = "configurations" in file["samples"]
        self.sequences = np.zeros(0, np.uint64)
        for part in self.all_sequences():
            self.sequences = np.union1d(self.sequences, part)[:MOST_SEQUENCES]

    def all_sequences(self) -> Iterator[np.ndarray]:
        """Of the terms, which every run stores, and which do not depend on the couplings."""
        return sequences(
            torch.column_stack([*chunk.terms.values()]).abs().sum(1).numpy()
            for chunk in self.ensemble.chunks()
        )

    @cached_property
    def log_mean_weight(self) -> float:
        summary = WeightSummary(self.ensemble.n)
        for chunk in self.ensemble.chunks():
            summary.add(chunk.log_weight(self.target))
        return summary.log_mean()

    @cached_property
    def probes(self) -> Probes:
        lattice, done = self.target.lattice, 0
        rarest, actions = np.zeros(0, int), np.zeros(0)
        for chunk in self.ensemble.chunks():
            actions = np.append(actions, self.target.action(chunk.terms))
            rarest = np.append(rarest, np.arange(done, done := done + len(chunk.log_density)))
            kept = np.argsort(-actions)[: probe_count(lattice)]
            rarest, actions = rarest[kept], actions[kept]
        rows, tiers = probe_rows(self.ensemble.n, rarest)
        weights = [w[rows[(rows >= start) & (rows < start + len(w))] - start] for start, w in self.weights()]
        return Probes(rows, stored_configurations(self.ensemble, rows), np.concatenate(weights), tiers)

    def weights(self) -> Iterator[tuple[int, np.ndarray]]:
        """For each batch, its first row and its weights, whose mean over the run is 1."""
        done, size = 0, max(1, NUMBERS_AT_ONCE // self.target.lattice.space.size)
        for chunk in self.ensemble.chunks():
            for log_w in chunk.log_weight(self.target).split(size):
                yield done, np.exp(log_w.numpy() - self.log_mean_weight)
                done += len(log_w)

    def holding(self, others: Sequence[_Sketch]) -> _Sketch | None:
        """One of the others, if some of its samples are among these."""
        met = [np.zeros(len(other.sequences), bool) for other in others]
        for part in self.all_sequences():
            for marks, other in zip(met, others, strict=True):
                marks |= np.isin(other.sequences, part)
        for marks, other in zip(met, others, strict=True):
            if marks.sum() >= FEWEST_SEQUENCES:
                return other
        others = [other for other in others if other.has_configurations and self.has_configurations]
        counts = [Recurrences(other.probes, self.target) for other in others]
        for start, w in self.weights() if others else ():
            x = stored_configurations(self.ensemble, np.arange(start, start + len(w)))
            hashes = hashes_of(self.target.lattice, x)
            for each in counts:
                each.add(hashes, w)
        return next((other for other, each in zip(others, counts, strict=True) if each.copies()), None)


@torch.no_grad()
def sharing_pair(ensembles: Sequence[StoredEnsemble]) -> tuple[StoredEnsemble, StoredEnsemble] | None:
    """Two that share samples, of which at least one is an import. The seeds of other runs tell of them."""
    if len(ensembles) < 2 or not any(each.imported for each in ensembles):
        return None
    sketches = [_Sketch(each) for each in ensembles]
    for one in sketches:
        others = [
            each for each in sketches if each is not one and (one.ensemble.imported or each.ensemble.imported)
        ]
        if other := one.holding(others):
            return one.ensemble, other.ensemble
    return None
