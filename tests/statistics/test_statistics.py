import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, strategies as st

from nelsa import toolkit
from nelsa.statistics.notation import with_error


def summary(log_w, pieces=3):
    weights = toolkit.WeightSummary(len(log_w))
    for part in np.array_split(log_w, pieces):
        weights.add(part)
    return weights.assess()


@given(st.integers(2, 60), st.integers(2, 9), st.integers(1, 5))
def test_block_sums_equal_a_direct_jackknife_however_the_stream_is_cut(n, blocks, pieces):
    random = np.random.default_rng(n)
    log_w, values = 3 * random.normal(size=n), random.normal(size=(n, 2))
    sums = toolkit.BlockSums(n, blocks)
    for rows in np.array_split(np.arange(n), min(pieces, n)):
        sums.add(log_w[rows], {"pair": values[rows], "one": np.ones(len(rows))})
    block = np.arange(n) * sums.blocks // n
    for row, kept in enumerate([block >= 0, *(block != each for each in range(sums.blocks))]):
        w = np.exp(log_w[kept])
        assert sums.means()["pair"][row] == pytest.approx(w @ values[kept] / w.sum(), abs=1e-6)
        assert sums.log_mean_weight()[row] == pytest.approx(np.log(w.mean()), abs=1e-6)
    assert sums.constant == {"one"}


def test_jackknife_error_of_a_mean_is_the_standard_error():
    values = np.random.default_rng(0).normal(size=5000)
    replicas = (values.sum() - values) / 4999
    assert toolkit.jackknife_error(replicas) == pytest.approx(values.std(ddof=1) / 5000**0.5, rel=2e-3)


@pytest.mark.parametrize("b", [0.8, 1.5, 4.0])
def test_pareto_k_matches_the_true_tail_and_arviz(b):
    log_w = np.random.default_rng(0).exponential(1 / b, 250_000)
    k = summary(log_w).diagnostics["pareto_k"]
    assert abs(k - 1 / b) < 4 * (1 + 1 / b) / 1500**0.5
    # ArviZ takes pointwise log likelihoods, which are negated log weights.
    assert k == pytest.approx(float(array_stats.psislw(-log_w)[1]), abs=1e-6)


@pytest.mark.parametrize(("b", "verdict"), [(0.8, "unreliable"), (1.6, "heavy-tailed"), (4.0, "ok")])
def test_verdict_follows_the_tail(b, verdict):
    random = np.random.default_rng(0)
    verdicts = [summary(random.exponential(1 / b, 100_000)).verdict for _ in range(20)]
    assert verdicts.count(verdict) >= 16


def test_widened_errors_cover_a_heavy_tail_and_plain_ones_do_not():
    random, plain, widened = np.random.default_rng(0), [], []
    for _ in range(400):
        w = np.exp(random.exponential(1 / 1.5, 20_000))
        if (assessment := summary(np.log(w))).verdict != "unreliable":
            pull = abs(w.mean() - 3) / (w.std() / len(w) ** 0.5)
            plain.append(pull < 2)
            widened.append(pull < 2 * assessment.widening)
    error = (0.95 * 0.05 / len(plain)) ** 0.5
    assert np.mean(plain) < 0.95 - 4 * error < np.mean(widened)


@pytest.mark.parametrize("log_w", [np.zeros(1000), np.repeat([0.0, 0.1, -9.0], [990, 3, 7])])
def test_tied_weights_raise_no_alarm(log_w):
    assert summary(log_w).verdict == "ok"


def test_ess_is_the_fraction_of_effective_samples():
    assert summary(np.log(np.tile([1.0, 3.0], 500))).diagnostics["ess"] == pytest.approx(4 / 5)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (-1.447738, 0.000178, "-1.44774(18)"),
        (1.23456, 0.00996, "1.235(10)"),
        (15.26, 1.2, "15.3(1.2)"),
        (1234.0, 56.0, "1234(56)"),
        (123456.0, 789.0, "1.2346(79)e5"),
        (2.91e-5, 3.2e-7, "2.910(32)e-5"),
        (-1e-9, 0.00073, "0.00000(73)"),
        (0.0, 1.5e-11, "0.0(1.5)e-11"),
    ],
)
def test_errors_are_written_in_brackets(value, error, text):
    assert with_error(value, error) == text
