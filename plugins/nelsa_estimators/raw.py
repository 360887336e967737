"""Plain means."""

from collections.abc import Sequence

import numpy as np

from nelsa import Assessment, BlockSums, Ensemble, Estimator, Replicas, Target, WeightSummary


class Raw(Estimator):
    """Means over the samples as drawn. For a network these are means under q, not under the model."""

    def estimate(self, ensembles: Sequence[Ensemble], target: Target) -> Replicas:
        n = sum(ensemble.n for ensemble in ensembles)
        sums, weights = BlockSums(n), WeightSummary(n)
        for ensemble in ensembles:
            for chunk in ensemble.chunks():
                sums.add(np.zeros(len(chunk.log_density)), chunk.averaged(target))
                weights.add(chunk.log_weight(target))
        label = "Means under the sampler's q, not under the model: they are biased."
        return Replicas(sums.means(), n, Assessment(weights.assess().diagnostics), sums.constant, label=label)
