"""Checks on samples that come as independent populations."""

from collections.abc import Mapping

from nelsa.statistics.blocks import BlockSums
from nelsa.statistics.jackknife import jackknife_error
from nelsa.statistics.verdict import Assessment

FEWEST_POPULATIONS = 16


def assess_populations(sums: BlockSums, variances: Mapping[str, float], assessment: Assessment) -> float:
    """Add the findings to `assessment`, and return the tau of a chain whose means would scatter as much."""
    if (count := sums.effective_blocks()) < FEWEST_POPULATIONS:
        assessment.reject(
            f"Only {count:.0f} of the {sums.blocks} populations count, and {FEWEST_POPULATIONS} are needed, "
            "since errors come from their scatter. Draw more, or anneal more slowly."
        )
        return 0.5
    varied = {name: rows for name, rows in sums.means().items() if variances.get(name)}
    times = (sums.n * jackknife_error(rows[1:]) ** 2 / (2 * variances[name]) for name, rows in varied.items())
    tau = assessment.diagnostics["tau"] = float(max([0.5, *times]))
    return tau
