import json
import re
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

import nelsa
from nelsa.recipes.registry import components
from nelsa.recipes.settings import settings_of

QUICK = ["--set", "lattice.shape=[4,4]", "--set", "train.steps=60", "--set", "sample.n=5e3"]


def test_run_prints_the_documented_json(cli):
    outcome = cli("run", "ising", *QUICK, "--json")
    assert outcome.status == 0
    assert set(json.loads(outcome.out)["seconds"]) == {"train", "check", "sample", "estimate"}
    (result,) = outcome.results
    assert (result["estimator"], result["n"], result["verdict"], result["reasons"]) == (
        "importance",
        5000,
        "ok",
        [],
    )
    assert set(result["diagnostics"]) >= {"ess", "pareto_k", "pareto_b"}
    energy = result["observables"]["energy"]
    assert abs(energy["value"] - energy["exact"]) < 4 * energy["error"]
    assert "ESS" in outcome.err


def test_the_table_shows_errors_in_brackets_and_markup_stays_text(cli):
    outcome = cli("run", "ising", *QUICK, "--out", "[bold]é :smile:.h5")
    assert re.search(r"energy +-1\.\d+\(\d\d\) +-1\.\d+ +[+-]\d\.\d sigma", outcome.out)
    assert "[bold]é :smile:.h5" in outcome.out


def test_the_same_in_steps(cli):
    assert cli("init").status == 0
    assert cli("train", "ising.toml", *QUICK, "--out", "a/run.h5").status == 0
    assert "no samples yet" in cli("estimate", "a/run.h5").err
    assert cli("sample", "a/run.h5", "-n", "2e3").status == 0
    results = cli("estimate", "a/run.h5", "--at", "beta=0.4:0.5:3", "--at", "beta=0.44", "--json").results
    assert [(each["at"]["beta"], each["n"]) for each in results] == [
        (b, 2000) for b in (0.4, 0.45, 0.5, 0.44)
    ]
    assert cli("sample", "a/run.h5", "--at", "beta=0.46", "--out", "b.h5").status == 0
    assert cli("estimate", "b.h5", "--json").results[0]["at"]["beta"] == 0.46


def test_an_untrained_sampler_is_withheld_with_status_3(cli):
    outcome = cli("run", "ising", "--set", "train.steps=0", "--set", "sample.n=1000", "--json")
    assert outcome.status == 3
    assert outcome.results[0]["observables"]["energy"]["value"] is None
    assert (
        cli("estimate", "ising.h5", "--unchecked", "--json").results[0]["observables"]["energy"]["value"] < 0
    )


def test_nothing_is_overwritten_unasked(cli):
    Path("ising.h5").write_text("precious")
    Path("ising.toml").write_text("precious")
    assert cli("run", "ising", *QUICK, "--out", "ising.h5").status == 2
    assert cli("init").status == 2
    assert cli("run", "ising", *QUICK).status == 0
    assert cli("sample", "ising-2.h5", "--out", "ising.h5").status == 2
    assert Path("ising.h5").read_text() == Path("ising.toml").read_text() == "precious"
    assert cli("run", "ising", *QUICK, "--out", "ising.h5", "--overwrite").status == 0
    assert nelsa.open("ising.h5").n == 5000


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("lattice.betta=0.4", "Did you mean 'beta'"),
        ("trian.steps=1", "Did you mean 'train'"),
        ("sampler.name=multiscal", "Did you mean 'multiscale'"),
        ("estimate.estimator=importanse", "Did you mean 'importance'"),
        ("train.strategies=['aneal']", "Did you mean 'anneal'"),
        ("lattice.beta=nan", "'beta' should be a finite number"),
        ("lattice.beta=-1", "'beta' should be greater than or equal to 0"),
        ("lattice.beta=true", "needs a number"),
        ("lattice.beta=0,44", "'beta' should be a valid number"),
        ("lattice.shape=[0,4]", "'shape' should be greater than or equal to 1"),
        ("lattice.shape=16", "'shape' should be a valid list"),
        ("lattice.shape=[2,2,2,2,2]", "at most 4"),
        ("lattice.shape=[100000,100000]", "memory"),
        ("lattice.boundary=['open']", "one for each"),
        ("lattice={name='ising'}", "'shape' is missing"),
        ("sample.n=1e11", "is free in"),
        ("sample.n=0", "'sample.n'"),
        ("train={steps=1,seconds=1}", "Keep one"),
        ("seed", "Write it as in"),
    ],
)
def test_bad_settings_get_one_message_before_any_work(cli, override, message):
    outcome = cli("run", "ising", "--set", override)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert message in outcome.err
    assert not list(Path().iterdir())


def test_a_batch_that_cannot_fit_in_memory_is_refused(cli):
    outcome = cli("run", "ising", "--set", "lattice.shape=[256,256]", "--set", "train.batch=1048576")
    assert outcome.status == 2
    assert "GB of memory" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run missing.toml", "no file 'missing.toml'"),
        ("run text.txt", "not valid TOML"),
        ("run run-0.h5", "not UTF-8 text"),
        ("run ising --device tpu", "Unknown device"),
        ("run ising --device cuda:99", "no device"),
        ("run ising --out text.txt/run.h5", "not a folder"),
        ("run ising --out . --overwrite", "not a regular file"),
        ("estimate missing.h5", "no run file"),
        ("estimate text.txt", "not a nelsa run"),
        ("estimate foreign.h5", "not a nelsa run"),
        ("estimate cut.h5", "damaged"),
        ("estimate newer.h5", "newer nelsa"),
        ("sample foreign.h5", "not a nelsa run"),
        ("sample run-0.h5 -n 2.5", "integer"),
        ("sample run-0.h5 --at beta=0.5", "--out"),
        ("estimate run-0.h5 --at bta=0.5", "Did you mean 'beta'"),
        ("estimate run-0.h5 --at beta=nan", "finite"),
        ("estimate run-0.h5 --at beta=-1", "greater than or equal to 0"),
        ("estimate run-0.h5 --at beta=1:2", "as in beta=0.1:1:19"),
        ("describe isnig", "Did you mean 'ising'"),
    ],
)
def test_bad_files_and_options_get_one_message(cli, make_run, arguments, message):
    whole = make_run(train={"steps": 0}, sample={"n": 10}).path.read_bytes()
    Path("text.txt").write_text("some notes")
    Path("cut.h5").write_bytes(whole[: len(whole) // 2])
    Path("newer.h5").write_bytes(whole)
    with h5py.File("foreign.h5", "w") as foreign, h5py.File("newer.h5", "a") as newer:
        foreign["data"], newer.attrs["format_version"] = [1], 99
    outcome = cli(*arguments.split())
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert message in outcome.err


@pytest.mark.parametrize("component", components(), ids=lambda each: f"{each.kind}-{each.name}")
def test_every_component_is_listed_and_described(cli, component):
    assert component.name in cli("plugins").out
    outcome = cli("describe", component.name.upper())
    assert outcome.status == 0
    if component.kind != "recipe":
        assert all(setting.name in outcome.out for setting in settings_of(component))


@pytest.mark.parametrize("command", ["--help", "plugins"])
def test_quick_commands_import_nothing_heavy(command):
    program = "from nelsa_cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", program, command],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "h5py", "nelsa.recipes.validation"}


def test_one_observable_over_a_grid_makes_one_table(cli, make_run):
    run = make_run()
    shown = cli("estimate", run.path, "--at", "beta=0.38:0.42:3", "--only", "Specific_Heat").out
    assert ["0.42", str(run.estimate(beta=0.42)["specific_heat"]), "ok"] in map(str.split, shown.splitlines())
    assert "binder" not in shown
    assert "Did you mean 'binder'" in cli("estimate", run.path, "--only", "binde").err
