"""Neural Markov chain Monte Carlo."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from nelsa import Ensemble, Estimator, InputError, Replicas, Tally, Target, reweight
from nelsa.toolkit import compiled


class NeuralMCMC(Estimator):
    """Offers the stored draws, in order, to a Metropolis test (Albergo et al., arXiv:1904.12072).

    Its errors are larger than those of `importance`, and it gives no ln Z. It reports the acceptance,
    and tau.
    """

    def __init__(self, *, seed: int = 0) -> None:
        self.seed = abs(seed)

    def check(self, correlated: bool) -> None:
        if correlated:
            raise InputError(
                "'nmcmc' needs independent draws, not a Markov chain or a population. Use 'importance'."
            )

    def estimate(self, ensembles: Sequence[Ensemble], target: Target) -> Replicas:
        n, rng = sum(ensemble.n for ensemble in ensembles), np.random.default_rng(self.seed)
        # The chain cannot be better than its weights.
        assessment = reweight(ensembles, target).assessment
        tally, accepted, current = Tally(n, target, correlated=True), 0, None
        for ensemble in ensembles:
            for chunk in ensemble.chunks():
                if current is None:
                    # Starting from a draw taken in proportion to its weight leaves nothing to thermalise.
                    scores = chunk.log_weight(target).numpy() + rng.gumbel(size=len(chunk.log_density))
                    current = chunk.take(torch.tensor([scores.argmax()]))
                offered = current.joined(chunk)
                log_w = offered.log_weight(target).numpy()
                places = _scan(log_w, rng.standard_exponential(len(log_w)))
                accepted += int(np.count_nonzero(np.diff(places, prepend=0)))
                tally.add(offered.take(torch.from_numpy(places)), torch.zeros(len(places)))
                current = offered.take(torch.from_numpy(places[-1:]))
        assessment.diagnostics["acceptance"] = accepted / n
        tally.assess(assessment)
        # A rare sector is not frozen here: the draws, which were checked, offer it afresh at every step.
        return replace(tally.replicas(assessment), checked=True)


@compiled
def _scan(log_w: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """Where the chain is after each offer, when it starts at place 0."""
    places, current = np.empty(len(log_w) - 1, np.int64), 0
    for offer in range(1, len(log_w)):
        if log_w[current] - log_w[offer] < slack[offer]:
            current = offer
        places[offer - 1] = current
    return places
