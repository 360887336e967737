import csv
import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import nelsa
import slurm
from files import assert_same_run
from nelsa.studies.crossing import crossing, observable_names
from nelsa.studies.points import parse_axes

QUICK = ["--set=sample.n=2e4", "--set=train.steps=60"]
CHAINS = ["--set=sample.n=2e4", "--set=sampler=wolff"]
TINY = ["--set=lattice.shape=[3,3]", "--set=sample.n=200", "--set=sample.reference=false"]


def table(folder):
    with Path(folder, "table.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.thorough
def test_a_grid_ends_in_one_table_and_points_start_from_their_neighbours(cli):
    outcome = cli(
        "scan", "ising", "--over", "Beta=0.1:0.3:3", "--over", "l=3,4", "--over", "seed=1,2", *QUICK, "--json"
    )
    assert outcome.status == 0
    energies = [row for row in table("ising-scan") if row["observable"] == "energy"]
    assert [(row["beta"], row["l"], row["seed"]) for row in energies] == [
        (b, size, s) for b in ("0.1", "0.2", "0.3") for size in "34" for s in "12"
    ]
    assert all(abs(float(row["value"]) - float(row["exact"])) < 4 * float(row["error"]) for row in energies)
    runs = [nelsa.open(each["file"]) for each in outcome.results]
    assert [run.recipe.train.start and Path(run.recipe.train.start) for run in runs] == [None] * 4 + [
        run.path.resolve() for run in runs[:8]
    ]
    assert nelsa.estimate(runs[:2])[0].n == 40_000


def test_a_failed_point_stops_no_other_and_is_tried_again(cli):
    arguments = [
        "scan",
        "ising",
        "--over",
        "beta=0.2,-1,0.3,0.25",
        "--set=lattice.shape=[4,4]",
        *CHAINS,
        "--out=[b]é s",
    ]
    Path("[b]é s/beta=0.3.h5").mkdir(parents=True)
    outcome = cli(*arguments)
    assert outcome.status == 1
    assert "'beta' should be greater than or equal to 0" in " ".join(outcome.out.split())
    assert [row["beta"] for row in table("[b]é s") if row["verdict"] == "failed"] == ["-1", "0.3"]
    Path("[b]é s/beta=0.3.h5").rmdir()
    cli(*arguments)
    assert [row["beta"] for row in table("[b]é s") if row["verdict"] == "failed"] == ["-1"]


@pytest.mark.physics
def test_a_scan_continues_and_is_the_same_in_several_processes():
    settings = {
        "over": {"beta": np.array([0.3, 0.4]), "L": [3, 4]},
        "overrides": ["sample.n=2e4", "train.steps=30"],
    }
    calls = []

    def stop_once(progress):
        calls.append(progress)
        if len(calls) == 50:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(nelsa.Interrupted):
        nelsa.scan("ising", out="cut", observer=stop_once, **settings)
    resumed = nelsa.scan("ising", out="cut", observer=stop_once, **settings)
    parallel = nelsa.scan("ising", out="whole", jobs=2, **settings)
    assert sum(each.phase == "train" and each.fraction < 1 for each in calls) == 4 * 30
    for one, other in zip(resumed.points, parallel.points, strict=True):
        assert_same_run(one.path, other.path)


@pytest.mark.physics
def test_binder_curves_cross_near_the_critical_point(cli):
    outcome = cli(
        "scan",
        "ising",
        "--over=beta=0.42:0.46:5",
        "--over=L=8,16",
        *CHAINS,
        "--set=sample.n=1e5",
        "--crossing=Binder",
        "--json",
    )
    (found,) = json.loads(outcome.out)["crossings"]
    assert found["error"] < 0.005
    # These sizes shift it by about 0.002.
    assert abs(found["value"] - 0.4407) < 4 * found["error"] + 0.002


def test_the_error_of_a_crossing_covers_it_and_parallel_curves_have_none():
    random, x = np.random.default_rng(0), np.linspace(0, 1, 6)

    def line(values):
        return [
            nelsa.Result(
                {"x": at}, "", 1, "ok", [], {}, {"y": nelsa.Observable(random.normal(y, 0.02), 0.02)}
            )
            for at, y in zip(x, values, strict=True)
        ]

    found = [crossing(line(x**2), line(0.25 + 0 * x), "y", "x") for _ in range(400)]
    assert np.mean([abs(each.value - 0.5) < 2 * each.error for each in found]) > 0.95 - 4 * 0.011
    assert np.mean([abs(each.value - 0.56) < 2 * each.error for each in found]) < 0.7
    assert crossing(line(x), line(x + 1), "y", "x").value is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--over=beta"], "Cannot read the axis"),
        (["--over=beta=1:2"], "Cannot read the axis"),
        (["--over=betta=1,2"], "Did you mean 'beta'"),
        (["--over=beta=0:1:9000", "--over=L=2,3"], "10,000 points"),
        (["--over=beta=1979-05-27"], "cannot take the value 1979-05-27"),
        (["--over=shape=[4,4],[4,07:32:00]"], "'shape' cannot take the value"),
        (["--over=beta=0.3,nan", "--json"], "cannot take the value nan"),
        (["--over=beta=1,2", "--over=L=3,4", "--crossing=bindr"], "Did you mean 'binder'"),
        (["--over=beta=1,2", "--crossing=binder"], "a coupling and two sizes"),
        (["--over=seed=1,2", "--over=L=3,4", "--crossing=binder"], "a coupling and two sizes"),
        (["--over=beta=1,2", "--slurm=short"], "with its value"),
        (["--over=beta=1,2", "--slurm=time=5"], "no sbatch"),
    ],
)
def test_a_bad_scan_is_refused_before_any_work(cli, options, message, monkeypatch):
    monkeypatch.setenv("PATH", "")
    outcome = cli("scan", "ising", *options)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert message in outcome.err
    assert not list(Path().iterdir())


def test_no_point_starts_from_a_network_that_had_nothing_to_learn(cli):
    outcome = cli(
        "scan", "ising", "--over=beta=0,0.1", *TINY, "--set=sample.n=3000", "--set=train.steps=5", "--json"
    )
    assert outcome.results[0]["verdict"] == "ok"
    assert [each["failure"] for each in outcome.results] == [None, None]


def test_an_axis_takes_tables_of_settings(cli):
    samplers = '{name="made"},{name="made",width=2},"wolff"'
    outcome = cli("scan", "ising", f"--over=sampler={samplers}", *TINY, "--set=train.steps=1", "--json")
    found = [nelsa.open(each["file"]).recipe.sampler for each in outcome.results]
    assert [each.name for each in found] == ["made", "made", "wolff"]
    assert found[0].width != found[1].width == 2
    assert Path(outcome.results[1]["file"]).name == "sampler=made+width=2.h5"


@pytest.mark.parametrize(
    ("grid", "values"),
    [
        ("1:24:24", list(range(1, 25))),
        ("16:8:3", [16, 12, 8]),
        (f"{2**60}:{2**60 + 2}:3", [2**60, 2**60 + 1, 2**60 + 2]),
        ("0:1:3", [0.0, 0.5, 1.0]),
        ("1.0:2:2", [1.0, 2.0]),
        ('"c:/a.txt","c:/b.txt"', ["c:/a.txt", "c:/b.txt"]),
    ],
)
def test_a_grid_of_whole_numbers_gives_integers(grid, values):
    assert repr(parse_axes([f"lattice.seed={grid}"])) == repr({"lattice.seed": values})


@pytest.mark.parametrize(
    "lattice",
    [
        {"name": "ising", "beta": 0.3},
        {"name": "potts", "beta": 0.3, "q": 3},
        {"name": "spin-glass", "beta": 0.3},
        {"name": "phi4", "mu2": 1, "lam": 1},
        {"name": "xy", "beta": 0.3},
        {"name": "u1", "beta": 0.3},
        pytest.param({"name": "schwinger", "beta": 0.3, "kappa": 0.1}, marks=pytest.mark.physics),
    ],
    ids=lambda lattice: lattice["name"],
)
def test_the_observables_for_a_crossing_are_known_before_any_work(lattice):
    recipe = {"seed": 1, "lattice": lattice | {"shape": [4, 4]}, "train": {"steps": 0}}
    run = nelsa.run(recipe | {"sample": {"n": 200, "reference": False}})
    assert sorted(observable_names(run.lattice)) == sorted(run.result.observables)


@pytest.mark.thorough
def test_the_lines_go_to_slurm_as_one_array(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{slurm.install(tmp_path / 'bin')}:{os.environ['PATH']}")
    arguments = ["scan", "ising", "--over=beta=0.2,0.3", "--over=L=3,4", *CHAINS, "--slurm=time=90"]
    refused = cli(*arguments, "--slurm=partition=none")
    assert (refused.status, "invalid partition" in refused.err) == (1, True)
    assert cli(*arguments, "--slurm=partition=short", "--slurm=cpus-per-task=4").status == 0
    script = Path("submitted").read_text()
    assert all(
        f"#SBATCH --{each}\n" in script
        for each in ("time=90", "partition=short", "cpus-per-task=4", "array=0-1%2")
    )
    assert all(f"export {each}_NUM_THREADS=4\n" in script for each in ("OMP", "MKL"))
    assert " --ntasks=1 --cpus-per-task=4 " in script
    assert {row["verdict"] for row in table("ising-scan")} == {"ok"}
    assert len(list(Path("ising-scan/slurm").glob("*result.pkl"))) == 2
