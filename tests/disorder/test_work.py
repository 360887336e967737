"""How a disorder average is made, stopped, continued and refused."""

import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import nelsa
from glasses import BIMODAL, GAUSSIAN, solve
from nelsa.runs.disorder import campaign, mixing
from nelsa.runs.disorder.chains import ChainWork
from stops import stop

RECIPE = {"seed": 1, "lattice": BIMODAL, "disorder": {"instances": 24}}
# Its instances need unequal lengths.
UNEVEN = RECIPE | {"lattice": BIMODAL | {"shape": [4, 4]}, "disorder": {"instances": 40, "least_sweeps": 64}}
COLD = {"seed": 1, "lattice": GAUSSIAN | {"shape": [4, 4], "beta": 8.0}, "sampler": "metropolis"}
TOML = '[lattice]\nname = "spin-glass"\nshape = [3, 3]\ndistribution = "bimodal"\nbeta = 1.0\n'
TOML = f"seed = 1\n{TOML}[disorder]\ninstances = 24\n"


def assert_same_table(one, other):
    tables = [nelsa.open(path)._averages.table for path in (one, other)]
    for path, column in tables[0].columns.items():
        np.testing.assert_array_equal(column, tables[1][path], path)


class Killed(BaseException):
    pass


@pytest.mark.physics
def test_a_run_that_is_killed_again_and_again_gives_the_same_numbers(monkeypatch):
    recipe = UNEVEN | {"sampler": "metropolis"}
    assert len(set(nelsa.run(recipe, "whole.h5").instances()["sweeps"])) > 1
    note, notes = campaign.Campaign._note, []

    def dying(*given):
        notes.append(note(*given))
        if len(notes) % 5 == 0:
            raise Killed

    monkeypatch.setattr(campaign.Campaign, "_note", dying)
    monkeypatch.setattr(campaign, "SHARE_OF_SAVING", np.inf)
    for _ in range(20):
        try:
            nelsa.run(recipe, "killed.h5", checkpoint=0)
            break
        except Killed:
            assert not nelsa.open("killed.h5").finished
    assert len(notes) > 10
    assert_same_table("whole.h5", "killed.h5")


def test_a_signal_saves_the_work_and_the_part_is_withheld():
    def observe(_):
        if nelsa.open("spin-glass.h5").n:
            os.kill(os.getpid(), 15)

    with pytest.raises(nelsa.Interrupted):
        nelsa.run(RECIPE | {"disorder": {"instances": 80}}, checkpoint=0, observer=observe)
    part = nelsa.open("spin-glass.h5")
    assert 0 < part.n < 80
    assert part.result["energy"].value is None
    assert "unfinished" in part.result.reasons[0]
    done = nelsa.run(RECIPE | {"disorder": {"instances": 80}})
    assert (done.path.name, done.n, done.result.verdict) == ("spin-glass.h5", 80, "ok")


def test_threads_change_nothing(request):
    nelsa.run(UNEVEN, "one.h5")
    request.getfixturevalue("two_threads")
    nelsa.run(UNEVEN, "two.h5")
    assert_same_table("one.h5", "two.h5")


@pytest.mark.physics
@pytest.mark.parametrize("settings", [[], ["train.steps=30", "disorder.instances=3"]])
def test_processes_change_nothing(settings):
    Path("glass.toml").write_text(TOML)
    launcher = "-m torch.distributed.run --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0"
    command = f"{launcher} --local-addr=127.0.0.1 -m nelsa_cli run glass.toml -o two.h5 --json"
    loopback = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    words = [sys.executable, *command.split(), *(f"--set={each}" for each in settings)]
    done = subprocess.run(words, env=os.environ | loopback, capture_output=True, timeout=400, check=True)
    alone = nelsa.run("glass.toml", "one.h5", overrides=settings)
    assert json.loads(done.stdout)["results"][0]["n"] == alone.n
    assert_same_table("one.h5", "two.h5")


def test_instances_are_added_by_number_and_for_an_error():
    run = nelsa.run(RECIPE, "run.h5")
    before = run.instances()["energy"]
    stop(run.sample, 16, checkpoint=0)
    assert nelsa.open("run.h5").result.n == 24
    assert run.sample(16).n == 40
    np.testing.assert_array_equal(run.instances()["energy"][:24], before)
    assert len(set(run.seeds)) == 40
    goal = 0.7 * run.result["overlap_binder"].error
    again = nelsa.run(RECIPE | {"sample": {"errors": {"overlap_binder": goal}}}, "run.h5")
    assert again.n > 40
    assert again.result["overlap_binder"].error <= goal


@pytest.mark.physics
def test_instances_differ_between_runs_unless_their_first_seed_is_given():
    few = RECIPE | {"disorder": {"instances": 8}}
    changes = [], ["seed=2"], ["lattice.beta=0.9"], ["disorder.first_seed=5"]
    seeds = [nelsa.run(few, f"{k}.h5", overrides=each).seeds for k, each in enumerate(changes)]
    assert len(set(np.ravel(seeds))) == 32
    assert seeds[-1].tolist() == [*range(5, 13)]


def test_an_instance_can_be_run_alone():
    run = nelsa.run(RECIPE, "run.h5")
    with h5py.File("run.h5") as file:
        seed = int(file["instances/seed"][3])
    recipe = {"seed": 1, "lattice": BIMODAL | {"seed": seed}, "sampler": "tempering", "sample": {"n": 10**4}}
    alone = nelsa.run(recipe, "alone.h5").result["energy"]
    assert abs(alone.value - solve(run.instance(seed))["energy"]) < 4 * alone.error


def test_instances_that_never_mix_withhold_the_average():
    run = nelsa.run(COLD | {"disorder": {"instances": 30, "most_sweeps": 512}}, "cold.h5")
    assert run.finished
    assert run.result.verdict == "unreliable"
    assert all(each.value is None for each in run.result.observables.values())
    assert str(run.seeds[run.instances()["unsettled"]][0]) in run.result.reasons[0]
    assert run.histogram().reasons
    assert run.estimate(unchecked=True)["energy"].value < 0


def test_a_rare_unsettled_instance_counts_and_widens_the_errors(monkeypatch):
    monkeypatch.setattr(campaign, "TOLERATED", 1 / 4)
    recipe = RECIPE | {"disorder": {"instances": 24, "first_seed": 0, "most_sweeps": 4096}}
    usual, pilot = nelsa.run(recipe, "usual.h5").result, ChainWork.pilot

    def failing(self, seeds, *rest):
        return np.logical_and((yield from pilot(self, seeds, *rest)), seeds != 7)

    monkeypatch.setattr(ChainWork, "pilot", failing)
    run = nelsa.run(recipe, "hard.h5")
    assert (run.result.verdict, run.result.n) == ("heavy-tailed", 24)
    assert run.instances()["sweeps"][7] == 4096 > np.median(run.instances()["sweeps"])
    assert run.result["energy"].error > 1.1 * usual["energy"].error


def test_the_ensemble_catches_what_the_pilots_miss(monkeypatch, caplog):
    monkeypatch.setattr(ChainWork, "_has_mixed", lambda *_: True)
    result = nelsa.run(COLD | {"disorder": {"instances": 8, "least_sweeps": 64}}, "cold.h5").result
    assert "twice as long" in caplog.text
    assert result.diagnostics["most_sweeps"] == 64 * campaign.MOST_EFFORT
    assert result.verdict == "unreliable"
    assert "remember" in result.reasons[0]


def test_logarithmic_binning_catches_a_drift():
    averages = nelsa.run(RECIPE, "run.h5")._averages
    assert mixing.ensemble_faults(averages.table, averages.rows) == []
    averages.table["earlier/overlap2"][:] *= 0.8
    assert "'overlap2' still drifts" in mixing.ensemble_faults(averages.table, averages.rows)[0]


def test_memory_tells_slow_chains_from_quick_ones():
    noise = np.random.default_rng(0).normal(size=(4, 32, 500))

    def share_passed(series):
        return np.mean([mixing.is_within(each, mixing.LIMITS) for each in mixing.memories(series).T])

    assert abs(mixing.memories(noise).mean()) < 0.005
    assert share_passed(noise) > 0.99
    assert share_passed(noise.cumsum(1)) < 0.05
    assert share_passed(np.full((4, 32, 1), 0.1)) == 1


def test_the_commands_work_on_it(cli):
    Path("glass.toml").write_text(TOML)
    first = cli("run", "glass.toml", "--json")
    assert json.loads(first.out).keys() == {"method", "choices", "results", "seconds", "files"}
    assert cli("estimate", "glass.h5", "--json").results == first.results
    grid = cli("estimate", "glass.h5", "--at", "beta=0.7:1:3", "--only", "overlap_squared", "--json").results
    assert np.diff([each["observables"]["overlap_squared"]["value"] for each in grid]).min() > 0
    assert cli("estimate", "glass.h5", "--at", "beta=3").status == 3
    assert sum(json.loads(cli("histogram", "glass.h5", "--json").out)["raw"]) == pytest.approx(1)
    assert "32 instances" in cli("sample", "glass.h5", "-n", 8).out
    for words in (
        "export glass.h5 -o out.csv",
        "diagnose glass.h5",
        "histogram glass.h5 energy",
        "histogram glass.h5 --states",
        "estimate glass.h5 --at h=0.1",
        "estimate glass.h5 glass.h5",
        "estimate glass.h5 --estimator nmcmc",
        "sample glass.h5 --out new.h5",
        "train glass.toml",
        "run spin-glass --set train.start=glass.h5",
    ):
        refused = cli(*words.split())
        assert (refused.status, "disorder average" in refused.err) == (2, True), words


@pytest.mark.physics
def test_it_is_a_point_of_a_scan():
    recipe = RECIPE | {"disorder": {"instances": 8}}
    first, again = (nelsa.scan(recipe, {"L": [2, 3]}, "scan") for _ in range(2))
    assert [point.result.n for point in first.points] == [8, 8]
    assert first.rows() == again.rows()
    figure = nelsa.figures.against_temperature([point.path for point in first.points])
    drawn = figure.axes[0].containers[1].lines[0]
    assert drawn.get_ydata()[0] == first.points[1].result["overlap_correlation_length"].value / 3


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"lattice": {"name": "ising", "shape": [4, 4], "beta": 0.4}}, "no disorder"),
        ({"lattice": {"name": "u1", "shape": [4, 4], "beta": 1}}, "no disorder"),
        ({"disorder": {"instances": 1}}, "instances"),
        ({"disorder": {"instances": 8, "least_sweeps": 512, "most_sweeps": 64}}, "least_sweeps"),
        ({"disorder": {"instances": 8, "most_sweeps": 512}, "sampler": "sequential"}, "Only a Markov chain"),
        ({"sample": {"errors": {"log_z": 0.1}}}, "no ln Z"),
        ({"sample": {"errors": {"overlap": 0.1}}}, "no observable"),
        ({"estimate": {"estimator": "raw"}}, "estimator"),
    ],
)
def test_bad_recipes_are_refused_before_any_work(tables, message):
    with pytest.raises(nelsa.InputError, match=message):
        nelsa.run(RECIPE | tables, "run.h5")
    assert list(Path().iterdir()) == []


def test_a_damaged_table_is_refused():
    nelsa.run(RECIPE, "run.h5")
    with h5py.File("run.h5", "r+") as file:
        file["instances/means/e"][3, 0] = 0
    with pytest.raises(nelsa.InputError, match="damaged"):
        nelsa.open("run.h5")
