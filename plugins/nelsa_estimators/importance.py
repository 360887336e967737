"""Importance sampling."""

from collections.abc import Sequence

from nelsa import Ensemble, Estimator, Replicas, Target, reweight


class Importance(Estimator):
    """<O> = sum w O / sum w and Z = <w>, with w = exp(-S) / q (Nicoli et al., Phys. Rev. E 101, 023304).

    For a Markov chain q is the weight that it sampled, which makes this Ferrenberg-Swendsen reweighting.
    """

    def estimate(self, ensembles: Sequence[Ensemble], target: Target) -> Replicas:
        return reweight(ensembles, target)
