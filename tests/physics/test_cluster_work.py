"""Kills at random moments, and a scan for the critical point."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import nelsa
from files import assert_same_run

pytestmark = pytest.mark.physics
KILLS = 20


def reached(path):
    return (len((run := nelsa.open(path)).history()["step"]), run.n) if Path(path).exists() else (0, 0)


def test_a_run_that_is_killed_at_random_moments_ends_bit_for_bit_the_same():
    steps, n, random = 600, 3_000_000, np.random.default_rng(0)
    settings = ["lattice.shape=[8,8]", f"train.steps={steps}", f"sample.n={n}"]
    command = [sys.executable, "-m", "nelsa_cli", "run", "ising", "--out=cut.h5", "--checkpoint=0.02"]
    command += [f"--set={each}" for each in settings]
    quiet = {
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
        "env": os.environ | {"OMP_NUM_THREADS": "1"},
    }
    # Half of the kills fall in training. Each waits for its share of the work, and then a random time.
    goals = [(int(k), 0) for k in np.sort(random.uniform(1, 0.9 * steps, KILLS // 2))]
    goals += [(steps, int(k)) for k in np.sort(random.uniform(0, 0.8 * n, KILLS // 2))]
    for goal in goals:
        before = reached("cut.h5")
        with subprocess.Popen(command, **quiet) as process:
            while (now := reached("cut.h5")) < goal or now == before:
                assert process.poll() is None
                time.sleep(0.02)
            time.sleep(random.uniform(0, 0.06))
            process.kill()
        assert now <= reached("cut.h5") < (steps, n)
    subprocess.run(command, check=True, **quiet)
    Path("whole").mkdir()
    subprocess.run(command, check=True, cwd="whole", **quiet)
    assert_same_run("whole/cut.h5", "cut.h5")


def test_binder_curves_cross_at_the_critical_point(cli):
    outcome = cli(
        "scan", "ising", "--over=beta=0.43:0.45:5", "--over=L=8,16,32", "--crossing=binder", "--json"
    )
    print(crossings := json.loads(outcome.out)["crossings"])
    assert outcome.status == 0
    assert abs(crossings[-1]["value"] - 0.4406868) < 0.002
