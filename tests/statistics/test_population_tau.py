import numpy as np
import pytest

from nelsa.statistics.blocks import BlockSums
from nelsa.statistics.populations import IndependentErrors, assess_populations
from nelsa.statistics.verdict import Assessment

POPULATIONS, SIZE = 1000, 24


@pytest.mark.parametrize("copies", [1, 6])
def test_tau_counts_the_copies_in_a_population_and_not_the_weights(copies):
    source, n = np.random.default_rng(0), POPULATIONS * SIZE
    values = source.normal(5, 1, n // copies).repeat(copies)
    # These weights alone make the variance of the mean 2.7 times as large.
    log_w = 0.75 * values
    sums, independent = BlockSums(n, groups=[SIZE] * POPULATIONS), IndependentErrors()
    for rows in np.array_split(np.arange(n), 7):
        sums.add(log_w[rows], {"x": values[rows]})
        independent.add(np.exp(log_w[rows]), {"x": values[rows]})
    w = np.exp(log_w) / np.exp(log_w).sum()
    assert independent.variances()["x"] == pytest.approx(np.square(w * (values - w @ values)).sum())
    assert assess_populations(sums, independent, Assessment()) == pytest.approx(copies / 2, rel=0.2)
