"""Tests whether log q is normalised. A constant added to it moves ln Z, and nothing else."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from nelsa.analysis.imports.annealing import MARGIN_IN_ERRORS, log_z_bounds
from nelsa.analysis.imports.samples import Samples, error_of_mean
from nelsa.statistics.verdict import Doubt

REMEDY = "Save the normalised log density, with all its constants."
# A slip in a normalisation is a factor of 2 or more. Smaller offsets than this are not searched for.
RESOLUTION = 0.4
# An error that needs more widening is mere rounding, as when the weights are constant.
WIDEST = 1e6


class Normalisation(NamedTuple):
    #: The doubt about ln Z, if there is any.
    doubt: Doubt | None
    #: The least offset of log q that would be noticed.
    resolution: float | None = None


def check_normalisation(samples: Samples) -> Normalisation:
    """Withholds ln Z if log q is shown to be off, and widens its error if a factor of 2 might go unseen."""
    assert samples.log_q is not None
    if abs(samples.log_w).max() < 1e-6 * (1 + abs(samples.log_q).max()):
        return _withheld(f"log_q is just -S, which says nothing of ln Z. {REMEDY}")
    log_z, resolution = float(logsumexp(samples.log_w)) - math.log(samples.n), math.inf
    scatter = samples.weights.std() / math.sqrt(samples.n)
    if samples.in_populations:
        scatter = error_of_mean(samples.weights)
    elif samples.target.lattice.space.countable:
        seen, expected, error = _coincidences(samples.hashes, samples.log_q)
        if abs(seen - expected) > MARGIN_IN_ERRORS * error:
            return _withheld(
                f"Draws coincide {seen:,.0f} times, where log_q implies {expected:,.0f}. So it is not "
                f"normalised. {REMEDY}"
            )
        resolution = MARGIN_IN_ERRORS * error / expected if expected else math.inf
    margin = MARGIN_IN_ERRORS * (scatter + 1 / samples.n)
    # Annealing is also what shows a mode that the samples miss, so it always has one round.
    for low, high in log_z_bounds(samples):
        if log_z < low - margin or log_z > high + margin:
            return _withheld(
                f"The weights give ln Z = {log_z:.3f}, but annealing puts it between {low:.3f} and "
                f"{high:.3f}. So log_q is not normalised, or the samples miss a mode. {REMEDY}"
            )
        if (resolution := min(resolution, (high - low) / 2)) < max(RESOLUTION, margin):
            return Normalisation(None, resolution + margin)
    # An offset that is just missed is then within three errors.
    widening = 2 * resolution / 3 / max(scatter, 1e-100)
    if widening > WIDEST:
        return _withheld("nelsa cannot confirm that log_q is normalised. If it is, use --unchecked.")
    reason = (
        f"The error is widened, since log_q could be shown to be normalised only to within {resolution:.2g}."
    )
    return Normalisation(Doubt(widening, reason), resolution + margin)


def _withheld(reason: str) -> Normalisation:
    return Normalisation(Doubt(math.inf, reason))


def _coincidences(hashes: np.ndarray, log_q: np.ndarray) -> tuple[float, float, float]:
    """The number of equal pairs of draws, the number that q implies, and the error of their difference."""
    counts, means = np.unique(hashes, return_counts=True)[1], (len(hashes) - 1) * np.exp(log_q.clip(max=1))
    seen = float(counts @ (counts - 1.0))
    # A state with the Poisson mean m adds 2 m^2 + m^3 to the variance. The rest allows for small counts.
    variance = means @ (2 + means) + max(0, seen - means.sum()) + 16
    return seen / 2, float(means.sum()) / 2, math.sqrt(variance) / 2
