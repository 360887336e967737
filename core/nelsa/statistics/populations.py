"""Checks on samples that come as independent populations."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nelsa.statistics.blocks import BlockSums
from nelsa.statistics.jackknife import jackknife_error
from nelsa.statistics.verdict import Assessment

FEWEST_POPULATIONS = 16
FEWEST_FAMILIES = 200


def assess_populations(sums: BlockSums, variances: Mapping[str, float], assessment: Assessment) -> float:
    """Add the findings to `assessment`, and return the tau of a chain whose means would scatter as much."""
    if (count := sums.effective_blocks()) < FEWEST_POPULATIONS:
        assessment.reject(
            f"Only {count:.0f} of the {sums.blocks} populations count, and {FEWEST_POPULATIONS} are needed, "
            "since errors come from their scatter. Draw more, or anneal more slowly.",
            undersampled=count > FEWEST_POPULATIONS / 4,
        )
        return 0.5
    varied = {name: rows for name, rows in sums.means().items() if variances.get(name)}
    times = (sums.n * jackknife_error(rows[1:]) ** 2 / (2 * variances[name]) for name, rows in varied.items())
    tau = assessment.diagnostics["tau"] = float(max([0.5, *times]))
    return tau


def assess_families(
    sizes: Sequence[int], read: Callable[[str, np.ndarray], np.ndarray], assessment: Assessment
) -> None:
    """For populations of so many samples. `read` gives some rows of the columns "log_w" and "families".

    A valley that the first members seldom reach is lost with their families, and no scatter shows that.
    """
    # All samples of a population have the same weight.
    firsts = np.cumsum([0, *sizes[:-1]])
    log_weights, families = read("log_w", firsts) + np.log(sizes), read("families", firsts)
    shares = np.exp(log_weights - np.logaddexp.reduce(log_weights))
    count = assessment.diagnostics["families"] = float(1 / (shares**2 / families).sum())
    if count < FEWEST_FAMILIES:
        assessment.reject(
            f"Only {count:.0f} families have survived the annealing, and {FEWEST_FAMILIES} are needed. "
            "Raise the sampler's `moves` or `population`, or draw more.",
            undersampled=count > FEWEST_FAMILIES / 8,
        )
