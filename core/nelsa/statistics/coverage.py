"""Finds states that p holds and q never draws, which the weights alone cannot show."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from nelsa.interfaces.estimator import Ensemble, Probe
from nelsa.interfaces.lattice import Named, Target
from nelsa.statistics.autocorrelation import integrated_time
from nelsa.statistics.verdict import Assessment

FEWEST_WITNESSES = 10
LARGEST_CHANGE_IN_ERRORS = 5.5


def unreached(log_mass: np.ndarray, log_draws: np.ndarray) -> np.ndarray:
    """Marks the states with the most mass of p for each draw, which together expect less than one draw."""
    most_neglected, mask = np.argsort(log_draws - log_mass), np.zeros(len(log_mass), bool)
    mask[most_neglected] = np.logaddexp.accumulate(log_draws[most_neglected]) < 0
    return mask


def unreached_share(probe: Probe, target: Target, log_z: float, n: int) -> float:
    """The mass of p, relative to exp(log_z), in a region where `n` draws from q expect less than one.

    An image T(x) is a draw with density q(x), so the images measure both p and q on any set of them.
    """
    log_count = math.log(len(probe.log_q))
    log_mass = target.log_weight(probe.terms, probe.source_log_q).numpy() - log_z - log_count
    log_draws = (probe.log_q - probe.source_log_q).numpy() + math.log(n) - log_count
    mass = np.exp(np.minimum(log_mass[unreached(log_mass, log_draws)], 200))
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
                    "probability. Train again for longer, with annealing or the strategy 'symmetrize'.",
                    undertrained=True,
                )
                assessment.broken_symmetry = probe.symmetry
                return


def check_symmetric_means(assessment: Assessment, ensemble: Ensemble) -> None:
    """For samples whose q cannot be evaluated again: an exact symmetry must leave every mean as it is."""
    if (selection := ensemble.unprobed()) is None:
        return
    (x, log_density), lattice, at = selection, ensemble.target.lattice, ensemble.target.at

    def averaged(x: Tensor) -> Named:
        terms = lattice.terms(x)
        return lattice.averaged(lattice.measure(x, terms, at), terms, at)

    w, before = Target(lattice, at).log_weight(lattice.terms(x), log_density).softmax(0).numpy(), averaged(x)
    if np.square(w).sum() * FEWEST_WITNESSES**2 > 1:
        return
    for symmetry in (each for each in lattice.symmetries() if each.exact):
        for name, after in averaged(symmetry.apply(x)).items():
            change = (after - before[name]).numpy().reshape(len(w), -1)
            scatter = w[:, None] * (change - w @ change)
            error = np.sqrt(2 * integrated_time(scatter) * np.square(scatter).sum(0))
            if not (
                abs(w @ change) > LARGEST_CHANGE_IN_ERRORS * error + 1e-4 * after.abs().max().item()
            ).any():
                continue
            found = f"The symmetry '{symmetry.name}' changes the mean of '{name}', so"
            if not ensemble.correlated:
                assessment.reject(f"{found} the sampler has dropped a mode. Build the symmetry into it.")
                return
            assessment.doubt(
                name, math.inf, f"{found} the chain has stayed in one phase. Add global moves to it."
            )
