"""Joins runs at different couplings."""

import math
from collections.abc import Sequence

from scipy.special import logsumexp, softmax

from nelsa import Ensemble, Estimator, Replicas, Tally, Target
from nelsa.toolkit import (
    Joined,
    Visited,
    WeightSummary,
    add_log_z,
    allow_for_rare_changes,
    assess,
    check_coverage,
)


class MultiHistogram(Estimator):
    """The Ferrenberg-Swendsen multiple-histogram method, without bins (MBAR, arXiv:0801.1426).

    Each configuration is shared among the runs in proportion to how often each would draw it. Runs may be
    chains, networks or both; ln Z is known if any is a network.
    """

    def __init__(self) -> None:
        self._joined: Joined | None = None

    def estimate(self, ensembles: Sequence[Ensemble], target: Target) -> Replicas:
        if self._joined is None or self._joined.ensembles != list(ensembles):
            self._joined = Joined(ensembles)
        joined, n = self._joined, sum(ensemble.n for ensemble in ensembles)
        visited, weights = Visited(target), WeightSummary(n)
        tallies = [Tally.of([each], target, visited) for each in ensembles]
        for run, (ensemble, tally) in enumerate(zip(ensembles, tallies, strict=True)):
            for chunk in ensemble.chunks():
                log_w = chunk.log_weight(target) + joined.log_shares(chunk, run)[0]
                tally.add(chunk, log_w)
                weights.add(log_w - math.log(ensemble.n))

        log_parts, means = joined.combine(
            [tally.sums.log_mean_weight() for tally in tallies], [tally.sums.means() for tally in tallies]
        )
        shares = softmax(log_parts, 1)
        main = tallies[int(shares[0].argmax())]
        replicas = Replicas(
            means,
            n,
            assess(weights, tallies),
            frozenset.intersection(*(tally.sums.constant for tally in tallies)),
            [main.unseen_excitation(means), main.another_heavy_sample(means, weights.largest_share())],
            groups=[(tally.sums.blocks, tally.chain is not None) for tally in tallies],
        )
        replicas.shifts += main.another_heavy_population(shares[0].max())
        allow_for_rare_changes(replicas, visited)
        log_z = logsumexp(log_parts, 1)
        if not joined.chains.all():
            add_log_z(replicas, log_z, weights)
        check_coverage(replicas, ensembles, target, visited, weights, log_z[0] - joined.chains * joined.log_z)
        return replicas
