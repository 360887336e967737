"""Improved estimators, from the clusters of stored configurations."""

from collections.abc import Sequence

import numpy as np

from nelsa import Ensemble, Estimator, InputError, Replicas, Tally, Target, reweight
from nelsa.toolkit import IMPROVED, Clustered

SITES_AT_ONCE = 2**22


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
        sums, rng = Tally.of(ensembles, target).sums, np.random.default_rng(0)
        for ensemble in ensembles:
            lattice, sites = _clustered(ensemble.target), ensemble.target.lattice.space.size
            for chunk, x in ensemble.with_configurations(max(1, SITES_AT_ONCE // sites)):
                sums.add(chunk.log_weight(target), lattice.averaged_over_clusters(x, target.at, rng))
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
