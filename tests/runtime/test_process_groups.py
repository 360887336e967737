"""Two processes over the loopback interface."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import nelsa
from files import assert_same_run, contents
from group_member import GRADIENT_CASES, RUNS, SEED, gradient_case
from nelsa.runtime.streams import generator, stream_seed
from oracles import assert_agrees

pytestmark = pytest.mark.thorough

ENVIRONMENT = os.environ | {
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
]


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    """The folder in which two ranks have done all that `group_member` asks."""
    folder = tmp_path_factory.mktemp("processes")
    subprocess.run(
        [*TORCHRUN, Path(__file__).parents[1] / "support/group_member.py"],
        cwd=folder,
        env=ENVIRONMENT,
        check=True,
        timeout=400,
    )
    return folder


@pytest.mark.parametrize("case", GRADIENT_CASES)
def test_two_ranks_give_the_gradient_of_one_on_the_joined_batch(processes, case, monkeypatch):
    sampler, target, gradient = gradient_case(case)
    method = "training_sample" if "reinforce" in case else "differentiable_sample"
    draw = getattr(sampler, method)

    def joined(n, target, _, *more):
        parts = [draw(n // 2, target, generator(stream_seed(SEED, 0, part)), *more) for part in range(2)]
        return nelsa.Draw(*map(torch.cat, zip(*parts, strict=True)))

    monkeypatch.setattr(sampler, method, joined)
    gradient.backward(target, 64, nelsa.Context(sampler, torch.Generator()))
    expected = torch.cat([weight.grad.flatten() for weight in sampler.parameters()]).numpy()
    for rank in range(2):
        assert np.load(processes / f"{case}-{rank}.npy") == pytest.approx(
            expected, abs=1e-5 * float(abs(expected).max())
        )


@pytest.mark.parametrize("name", RUNS)
def test_every_gradient_and_strategy_ends_in_one_right_run(processes, name):
    run = nelsa.open(processes / f"{name}.h5")
    assert run.n == run.recipe.sample.n
    assert_agrees(
        run.result,
        {
            key: run.result[key].exact
            for key in ("energy", "field_squared", "log_z")
            if key in run.result.observables
        },
    )
    assert np.array_equal(*(np.load(processes / f"weights-{name}-{rank}.npy") for rank in range(2)))


@pytest.mark.parametrize("name", ["path", "likelihood", "wolff", "tempering", "sequential"])
def test_a_process_group_resumes_bit_for_bit(processes, name):
    assert_same_run(processes / f"{name}.h5", processes / f"cut-{name}.h5")


def test_the_ranks_follow_one_choice_of_method_to_the_requested_error(processes):
    run = nelsa.open(processes / "chosen.h5")
    assert len(run.choices()) == 1
    assert run.result["energy"].error <= 2e-3


def test_the_ranks_streams_are_distinct_before_and_after_a_resume(processes):
    seen = [json.loads((processes / f"streams-{rank}.json").read_text()) for rank in range(2)]
    assert len(seen[0]) == len(seen[1]) == 12
    assert len({*seen[0], *seen[1]}) == 24
    log_q = contents(processes / "cut-path.h5")["samples/log_q"]
    assert len(np.unique(log_q)) > 0.99 * len(log_q)


@pytest.mark.parametrize("name", ["wolff", "tempering", "sequential"])
def test_the_samples_do_not_depend_on_the_process_group(processes, name):
    nelsa.run(RUNS[name], "alone.h5")
    assert_same_run("alone.h5", processes / f"{name}.h5")


@pytest.mark.physics
def test_killing_a_rank_ends_the_job_with_a_clear_error_and_it_resumes():
    settings = [
        "--set=lattice.shape=[4,4]",
        "--set=train.steps=300",
        "--set=sample.n=4e4",
        "--checkpoint=0.1",
        "--json",
    ]
    command = [*TORCHRUN, "-m", "nelsa_cli", "run", "ising", *settings]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=ENVIRONMENT) as launcher:
        while not Path("ising.h5").exists():
            assert launcher.poll() is None
            time.sleep(0.01)
        (second,) = (
            each for each in psutil.Process(launcher.pid).children() if each.environ()["RANK"] == "1"
        )
        second.kill()
        said = launcher.communicate(timeout=60)[1]
    assert launcher.returncode != 0
    assert "Error: Process 0 of 2 has lost contact" in said
    again = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, check=True)
    assert again.stderr.count("Continuing ising.h5") == 1
    assert json.loads(again.stdout)["results"][0]["n"] == 40_000
    assert_agrees(result := nelsa.open("ising.h5").result, {"log_z": result["log_z"].exact})
