"""Runs a scan's lines as one Slurm job array, through submitit."""

import re
import shutil
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nelsa.runtime import interrupts
from nelsa.runtime.errors import InputError, RunError
from nelsa.runtime.launcher import thread_variables
from nelsa.runtime.memory import keep_freed_memory
from nelsa.studies.work import Line, Stops

POLL_SECONDS = 1.0
# How often submitit may queue a line again after the time limit.
MOST_TIMEOUTS = 20
DEFAULTS = {"time": "60", "cpus_per_task": "2"}
# Searched for in a job's state and its log, since the state may be just FAILED if only its step was killed.
KILLED_FOR_MEMORY = re.compile(r"oom.kill|out.of.memory", re.IGNORECASE)


class JobArray:
    """A job for each line. `options` are those of sbatch, without dashes. Nothing is written before `run`."""

    def __init__(self, options: Mapping[str, str]) -> None:
        try:
            import submitit
        except ImportError:
            raise InputError("Slurm scans need submitit. Run: pip install 'nelsa[slurm]'") from None
        if shutil.which("sbatch") is None or shutil.which("srun") is None:
            raise InputError("This machine has no sbatch or no srun. Run on a login node, or omit --slurm.")
        self.submitit = submitit
        given = {name.lstrip("-").replace("-", "_"): str(value) for name, value in options.items()}
        self.options = DEFAULTS | given
        # submitit tells a time limit from a preemption by this number.
        self.minutes = _count(self.options.pop("time"), "time", "minutes")
        self.cpus = _count(self.options["cpus_per_task"], "cpus-per-task", "CPUs")

    def run(self, lines: Sequence[Line], logs: Path, wait: bool) -> Stops:
        executor = self.submitit.SlurmExecutor(logs, max_num_timeout=MOST_TIMEOUTS)
        executor.update_parameters(
            job_name="nelsa",
            time=self.minutes,
            additional_parameters=self.options,
            # A job inherits the environment of the node, or of the other job, that submitted it.
            setup=[f"export {name}={count}" for name, count in thread_variables(self.cpus).items()],
            # From Slurm 22.05 to 23.02, srun does not take the number of CPUs from sbatch.
            srun_args=["--ntasks=1", f"--cpus-per-task={self.cpus}"],
        )
        try:
            jobs = executor.submit_array([QueuedLine(line) for line in lines])
        except self.submitit.core.utils.FailedJobError as error:
            raise RunError(f"sbatch refused the scan: {error}. Check the --slurm options.") from None
        if not wait:
            return {}
        while not all(job.done() for job in jobs):
            interrupts.check()
            time.sleep(POLL_SECONDS)
        stops: Stops = {}
        for line, job in zip(lines, jobs, strict=True):
            if reason := _explain(job):
                stops |= line.stopped(reason)
        return stops


@dataclass
class QueuedLine:
    """What one job of the array calls."""

    line: Line

    def __call__(self) -> str | None:
        """Returns why the line stopped early, or None. A job that is killed returns nothing."""
        from submitit import JobEnvironment

        keep_freed_memory()
        # Slurm sends this shortly before the time limit. submitit's handler would queue the job again and
        # exit at once, so it gets the signal only after the work is saved.
        warning, warned = signal.Signals[f"SIG{JobEnvironment.USR_SIG}"], False
        try:
            with interrupts.deferred(warning):
                try:
                    self.line.run()
                finally:
                    warned = interrupts.has_arrived(warning)
        except interrupts.Interrupted as stop:
            if not warned and stop.number != warning:
                raise SystemExit(128 + stop.number) from None
            try:
                signal.raise_signal(warning)
            except Exception as error:
                return (
                    f"Its Slurm job met the time limit and saved its work, but was not queued again: {error} "
                    "Repeat the command."
                )
        return None

    def checkpoint(self) -> Any:
        """submitit's handler queues what this returns."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _explain(job: Any) -> str | None:
    """Why a job that has ended did not finish its line, or None if it did."""
    if job.paths.result_pickle.exists() and job.exception() is None:
        return job.result()
    if KILLED_FOR_MEMORY.search(f"{job.state} {job.stderr()}"):
        return f"Its Slurm job {job.job_id} used too much memory. Ask for more with --slurm mem=SIZE."
    state = "FAILED" if job.paths.result_pickle.exists() else job.state
    return f"Its Slurm job {job.job_id} ended as {state}. See {job.paths.stderr}, and repeat the command."


def _count(text: str, option: str, unit: str) -> int:
    if not text.isdecimal() or not int(text):
        raise InputError(f"Cannot read --slurm {option}={text}. Give a whole number of {unit}, 1 or more.")
    return int(text)
