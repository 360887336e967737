"""From a real scan to its critical point."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import nelsa
from nelsa.studies.scaling.curves import error_of

CRITICAL = 0.44068679
ISING = {
    "seed": 1,
    "lattice": {"name": "ising"},
    "sampler": "wolff",
    "sample": {"n": 10_000, "reference": False},
    "derived": {"ratio": "abs_magnetization**2 / magnetization_squared"},
}


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return nelsa.scan(ISING, {"beta": [0.41, 0.47], "L": [4, 6, 8, 12]}, tmp_path_factory.mktemp("ising"))


@pytest.fixture
def folder(scan):
    return shutil.copytree(scan.points[0].path.parent, Path("runs"))


def study(lattice, over, n=30_000, **tables):
    recipe = {"seed": 1, "lattice": lattice, "sample": {"n": n, "reference": False}} | tables
    return nelsa.scaling(nelsa.scan(recipe, over, "runs"))


def assert_agrees(estimate, known, largest_error):
    assert abs(estimate.value - known) < 4 * estimate.error
    assert estimate.error < largest_error


@pytest.mark.physics
def test_the_command_gives_the_critical_point_and_its_figures(cli, folder):
    Path(folder, "scaling").mkdir()
    Path(folder, "scaling/kosterlitz-thouless.pdf").write_text("stale")
    outcome = cli("scaling", folder, "--json", "--format=svg", "--plot=Ratio")
    report = json.loads(outcome.out, parse_constant=pytest.fail)
    assert (outcome.status, report["verdict"], report["transition"]) == (0, "ok", "continuous")
    for name, known in {"critical": CRITICAL, "nu": 1, "gamma_over_nu": 1.75}.items():
        assert_agrees(nelsa.Observable(**report[name]), known, 0.15 * known)
    names = "crossings", "drift", "collapse", "ratio-by-size"
    assert {each.name for each in Path(folder, "scaling").iterdir()} == {
        f"{name}.{end}" for name in names for end in ("svg", "csv")
    }
    with Path(folder, "scaling/collapse.csv").open(encoding="utf-8", newline="") as file:
        drawn = [
            float(row["(beta - beta_c) L^(1/nu)"])
            for row in csv.DictReader(file)
            if row["series"] == "L = 12"
        ]
    assert drawn[0] == pytest.approx((0.41 - report["critical"]["value"]) * 12 ** (1 / report["nu"]["value"]))


def test_the_curves_are_those_of_the_multi_histogram_estimator_for_an_own_observable_too(scan):
    found = nelsa.scaling(scan, observables=["RATIO", "correlation_length/l"])
    assert found.observables == ["ratio", "correlation_length/L"]
    assert_agrees(found.critical, CRITICAL, 0.02)
    runs = [each.path for each in scan.points if each.settings["L"] == 8]
    (joined,) = nelsa.estimate(runs, [{"beta": 0.437}], "multi-histogram")
    for key, name, unit in (("given:ratio", "ratio", 1), ("length", "correlation_length", 8)):
        rows = unit * found.evidence.curves[key][8].near(0.437)(0.437)
        assert rows[0] == pytest.approx(joined[name].value, abs=0.02 * joined[name].error)
        assert error_of(rows) == pytest.approx(joined[name].error, rel=0.3)


def test_failed_points_are_reported(cli, folder):
    Path(folder, "beta=0.47_L=4.error").write_text("The disk was full.")
    Path(folder, "beta=0.41_L=6.h5").unlink()
    nelsa.run(
        ISING | {"lattice": {"name": "ising", "shape": [6, 6], "beta": 0.41}},
        Path(folder, "beta=0.41_L=6.h5"),
        overrides=["sample.n=20"],
    )
    outcome = cli("scaling", folder, "--no-draw")
    assert "beta=0.47_L=4.h5: The disk was full." in outcome.out
    assert "beta=0.41_L=6.h5: " in outcome.out
    assert not Path(folder, "scaling").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--where=L=4,6"], "too small to fit"),
        (["--where=L=7:20"], "too small to fit"),
        (["--where=beta=0.41"], "2 or more values of beta"),
        (["--where=beta=3"], "Choose from: 0.41, 0.47"),
        (["--where=bet=3"], "Did you mean 'beta'"),
        (["--observable=bindr"], "Did you mean 'binder'"),
        (["--order=nothing"], "no observable 'nothing'"),
        (["--omega=nan"], "omega must lie"),
        (["--format=gif"], "cannot be saved as 'gif'"),
    ],
)
def test_a_bad_request_is_refused_before_any_work(cli, scan, options, message, monkeypatch):
    monkeypatch.setattr("nelsa.studies.scaling.api.measure_curves", pytest.fail)
    outcome = cli("scaling", scan.points[0].path.parent, *options)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert message in outcome.err


@pytest.mark.parametrize(
    ("lattice", "over", "message"),
    [
        ({}, {"shape": [[2, 2], [3, 4], [4, 4]]}, "one aspect ratio"),
        ({}, {"J": [1, 2], "beta": [0.1, 0.2, 0.3]}, "--where J=1.0"),
        ({"dilution": 0.2}, {"L": [3]}, r"\[disorder\] table"),
    ],
)
def test_runs_that_make_no_study_are_refused(lattice, over, message):
    with pytest.raises(nelsa.InputError, match=message):
        study({"name": "ising", "shape": [2, 2], "beta": 0.3} | lattice, over, 20, sampler="wolff")


def test_a_folder_without_a_scan_is_refused(cli):
    assert "There is no folder" in cli("scaling", "absent").err
    assert "no finished run" in cli("scaling", ".").err


@pytest.mark.physics
def test_a_study_gets_the_chain_and_keeps_no_configurations_unless_the_recipe_says_so():
    recipe = {"seed": 1, "lattice": {"name": "ising"}, "sample": {"n": 200, "reference": False}}
    first = nelsa.scan(recipe, {"beta": [0.3, 0.31], "L": [3, 4, 17]}, "runs")
    filled = [nelsa.open(each.path).recipe for each in first.points]
    assert {(each.sampler.name, each.sample.configurations) for each in filled} == {("wolff", False)}
    before = first.points[0].path.read_bytes()
    assert nelsa.scan(recipe, {"beta": [0.3], "L": [3]}, "runs").points[0].path.read_bytes() == before

    own = ["sampler=metropolis", "sample.configurations=true"]
    named = nelsa.scan(recipe, {"beta": [0.3, 0.31], "L": [3, 4, 17]}, "named", overrides=own)
    run = nelsa.open(named.points[-1].path)
    assert (run.method, len(run.configurations())) == ("metropolis", 200)


SMALL = [6, 8, 12, 16, 24]


@pytest.mark.physics
def test_the_potts_model_is_continuous_with_three_states():
    found = study({"name": "potts", "q": 3}, {"beta": [0.97, 1.0, 1.03], "L": [4, *SMALL]})
    assert_agrees(found.critical, np.log(1 + np.sqrt(3)), 0.002)
    assert_agrees(found.nu, 5 / 6, 0.06)


@pytest.mark.physics
def test_the_potts_model_is_first_order_with_ten_states():
    found = study(
        {"name": "potts", "q": 10},
        {"beta": [1.38, 1.41, 1.44], "L": [6, 8, 10, 12]},
        100_000,
        sampler="wolff",
    )
    assert (found.transition, found.nu.value) == ("first-order", None)


@pytest.mark.physics
@pytest.mark.parametrize(
    ("lattice", "betas", "known"),
    [
        ({"name": "xy"}, [1.05, 1.12, 1.19], 1.1199),
        ({"name": "clock-model", "q": 6}, [1.04, 1.11, 1.18], 1.11),
        ({"name": "xy", "geometry": "triangular"}, [0.64, 0.68, 0.72], 0.68),
    ],
    ids=["xy", "clock", "triangular"],
)
def test_planar_spins_have_a_kosterlitz_thouless_transition(lattice, betas, known):
    """Only the first value is precise. The others are the literature's, to about their last digit."""
    found = study(lattice, {"beta": betas, "L": SMALL}, 20_000)
    assert (found.transition, found.nu.value) == ("kosterlitz-thouless", None)
    assert_agrees(found.critical, known, 0.02)


@pytest.mark.physics
@pytest.mark.parametrize(
    ("lattice", "betas"),
    [
        ({"name": "ising"}, [0.3, 0.35, 0.4]),
        ({"name": "ising"}, [0.5, 0.55, 0.6]),
        ({"name": "heisenberg"}, [1.2, 1.5, 1.8]),
    ],
    ids=["hot", "cold", "heisenberg"],
)
def test_no_transition_is_found_where_there_is_none(lattice, betas):
    found = study(lattice, {"beta": betas, "L": [8, 12, 20]}, 10_000)
    assert (found.transition, found.critical.value, found.nu.value) == (None, None, None)
    assert "brackets no transition" in found.reasons[0]


@pytest.mark.physics
def test_an_antiferromagnet_scales_in_its_staggered_order_along_any_coupling():
    # With four sizes, one poor fit leaves forms with one degree of freedom, whose errors are 3 times wider.
    over = {"J": [-0.47, -0.44, -0.41], "L": [6, 8, 12, 16, 24]}
    found = study({"name": "ising", "beta": 1}, over, sampler="metropolis")
    assert found.observables == ["correlation_length/L", "order_binder"]
    assert_agrees(found.critical, -CRITICAL, 0.003)


@pytest.mark.physics
def test_a_coupling_that_cannot_be_reweighted_is_interpolated():
    over = {"J": [0.94, 1.0, 1.06, 1.12, 1.18, 1.24], "shape": [[size, size] for size in (6, 8, 12, 18)]}
    found = study({"name": "xy", "beta": 1}, over, 10_000)
    assert "polynomials join the points" in " ".join(found.reasons)
    assert_agrees(found.critical, 1.1199, 0.03)


@pytest.mark.physics
def test_a_glass_needs_one_run_for_each_size():
    lattice = {"name": "spin-glass", "shape": [4, 4, 4], "distribution": "bimodal", "beta": 1.3}
    recipe = {"seed": 1, "lattice": lattice, "disorder": {"instances": 1024}}
    found = nelsa.scaling(nelsa.scan(recipe, {"L": [3, 4, 6]}, "runs"))
    assert found.evidence.parts.labels["binder"] == "overlap_binder"
    if found.critical.value is not None:
        assert_agrees(found.critical, 1 / 1.1019, 0.5)
    result = nelsa.open("runs/L=4.h5").estimate(beta=0.9)["overlap_binder"]
    (value,), (error,) = found.evidence.curves["binder"][4].sampled(np.array([0.9]))
    assert (value, error) == pytest.approx((result.value, result.error), abs=0.15 * result.error)
