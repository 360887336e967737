"""A short, timed draw that stays in memory."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch

from nelsa.analysis.results import Result, make_result
from nelsa.analysis.reweighting import reweight
from nelsa.interfaces.estimator import Chunk, Ensemble
from nelsa.interfaces.lattice import Target, named_under
from nelsa.recipes.assembly import Model
from nelsa.runtime import interrupts
from nelsa.runtime.process_group import ProcessGroup
from nelsa.sampling.batches import Sampling, batch_and_group
from nelsa.sampling.chains import MarkovChain
from nelsa.sampling.columns import Columns
from nelsa.sampling.populations import FAMILIES
from nelsa.statistics.populations import assess_families
from nelsa.statistics.verdict import Assessment
from nelsa.storage.reading import group_sizes


class Trial(NamedTuple):
    result: Result
    #: The same, with nothing withheld. Errors of chains that have not mixed are too small.
    unchecked: Result
    #: The time before the first sample, and for each one.
    setup_seconds: float
    sample_seconds: float


class _InMemory(Ensemble):
    name = "a trial"

    def __init__(self, columns: Columns, model: Model, target: Target, group: float) -> None:
        self.columns, self.n, self.target = columns, len(columns["log_q"]), target
        self.serial, self.normalised = isinstance(model.sampler, MarkovChain), model.sampler.normalised
        if model.sampler.correlated:
            self.groups = group_sizes(np.array([[self.n, group]]), [range(self.n)])

    def chunks(self) -> Iterator[Chunk]:
        columns = self.columns
        yield Chunk(
            torch.from_numpy(columns["log_q"]), *(named_under(columns, k) for k in ("terms", "observables"))
        )

    def examine(self, assessment: Assessment) -> None:
        if FAMILIES in self.columns:
            assess_families(self.groups, lambda name, rows: self.columns[name][rows], assessment)


def run_trial(model: Model, n: int, seed: int, device: torch.device, configurations: bool) -> Trial:
    """It has no reference chains. Its `configurations` are packed, for their cost, but not kept."""
    own, target = Target.of(model.lattice), model.final_target(model.lattice.couplings)
    start = time.perf_counter()
    batch, group = batch_and_group(model.sampler, target, n, device)
    sampling = Sampling(model.sampler, target, n, batch, seed, device, configurations, ProcessGroup())
    planned, parts = time.perf_counter(), {}
    with closing(sampling.rounds(range(0, n, batch))) as rounds:
        for batches in rounds:
            interrupts.check()
            for first, columns, _ in batches:
                parts[first] = {
                    name: each for name, each in columns.items() if not name.endswith("configurations")
                }
    drawing = time.perf_counter() - planned - sampling.thermalization_seconds
    columns = {name: np.concatenate([parts[first][name] for first in sorted(parts)]) for name in parts[0]}
    replicas = reweight([_InMemory(columns, model, target, group)], own)
    results = (make_result(replicas, own, "importance", unchecked) for unchecked in (False, True))
    return Trial(next(results), next(results), planned - start + sampling.thermalization_seconds, drawing / n)
