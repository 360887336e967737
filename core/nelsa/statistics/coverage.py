"""Finds states that p holds and q never draws, which the weights alone cannot show."""

import math
from collections.abc import Sequence

import numpy as np

from nelsa.interfaces.estimator import Ensemble, Probe
from nelsa.interfaces.lattice import Target
from nelsa.statistics.verdict import Assessment

FEWEST_WITNESSES = 10


def unreached_share(probe: Probe, target: Target, log_z: float, n: int) -> float:
    """The mass of p, relative to exp(log_z), in a region where `n` draws from q expect less than one.

    An image T(x) is a draw with density q(x), so the images measure both p and q on any set of them.
    """
    log_count = math.log(len(probe.log_q))
    log_mass = target.log_weight(probe.terms, probe.source_log_q).numpy() - log_z - log_count
    log_draws = (probe.log_q - probe.source_log_q).numpy() + math.log(n) - log_count
    most_neglected = np.argsort(log_draws - log_mass)
    unreached = most_neglected[np.logaddexp.accumulate(log_draws[most_neglected]) < 0]
    mass = np.exp(np.minimum(log_mass[unreached], 200))
    # A few images prove no more than a few large weights would, unless each alone outweighs the sample.
    witnessed = mass.sum() ** 2 >= FEWEST_WITNESSES * np.square(mass).sum()
    return float(mass.sum()) if witnessed or mass.sum() > 1 else 0.0


def check_coverage(
    assessment: Assessment, ensembles: Sequence[Ensemble], target: Target, log_z: float, tolerance: float
) -> None:
    """Reject the estimate if a symmetry leads to more than `tolerance` of p that the samples miss."""
    for ensemble in ensembles:
        for probe in ensemble.probes():
            share = unreached_share(probe, target, log_z, ensemble.n)
            if share > tolerance:
                assessment.reject(
                    f"The sampler has dropped a mode: applying '{probe.symmetry}' to its samples gives "
                    f"states that it never draws, with at least {share / (1 + share):.1%} of the "
                    "probability. Train again for longer, with annealing."
                )
                return
