"""Plain means."""

from collections.abc import Sequence

import torch

from nelsa import Ensemble, Estimator, InputError, Replicas, Tally, Target, reweight
from nelsa.toolkit import Assessment, WeightSummary


class Raw(Estimator):
    """Means over the samples as drawn. For a network these are means under q, not under the model."""

    def estimate(self, ensembles: Sequence[Ensemble], target: Target) -> Replicas:
        if any(ensemble.target.at != target.at for ensemble in ensembles):
            raise InputError("The estimator 'raw' cannot change the couplings. Use 'importance'.")
        if all(each.serial and each.target.scale == 1 and not each.target.bias for each in ensembles):
            # Such chains have equal weights already.
            return reweight(ensembles, target)
        n = sum(ensemble.n for ensemble in ensembles)
        tally, weights = Tally.of(ensembles, target), WeightSummary(n)
        for ensemble in ensembles:
            for chunk in ensemble.chunks():
                tally.add(chunk, torch.zeros_like(chunk.log_density))
                weights.add(chunk.log_weight(target))
        assessment = Assessment(weights.assess().diagnostics)
        tally.assess(assessment)
        replicas = tally.replicas(assessment)
        replicas.label = "Means under the sampler's q, not under the model: they are biased."
        return replicas
