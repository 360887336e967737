"""Improved estimators, from the clusters of stored configurations."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nelsa import Chunk, Ensemble, Estimator, InputError, Means, Replicas, Tally, Target, reweight
from nelsa.toolkit import IMPROVED, Clustered, Threads

SITES_AT_ONCE = 2**21
MOST_THREADS = 8


class Cluster(Estimator):
    """As `importance`, with correlations averaged over the states of Fortuin-Kasteleyn clusters.

    That removes most of their noise in a disordered phase (Wolff, Nucl. Phys. B 334, 581). The clusters are
    made from stored configurations, at the couplings asked for, so any sampler and reweighting will do.
    """

    def check_run(self, target: Target, stores_configurations: bool) -> None:
        # The clusters of one configuration show whether these couplings have any.
        x, rng = target.lattice.space.ordered(), np.random.default_rng(0)
        _clustered(target).averaged_over_clusters(x, target.at, rng)
        if not stores_configurations:
            raise InputError(
                "The estimator 'cluster' cannot use a run with no configurations. Keep sample.configurations."
            )

    def estimate(self, ensembles: Sequence[Ensemble], target: Target) -> Replicas:
        def averaged(batch: tuple[int, tuple[Clustered, Chunk, Tensor]]) -> tuple[Tensor, Means]:
            seed, (lattice, chunk, x) = batch
            rng = np.random.default_rng(seed)
            return chunk.log_weight(target), lattice.averaged_over_clusters(x, target.at, rng)

        sums, size = Tally.of(ensembles, target).sums, max(1, SITES_AT_ONCE // target.lattice.space.size)
        batches = (
            (_clustered(ensemble.target), *each)
            for ensemble in ensembles
            for each in ensemble.with_configurations(size)
        )
        with Threads(torch.device("cpu"), MOST_THREADS) as threads:
            for log_w, means in threads.map(averaged, enumerate(batches)):
                sums.add(log_w, means)
        replicas = reweight(ensembles, target)
        for name, mean in sums.means().items():
            if name in replicas.means:
                _add_improved(replicas, name, mean)
        return replicas


def _clustered(target: Target) -> Clustered:
    if not isinstance(target.lattice, Clustered):
        raise InputError("The estimator 'cluster' needs Ising or Potts spins. Use 'importance'.")
    return target.lattice


def _add_improved(replicas: Replicas, name: str, mean: np.ndarray) -> None:
    """It has the plain mean's expectation, so whatever the checks hold against one holds against both."""
    assessment, improved = replicas.assessment, IMPROVED + name
    replicas.means[improved] = mean
    for shift in (*replicas.shifts, *(gap.shift for gap in assessment.gaps)):
        if name in shift:
            shift[improved] = shift[name]
    if name in assessment.doubts:
        assessment.doubts[improved] = assessment.doubts[name]
    if name in replicas.constant:
        replicas.constant |= {improved}
