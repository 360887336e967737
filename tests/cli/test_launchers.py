"""srun, Slurm's job arrays and `scan --jobs`, against stand-ins on this machine."""

import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from submitit.core.utils import DelayedSubmission, JobPaths
from submitit.slurm.slurm import SlurmJobEnvironment

import nelsa
import pretend_gpu
import slurm
from files import assert_same_run
from nelsa.runtime.launcher import follow_launcher, launched_rank, srun_variables
from nelsa.studies.slurm import QueuedLine
from nelsa.studies.work import Line

CHAIN = ["--set=lattice.shape=[4,4]", "--set=sampler=wolff", "--set=sample.n=4000"]
NETWORK = ["lattice.shape=[4,4]", "train.steps=20", "sample.n=2000", "sample.reference=false"]


@pytest.fixture
def cluster(tmp_path):
    """Puts the stand-ins into this process's environment, and undoes whatever else is done to it."""
    with mock.patch.dict(os.environ, slurm.environment(tmp_path / "bin")):
        yield


def srun(*command):
    done = subprocess.run(["srun", "-n", "2", *command], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.physics
def test_the_tasks_of_a_plain_srun_share_one_run(cluster, cli):
    printed = srun(sys.executable, "-m", "nelsa_cli", "run", "ising", *CHAIN, "--json")
    assert json.loads(printed)["files"] == [each.name for each in Path().glob("*.h5")] == ["ising.h5"]
    cli("run", "ising", *CHAIN, "--out=alone.h5")
    assert_same_run("ising.h5", "alone.h5")


@pytest.mark.physics
def test_tasks_with_different_arguments_stay_separate_runs(cluster):
    command = (
        f"exec '{sys.executable}' -m nelsa_cli run ising \"$@\" --set=seed=$SLURM_PROCID -o $SLURM_PROCID.h5"
    )
    srun("sh", "-c", command, "task", *CHAIN)
    assert [(run.recipe.seed, run.n) for run in map(nelsa.open, ["0.h5", "1.h5"])] == [(0, 4000), (1, 4000)]


@pytest.mark.parametrize(
    "place",
    [
        pytest.param({"SLURM_TASK_PID": os.getpid()}, id="batch script"),
        pytest.param({"SLURM_TASK_PID": os.getpid(), "SLURM_STEP_NUM_TASKS": 1}, id="step of one task"),
        pytest.param({"SLURM_TASK_PID": os.getppid(), "SLURM_STEP_NUM_TASKS": 4}, id="shell of a task"),
    ],
)
def test_other_commands_in_an_allocation_run_alone(cluster, place, monkeypatch):
    monkeypatch.setattr(torch.distributed, "TCPStore", lambda *_, **__: pytest.fail("It waits for others."))
    given = {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 4, "SLURM_PROCID": 0, "SLURM_LOCALID": 0} | place
    os.environ.update({name: str(value) for name, value in given.items()})
    follow_launcher(["run", "ising"])
    assert launched_rank() is None


@pytest.mark.parametrize(
    ("nodes", "first"),
    [
        ("a1", "a1"),
        ("a1,b2", "a1"),
        ("gpu[007-009,012],b1", "gpu007"),
        ("r[2,4]n[01-16]-ib,c[1-2]", "r2n01-ib"),
    ],
)
def test_tasks_meet_on_the_first_node_at_a_port_of_their_step(monkeypatch, nodes, first):
    given = {"JOB_ID": "7", "STEP_NODELIST": nodes, "STEP_NUM_TASKS": "8", "PROCID": "5", "LOCALID": "1"}
    found = []
    for step in "01":
        monkeypatch.setattr(os, "environ", {f"SLURM_{k}": v for k, v in (given | {"STEP_ID": step}).items()})
        found.append(srun_variables())
    assert found[0].pop("MASTER_PORT") != found[1]["MASTER_PORT"]
    assert found[0] == {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1", "MASTER_ADDR": first}


@pytest.mark.thorough
def test_omp_num_threads_limits_the_command_whatever_mkl_is_told():
    program = "from nelsa.runtime.launcher import follow_launcher; follow_launcher(['run']); "
    program += "import torch; print(torch.get_num_threads())"
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "1\n"


@pytest.fixture
def worker(monkeypatch, tmp_path):
    """Puts a shell script in the place of the program that `--jobs` starts."""

    def install(script):
        (program := tmp_path / "worker").write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        monkeypatch.setattr(sys, "executable", str(program))

    return install


def test_jobs_share_out_the_cores_and_the_gpus(worker, monkeypatch):
    pretend_gpu.install(monkeypatch, count=3)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 12)
    monkeypatch.setenv("MKL_NUM_THREADS", "64")
    worker('cat > line-$$; echo "$OMP_NUM_THREADS $MKL_NUM_THREADS" > threads-$$')
    nelsa.scan("ising", {"seed": [1, 2, 3]}, "scan", jobs=4, device="cuda")
    assert [each.read_text() for each in Path().glob("threads-*")] == ["4 4\n"] * 3
    devices = sorted(json.loads(each.read_text())["device"] for each in Path().glob("line-*"))
    assert devices == ["cuda:0", "cuda:1", "cuda:2"]


def test_a_killed_job_is_reported_and_a_run_that_it_did_not_replace_is_no_result(cli, worker):
    command = ["scan", "ising", "--over=seed=1,2", *CHAIN, "--json"]
    cli(*command)
    worker("kill -KILL $$")
    outcome = cli(*command, "--set=lattice.beta=0.1", "--overwrite", "--jobs=2")
    assert outcome.status == 1
    assert ["when memory runs out" in each["failure"] for each in outcome.results] == [True, True]


def test_a_slurm_job_that_is_killed_for_memory_says_so(cli, cluster):
    outcome = cli("scan", "ising", "--over=seed=1,2", *CHAIN, "--slurm=mem=1M", "--json")
    assert outcome.status == 1
    assert [
        "too much memory. Ask for more with --slurm mem=" in each["failure"] for each in outcome.results
    ] == [True] * 2


@pytest.fixture
def queued(cluster, monkeypatch):
    """Calls a line here, under submitit's own handlers, with signals at the tenth step of training."""
    os.environ.update(SLURM_JOB_ID="7", SLURM_PROCID="0")
    job = QueuedLine(Line("ising", [("first.h5", NETWORK), ("second.h5", NETWORK)], "cpu"))
    submission = DelayedSubmission(job)
    submission.set_timeout(1, 3)
    handlers = {
        number: signal.getsignal(number) for number in (signal.SIGUSR2, signal.SIGTERM, signal.SIGCONT)
    }
    SlurmJobEnvironment()._handle_signals(JobPaths(Path.cwd(), "7"), submission)

    def call(*numbers):
        steps, run = itertools.count(1), Line.run

        def observe(_):
            for number in numbers if next(steps) == 10 else ():
                signal.raise_signal(number)

        monkeypatch.setattr(Line, "run", lambda line: run(line, observe))
        return job()

    yield call
    for number, handler in handlers.items():
        signal.signal(number, handler)


def assert_saved_at_the_tenth_step():
    assert nelsa.open("first.h5").history()["step"][-1] == 10
    assert [each.name for each in Path().glob("*.h5*")] == ["first.h5"]
    assert not list(Path().glob("*.error"))


@pytest.mark.parametrize("numbers", [["SIGUSR2"], ["SIGTERM", "SIGUSR2"]], ids=["time limit", "preemption"])
def test_work_is_saved_before_its_job_is_queued_again(queued, numbers):
    # Slurm kills a job as it queues it again, so only what is there by then counts.
    Path("bin/scontrol").write_text('#!/bin/sh\necho "$@" > scontrol-calls\ncp first.h5 by-then\n')
    with pytest.raises(SystemExit):
        queued(*(signal.Signals[name] for name in numbers))
    assert_saved_at_the_tenth_step()
    assert Path("scontrol-calls").read_text() == "requeue 7\n"
    assert Path("by-then").read_bytes() == Path("first.h5").read_bytes()


def test_a_failed_requeue_is_no_failure_of_the_point(queued):
    assert "saved its work, but was not queued again" in queued(signal.SIGUSR2)
    assert_saved_at_the_tenth_step()


def test_a_cancelled_job_saves_and_is_not_queued_again(queued):
    with pytest.raises(SystemExit, match="143"):
        queued(signal.SIGTERM)
    assert_saved_at_the_tenth_step()
    assert not Path("scontrol-calls").exists()
