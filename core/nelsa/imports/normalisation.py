"""Whether log q is normalised. A constant added to it moves ln Z, and nothing else."""

import math

import numpy as np
from scipy.special import logsumexp

from nelsa.imports.annealing import MARGIN_IN_ERRORS, log_z_bounds
from nelsa.imports.samples import Samples
from nelsa.interfaces.space import Discrete

REMEDY = "Save the normalised log density, with all its constants."


def check_normalisation(samples: Samples) -> tuple[str | None, float | None]:
    """Why ln Z cannot be believed, if it cannot; and the largest offset of log q that would have passed."""
    assert samples.log_q is not None
    if abs(samples.log_w).max() < 1e-6 * (1 + abs(samples.log_q).max()):
        return f"log_q is just -S, which says nothing of ln Z. {REMEDY}", None
    if (bounds := log_z_bounds(samples)) is None or not np.isfinite(bounds).all():
        return "nelsa cannot check that log_q is normalised for this model, so it gives no ln Z.", None
    log_z = float(logsumexp(samples.log_w)) - math.log(samples.n)
    margin = MARGIN_IN_ERRORS * (samples.weights.std() / math.sqrt(samples.n) + 1 / samples.n)
    low, high = bounds[0] - margin, bounds[1] + margin
    if not low <= log_z <= high:
        return (
            f"The weights give ln Z = {log_z:.3f}, but annealing puts it between {low:.3f} and {high:.3f}. So "
            f"log_q is not normalised, or the samples miss a mode. {REMEDY}"
        ), None
    resolution = max(high - log_z, log_z - low)
    if isinstance(samples.target.lattice.space, Discrete):
        seen, expected, error = _coincidences(samples.hashes, samples.log_q)
        if abs(seen - expected) > MARGIN_IN_ERRORS * error:
            return (
                f"Draws coincide {seen:,.0f} times, where log_q implies {expected:,.0f}. So it is not "
                f"normalised. {REMEDY}"
            ), None
        resolution = min(resolution, MARGIN_IN_ERRORS * error / max(expected, 1e-9))
    return None, resolution


def _coincidences(hashes: np.ndarray, log_q: np.ndarray) -> tuple[float, float, float]:
    """The number of equal pairs of draws, the number that q implies, and the error of their difference."""
    counts, means = np.unique(hashes, return_counts=True)[1], (len(hashes) - 1) * np.exp(log_q.clip(max=1))
    seen = float(counts @ (counts - 1.0))
    # A state with the Poisson mean m adds 2 m^2 + m^3 to the variance. The rest allows for small counts.
    variance = means @ (2 + means) + max(0, seen - means.sum()) + 16
    return seen / 2, float(means.sum()) / 2, math.sqrt(variance) / 2
