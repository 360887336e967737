"""Importance sampling."""

from collections.abc import Sequence

from nelsa import (
    BlockSums,
    Ensemble,
    Estimator,
    Replicas,
    Target,
    WeightSummary,
    check_coverage,
    jackknife_error,
)


class Importance(Estimator):
    """<O> = sum w O / sum w and Z = <w>, with w = exp(-S) / q (Nicoli et al., Phys. Rev. E 101, 023304)."""

    def estimate(self, ensembles: Sequence[Ensemble], target: Target) -> Replicas:
        n = sum(ensemble.n for ensemble in ensembles)
        sums, weights = BlockSums(n), WeightSummary(n)
        for ensemble in ensembles:
            for chunk in ensemble.chunks():
                log_w = chunk.log_weight(target)
                sums.add(log_w, chunk.averaged(target))
                weights.add(log_w)
        assessment, log_z = weights.assess(), sums.log_mean_weight()
        # A state of probability 1/n may well have been missed, however constant the weights are.
        floor = weights.largest_share()
        if sums.constant and any(ensemble.at != target.at for ensemble in ensembles):
            assessment.reject("The samples are frozen, so they say nothing of other couplings. Sample there.")
        if assessment.verdict != "unreliable":
            check_coverage(assessment, ensembles, target, log_z[0], 2 * (jackknife_error(log_z[1:]) + floor))
        return Replicas(sums.means() | {"log_z": log_z}, n, assessment, sums.constant, {"log_z": floor})
