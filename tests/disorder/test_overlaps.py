"""The overlaps of one instance, under each kind of sampler."""

import json

import numpy as np
import pytest
from hypothesis import given, strategies

import nelsa
from glasses import GAUSSIAN, binned, solve
from nelsa.analysis import overlaps
from nelsa.spaces.overlap import MOST_BINS, Overlap

NAMES = "overlap_squared", "overlap_binder", "overlap_correlation_length"
NETWORK = {"train": {"steps": 8}, "sample": {"n": 40_000, "reference": False}}


def run_of(lattice=GAUSSIAN, out="run.h5", seed=1, **tables):
    return nelsa.run(
        {"seed": seed, "lattice": lattice, "sample": {"n": 20_001}} | tables, out, overwrite=True
    )


def pulls(result, exact):
    return np.array([(result[name].value - exact[name]) / result[name].error for name in NAMES])


@pytest.mark.parametrize(
    ("lattice", "tables", "beta"),
    [
        (GAUSSIAN, NETWORK, 1.1),
        (GAUSSIAN, {"sampler": {"name": "tempering", "keep_all": True}}, 0.6),
        (GAUSSIAN | {"h": 0.3}, {"sampler": "metropolis"}, 1.1),
        pytest.param(GAUSSIAN, {"sampler": "sequential"}, 0.6, marks=pytest.mark.physics),
        pytest.param(
            {"name": "potts", "q": 3, "shape": [3, 2], "beta": 1.0, "dilution": 0.2},
            {"sampler": "wolff"},
            1.1,
            marks=pytest.mark.physics,
        ),
    ],
)
def test_overlaps_agree_with_enumeration(lattice, tables, beta):
    run = run_of(lattice, **tables)
    for at in (1.0, beta):
        exact, found = solve(run.lattice, at), run.histogram("overlap", beta=at)
        assert abs(pulls(run.estimate(beta=at), exact)).max() < 4
        gaps = found.probability / np.maximum(binned(exact["distribution"], found.values), 1e-300) - 1
        assert np.isfinite(found.error).sum() >= 4
        assert np.nanmax(abs(gaps) / found.error) < 4.5


def test_pairs_without_both_weights_are_caught(monkeypatch):
    run, pairs = run_of(**NETWORK), overlaps._pairs
    monkeypatch.setattr(overlaps, "_pairs", lambda *given: ((log_w / 2, x) for log_w, x in pairs(*given)))
    assert abs(pulls(run.estimate(), solve(run.lattice))).max() > 6


@pytest.mark.physics
@pytest.mark.parametrize("tables", [NETWORK, {"sampler": "metropolis"}, {"sampler": "sequential"}])
def test_the_errors_match_the_scatter(tables):
    runs = (run_of(seed=seed, **tables) for seed in range(30))
    found = np.array([pulls(run.result, solve(run.lattice)) for run in runs])
    assert (abs(found.std(0) - 0.95) < 0.4).all()
    assert abs(found.mean(0)).max() < 4 / 30**0.5


def test_runs_are_joined():
    runs = [run_of(out=f"{seed}.h5", seed=seed, sampler="metropolis") for seed in (1, 2)]
    (joined,) = nelsa.estimate(runs)
    assert abs(pulls(joined, solve(runs[0].lattice))).max() < 4
    assert joined[NAMES[0]].error < 0.85 * runs[0].result[NAMES[0]].error


def test_too_few_pairs_withhold_the_overlaps_alone():
    # So few samples of a chain would not always pass, since its tau is then known only roughly.
    result = run_of(GAUSSIAN | {"beta": 0.2}, train={"steps": 30}, sample={"n": 380}).result
    assert result["energy"].value is not None
    assert result[NAMES[0]].value is None
    assert "Pairs" in result[NAMES[0]].reason


def test_an_error_can_be_asked_of_an_overlap(cli):
    recipe = ["spin-glass", "--set=lattice.shape=[3,3]", "--set=lattice.beta=1", "--set=sampler=metropolis"]
    (result,) = cli("run", *recipe, "--set=sample.n=4000", "--error=overlap_binder=0.003", "--json").results
    assert result["n"] > 4000
    assert result["observables"]["overlap_binder"]["error"] <= 0.003
    assert json.loads(cli("histogram", "spin-glass.h5", "overlap", "--json").out)["values"][0] == -1
    refused = cli("run", *recipe, "--set=sample.configurations=false", "--error=overlap_binder=0.003")
    assert "configurations" in refused.err


def test_a_clean_model_has_no_overlaps(make_run):
    assert not make_run(sampler="wolff", train={}, sample={"n": 2000}).result.observables.keys() & set(NAMES)


@given(strategies.integers(1, 3000))
def test_the_bins_are_symmetric_and_equally_wide(volume):
    overlap = Overlap(nelsa.Geometry.grid([volume]), 2)
    counts = overlap.histograms(np.linspace(-1, 1, volume + 1), np.ones(volume + 1))
    assert counts.tolist() == counts[::-1].tolist()
    assert counts.sum() == volume + 1
    assert len(set(counts[1:-1])) <= 1
    assert len(counts) <= MOST_BINS + 1
