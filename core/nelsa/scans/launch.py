"""Sends a scan's lines to other processes."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import torch

from nelsa import interrupts
from nelsa.errors import InputError, RunError
from nelsa.scans.work import Line

POLL_SECONDS = 0.2
# How often submitit may queue a line again after the time limit.
MOST_TIMEOUTS = 20
SLURM_DEFAULTS = {"time": "60", "cpus-per-task": "2"}


def run_in_processes(lines: Sequence[Line], jobs: int) -> None:
    """The cores are shared out evenly."""
    environment = os.environ | {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // jobs))}
    waiting, running = list(lines), list[subprocess.Popen]()
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                running.append(
                    subprocess.Popen(
                        [sys.executable, "-m", "nelsa.scans.work"],
                        stdin=subprocess.PIPE,
                        env=environment,
                        text=True,
                    )
                )
                with running[-1].stdin as pipe:  # type: ignore[union-attr]
                    json.dump(asdict(waiting.pop(0)), pipe, default=str)
            time.sleep(POLL_SECONDS)
            interrupts.check()
            running = [process for process in running if process.poll() is None]
    finally:
        for process in running:
            process.terminate()
        for process in running:
            process.wait()


def submit_to_slurm(lines: Sequence[Line], folder: Path, options: Mapping[str, str], wait: bool) -> list[str]:
    """As one job array. `options` are those of sbatch, without the dashes. Returns the jobs' numbers."""
    try:
        import submitit
    except ImportError:
        raise InputError("Slurm scans need submitit. Install it with: pip install 'nelsa[slurm]'") from None
    if shutil.which("sbatch") is None or shutil.which("srun") is None:
        raise InputError(
            "This machine has no sbatch or no srun. Run on a Slurm login node, or leave --slurm away."
        )
    executor = submitit.SlurmExecutor(folder / "slurm", max_num_timeout=MOST_TIMEOUTS)
    given = SLURM_DEFAULTS | {
        name.lstrip("-").replace("_", "-"): str(value) for name, value in options.items()
    }
    given = {name.replace("-", "_"): value for name, value in given.items()}
    executor.update_parameters(
        job_name="nelsa", time=_minutes(given.pop("time")), additional_parameters=given
    )
    try:
        jobs = executor.submit_array(list(lines))
    except submitit.core.utils.FailedJobError as error:
        raise RunError(f"sbatch refused the scan: {error}. Check the --slurm options.") from None
    while wait and not all(job.done() for job in jobs):
        interrupts.check()
        time.sleep(5 * POLL_SECONDS)
    return [job.job_id for job in jobs]


def _minutes(text: str) -> int:
    """submitit tells a time limit from a preemption by this number."""
    if not text.isdecimal() or not int(text):
        raise InputError(f"Cannot read the time limit '{text}'. Give whole minutes, as in --slurm time=120.")
    return int(text)
