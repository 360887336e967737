"""Importance sampling."""

import math
from collections.abc import Sequence

import numpy as np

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
        highest, excited = -math.inf, {}
        for ensemble in ensembles:
            for chunk in ensemble.chunks():
                log_w, values = chunk.log_weight(target), chunk.averaged(target)
                sums.add(log_w, values)
                weights.add(log_w)
                action, place = target.action(chunk.terms).max(0)
                if action > highest:
                    highest, excited = float(action), {name: v[place].numpy() for name, v in values.items()}
        assessment, log_z = weights.assess(), sums.log_mean_weight()
        # A state of probability 1/n may well have been missed, however constant the weights are.
        floor = weights.largest_share()
        if sums.constant and any(ensemble.at != target.at for ensemble in ensembles):
            assessment.reject("The samples are frozen, so they say nothing of other couplings. Sample there.")
        if assessment.verdict != "unreliable":
            check_coverage(assessment, ensembles, target, log_z[0], 2 * (jackknife_error(log_z[1:]) + floor))
        means, shifts = sums.means(), [{"log_z": np.array(floor)}]
        if not all(ensemble.broadened for ensemble in ensembles):
            shifts.append({name: (value - means[name][0]) / n for name, value in excited.items()})
        return Replicas(means | {"log_z": log_z}, n, assessment, sums.constant, shifts)
