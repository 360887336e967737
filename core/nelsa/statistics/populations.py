"""Checks on samples that come as independent populations."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nelsa.statistics.blocks import BlockSums
from nelsa.statistics.jackknife import jackknife_error
from nelsa.statistics.verdict import Assessment

FEWEST_POPULATIONS = 16
FEWEST_FAMILIES = 200


class IndependentErrors:
    """The squared errors that the weighted means of a stream would have, if its samples were independent."""

    def __init__(self) -> None:
        self._origins: dict[str, float] = {}
        self._sums: dict[str, np.ndarray] = {}

    def add(self, w: np.ndarray, values: Mapping[str, np.ndarray]) -> None:
        """The weights of all calls have one unit. Vectors are left out."""
        for name, value in values.items():
            if value.ndim == 1:
                moved = w * (value - self._origins.setdefault(name, value[w.argmax()]))
                sums = [each.sum() for each in (w, moved, w * w, w * moved, moved * moved)]
                self._sums[name] = self._sums.get(name, 0) + np.array(sums)

    def variances(self) -> dict[str, float]:
        """sum w^2 (O - <O>)^2 / (sum w)^2"""
        found = {}
        for name, (total, moved, squares, mixed, moved_squares) in self._sums.items():
            mean = moved / total
            found[name] = max(0, moved_squares - 2 * mean * mixed + mean**2 * squares) / total**2
        return found


def assess_populations(sums: BlockSums, independent: IndependentErrors, assessment: Assessment) -> float:
    """Add the findings to `assessment`, and return the tau of a chain whose means would scatter as much.

    That chain has the same weights. The ESS allows for those, so tau must not do so again.
    """
    if (count := sums.effective_blocks()) < FEWEST_POPULATIONS:
        assessment.reject(
            f"Only {count:.0f} of the {sums.blocks} populations count, and {FEWEST_POPULATIONS} are needed, "
            "since errors come from their scatter. Draw more, or anneal more slowly.",
            undersampled=count > FEWEST_POPULATIONS / 4,
        )
        return 0.5
    variances = independent.variances()
    varied = {name: rows for name, rows in sums.means().items() if variances.get(name)}
    times = (jackknife_error(rows[1:]) ** 2 / (2 * variances[name]) for name, rows in varied.items())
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
