"""The tables [observables] and [derived]."""

import csv
import json
import shutil
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from scipy.special import softmax

import nelsa
from nelsa.recipes import definitions
from oracles import all_configurations, assert_agrees, grid_bonds, ising_hamiltonian
from stops import ISING, listing, small, stop

SCRIPT = """
from pathlib import Path

Path("ran").touch()


def diagonal(x):
    return (x * x.roll((1, 1), (1, 2))).mean((1, 2))


def rows(x):
    return x.numpy().mean(2) ** 2
"""
RECIPE = """
seed = 1
lattice = { name = "ising", shape = [4, 4], beta = 0.4 }
sampler = "wolff"
sample.n = 4000

[observables]
bond = "mean(x * roll(x, 1, 0))"
diagonal = "mine.py"
squares = "mine.py:rows"

[derived]
ratio = "diagonal / bond"
scaled = "beta * V * (squares[0] - abs_magnetization^2)"
per_site = "log_z / V"
"""


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.physics)


@cache
def expected(beta):
    x = all_configurations((4, 4)).numpy().astype(float)
    p = softmax(-beta * ising_hamiltonian(x, grid_bonds((4, 4))))
    bond, diagonal = (p @ (x[:, 0, 0] * x[:, 1, k]) for k in (0, 1))
    squares = p @ x[:, 0].mean(1) ** 2
    scaled = beta * 16 * (squares - (p @ abs(x.mean((1, 2)))) ** 2)
    return {
        "bond": bond,
        "diagonal": diagonal,
        "squares[3]": squares,
        "ratio": diagonal / bond,
        "scaled": scaled,
    }


@pytest.fixture
def recipe():
    Path("mine.py").write_text(SCRIPT)
    Path("mine.toml").write_text(RECIPE)
    return "mine.toml"


@pytest.fixture
def restart():
    """Forgets the user's code, as a new process does."""

    def forget():
        definitions._given.clear()
        Path("ran").unlink(missing_ok=True)

    return forget


@pytest.mark.parametrize(
    ("settings", "beta"),
    [
        slow(["sampler=multiscale", "train.steps=60", "sample.configurations=false"], 0.42),
        slow(["sampler=metropolis"], 0.38),
        (["sampler={name='tempering', keep_all=true}", "sample.configurations=false"], 0.15),
        slow(["sampler=sequential", "sample.n=20000"], 0.15),
    ],
)
def test_they_agree_with_enumeration_on_every_kind_of_sampler(recipe, restart, settings, beta):
    made = nelsa.run(recipe, "a.h5", overrides=settings).result
    assert_agrees(made, expected(0.4))
    assert ("per_site" in made.observables) == ("log_z" in made.observables)
    restart()
    run = nelsa.open("a.h5")
    assert run.result == made
    assert_agrees(run.estimate(beta=beta), expected(beta))
    assert not Path("ran").exists()


def test_errors_are_those_of_the_models_own_and_samples_are_unchanged():
    tables = {
        "observables": {"m": "abs(spin_sum) / V", "m2": "m^2", "also": lambda x: x.mean((1, 2)).abs()},
        "derived": {"chi": "beta * V * (m2 - also^2)"},
    }
    plain, run = nelsa.run(small("wolff"), "a.h5"), nelsa.run(small("wolff", **tables), "b.h5")
    assert torch.equal(plain.configurations(), run.configurations())
    ours, theirs = run.estimate(beta=0.42)["chi"], plain.estimate(beta=0.42)["susceptibility"]
    assert (ours.value, ours.error) == pytest.approx((theirs.value, theirs.error))
    twice = run.measure(lambda x: {"m": x[:, 0, 0]}, lambda means: {"twice": 2 * means["chi"]})
    assert twice.observables.keys() == twice.own == {"m", "twice"}
    assert run.result.own == {"m", "m2", "also", "chi"}
    assert twice["twice"].value == pytest.approx(2 * run.result["chi"].value)


def test_no_analysis_runs_the_users_code(cli, recipe, restart):
    nelsa.run(recipe, "a.h5", overrides=["sampler=multiscale", "train.steps=60"])
    restart()
    assert "diagonal" in cli("estimate", "a.h5", "--at", "beta=0.41").out
    histogram = json.loads(cli("histogram", "a.h5", "diagonal", "--json").out)
    assert histogram["values"][-1] == 1
    assert cli("diagnose", "a.h5").status == 0
    for name in ("a.csv", "a.json.gz"):
        assert cli("export", "a.h5", "--out", name, "--at", "beta=0.41").status == 0
    with Path("a.csv").open() as file:
        rows = list(csv.DictReader(file))
    mean = np.mean([float(row["weight"]) * float(row["squares[1]"]) for row in rows])
    assert mean == pytest.approx(nelsa.open("a.h5").estimate(beta=0.41)["squares[1]"].value)
    assert not Path("ran").exists()


@pytest.mark.physics
def test_a_report_shows_them_and_runs_no_code(recipe, restart):
    nelsa.run(recipe, "a.h5")
    restart()
    nelsa.report("a.h5", "a.html")
    assert "<td>squares[2]</td>" in Path("a.html").read_text()
    assert not Path("ran").exists()


def test_more_samples_need_the_file_as_it_was(cli, recipe, restart):
    nelsa.run(recipe, "a.h5")
    before = Path("a.h5").read_bytes()
    for change, message in [
        (lambda: Path("mine.py").write_text(SCRIPT.replace("** 2", "** 4")), "has changed"),
        (Path("mine.py").unlink, "is not in the current folder"),
    ]:
        restart()
        change()
        refused = cli("sample", "a.h5", "-n", 1000)
        assert (refused.status, Path("ran").exists(), Path("a.h5").read_bytes()) == (2, False, before)
        assert message in refused.err
    with h5py.File("a.h5") as file:
        (text,) = file["inputs"].values()
        Path("mine.py").write_bytes(b"\xef\xbb\xbf# Restored\r\n" + text[:].tobytes().replace(b"\n", b"\r\n"))
    assert cli("sample", "a.h5", "-n", 1000).status == 0
    assert nelsa.open("a.h5").n == 5000
    assert_agrees(nelsa.open("a.h5").result, expected(0.4))


def test_a_run_cannot_name_code_outside_the_current_folder(recipe, restart, monkeypatch):
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    nelsa.run("../mine.toml", "a.h5")
    restart()
    with pytest.raises(nelsa.InputError, match="not in the current folder"):
        nelsa.open("a.h5").sample(100)
    assert listing() == ["a.h5"]


@pytest.mark.physics
def test_a_run_resumes_with_the_same_code_only(recipe, restart):
    settings = {"overrides": ["sampler=multiscale", "train.steps=20", "sample.n=40000"], "checkpoint": 0}
    whole = nelsa.run(recipe, "whole.h5", **settings)
    stop(nelsa.run, recipe, "a.h5", **settings)
    restart()
    Path("mine.py").write_text(SCRIPT.replace("** 2", "** 4"))
    with pytest.raises(nelsa.InputError, match="no run of this recipe"):
        nelsa.run(recipe, "a.h5", **settings)
    Path("moved").mkdir()
    Path("moved/mine.py").write_text(SCRIPT)
    assert nelsa.run(shutil.copy(recipe, "moved"), "a.h5", **settings).result == whole.result


def test_a_change_in_what_a_function_reads_is_found(restart):
    power = [2]
    given = small("wolff", observables={"m": lambda x: x.mean((1, 2)) ** power[0]})
    assert nelsa.run(given, "a.h5").sample(500).n == 2500
    power[0] = 4
    with pytest.raises(nelsa.InputError, match="no longer gives"):
        nelsa.open("a.h5").sample(500)
    restart()
    with pytest.raises(nelsa.InputError, match="was given in Python"):
        nelsa.open("a.h5").sample(500)


def test_only_runs_with_the_same_observables_are_pooled():
    formulas = ["mean(x)^2", "mean(X) ** 2", "mean(x)^4"]
    runs = [
        nelsa.run(small("wolff", seed=k, observables={"m": each}), f"{k}.h5")
        for k, each in enumerate(formulas)
    ]
    pooled = nelsa.estimate(runs[:2])[0]["m"].value
    assert pooled == pytest.approx((runs[0].result["m"].value + runs[1].result["m"].value) / 2)
    for other in (runs[2], nelsa.run(small("wolff", seed=9), "plain.h5")):
        with pytest.raises(nelsa.InputError, match="differ in their observable 'm'"):
            nelsa.estimate([other, runs[0]])


def test_an_import_in_one_phase_withholds_only_what_the_symmetry_changes(recipe, restart):
    x = nelsa.run(small("wolff", n=8000, lattice=ISING | {"beta": 0.65}), "source.h5").configurations()
    np.save("up.npy", (x * (x.sum((1, 2), keepdim=True) >= 0).to(x.dtype).mul(2).sub(1)).numpy())
    Path("mine.py").write_text(SCRIPT + "def corner(x):\n    return x[:, 0, 0]\n")
    nelsa.import_ensemble(
        recipe, "up.npy", "a.h5", overrides=["observables.corner=mine.py", "lattice.beta=0.65"]
    )
    restart()
    result = nelsa.open("a.h5").result
    assert_agrees(result, expected(0.65))
    assert result["corner"].value is result["magnetization"].value is None


@pytest.mark.parametrize("sampler", ["multiscale", slow("wolff"), slow("sequential")])
def test_a_value_that_is_not_finite_withholds_only_what_rests_on_it(sampler):
    tables = {"observables": {"log_m": "log(abs(mean(x)))"}, "derived": {"typical": "exp(log_m)"}}
    result = nelsa.run(
        small(sampler, n=8000, sample={"reference": True}, train={"steps": 40}, **tables)
    ).result
    assert_agrees(result, {"energy": result["energy"].exact})
    assert result["log_m"].value is result["typical"].value is None
    assert "not finite" in result["log_m"].reason
    assert ("covered_share" in result.diagnostics) == (sampler == "multiscale")
    json.dumps(result.as_dict(), allow_nan=False)


@pytest.mark.physics
def test_a_scan_in_two_processes_and_a_chosen_method_have_them(recipe):
    nelsa.scan(recipe, {"beta": [0.3, 0.4]}, "scan", jobs=2)
    with Path("scan/table.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["observable"] == "ratio"]
    assert len(rows) == 2
    for row in rows:
        assert abs(float(row["value"]) - expected(float(row["beta"]))["ratio"]) < 4 * float(row["error"])
    Path(recipe).write_text(RECIPE.replace('sampler = "wolff"', "sample.errors.ratio = 0.001"))
    result = nelsa.run(recipe).result
    assert_agrees(result, expected(0.4))
    assert result["ratio"].error <= 0.001


@pytest.mark.physics
def test_requested_errors_and_growth_take_them():
    tables = {"observables": {"far": "x[0, 0] * x[7, 7]"}, "derived": {"twice": "2 * far"}}
    given = small(lattice=ISING | {"shape": [8, 8]}, train={"steps": 120, "grow": 1}, **tables)
    run = nelsa.run(given, "a.h5", overrides=["sample.errors.twice=0.02"])
    assert run.n > 2000
    assert run.result["twice"].error <= 0.02


def failing_later(x):
    if len(x) > 100:
        raise ValueError("too many")
    return x[:, 0, 0]


def test_a_function_that_fails_in_the_draw_is_named():
    with pytest.raises(nelsa.RunError, match=r"observables\.late.*too many \(line \d+ of test_own"):
        nelsa.run(small(observables={"late": failing_later}), "a.h5")


@pytest.mark.parametrize(
    ("table", "name", "given", "message"),
    [
        ("observables", "Energy", "mean(x)", "'energy' is taken"),
        ("observables", "bond_sum", "mean(x)", "is taken"),
        ("derived", "beta", "energy", "is taken"),
        ("observables", "a/b", "mean(x)", "cannot be a name"),
        ("observables", "a", "beta * mean(x)", r"belong in \[derived\]"),
        ("observables", "a", "mean(x", "cannot read"),
        ("observables", "a", "sqrt(-2 - x)", "not finite on any"),
        ("observables", "a", 3, "must be a formula"),
        ("observables", "a", "absent.py:f", "Cannot read"),
        ("observables", "a", "mine.py:diagonl", "Did you mean 'diagonal'"),
        ("observables", "a", "broken.py", "not valid Python.*line 2"),
        ("observables", "a", "raising.py", r"ModuleNotFoundError.*line 1 of raising\.py"),
        ("observables", "a", lambda x: x.mean(), "first axis"),
        ("observables", "a", lambda x: {"m": x[:, 0, 0]}, "as a dict"),
        ("observables", "a", lambda x: x[:, 0, 0] * 1j, "real numbers"),
        ("observables", "a", lambda x: x[:, 9, 9], "raised IndexError"),
        ("observables", "a", lambda x: (x * x.roll(1, 0)).mean((1, 2)), "other samples"),
        ("observables", "a", lambda x: torch.rand(len(x)), "on chance"),
        ("observables", "a", lambda x: x.flatten(1).repeat(1, 300), "4,800 entries"),
        ("derived", "a", "enrgy^2", "Did you mean 'energy'"),
        ("derived", "a", "energy > 0", "has no error"),
        ("derived", "a", "mine.py:rows", "must be a formula"),
    ],
)
def test_bad_definitions_are_refused_before_any_work(recipe, table, name, given, message):
    Path("broken.py").write_text("import math\ndef a(x:\n")
    Path("raising.py").write_text("import absent_package\n")
    with pytest.raises(nelsa.InputError, match=message):
        nelsa.run(small(**{table: {name: given}}), "a.h5", observer=pytest.fail)
    assert not list(Path().glob("*.h5*"))
