"""Runs a scan's lines in several processes on this machine."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace

import torch

from nelsa.runtime import interrupts
from nelsa.runtime.devices import has_kernels
from nelsa.runtime.launcher import thread_variables
from nelsa.runtime.memory import free_memory
from nelsa.studies.work import Line, Stops

POLL_SECONDS = 0.2
BYTES_OF_A_PROCESS = 10**9


def _cores() -> int:
    return min(torch.get_num_threads(), os.process_cpu_count() or 1)


def usual_jobs() -> int:
    """One for each core, as far as the memory goes. Threads would wait for each other between the draws."""
    return max(1, min(_cores(), int(free_memory().size // BYTES_OF_A_PROCESS)))


def run_in_processes(lines: Sequence[Line], jobs: int) -> Stops:
    """Runs `jobs` lines at a time. They share the cores evenly, and the GPUs too unless they name one."""
    jobs = min(jobs, len(lines))
    environment = os.environ | thread_variables(max(1, _cores() // jobs))
    devices = _devices(lines[0].device)
    idle, waiting = [devices[slot % len(devices)] for slot in range(jobs)], deque(lines)
    running: dict[subprocess.Popen, Line] = {}
    stops: Stops = {}
    try:
        while waiting or running:
            while waiting and idle:
                line = replace(waiting.popleft(), device=idle.pop(0))
                command = [sys.executable, "-m", "nelsa.studies.work"]
                process = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, text=True)
                running[process] = line
                assert process.stdin is not None
                # A process that dies before it has read its line is reported by its exit status.
                with suppress(BrokenPipeError), process.stdin as pipe:
                    json.dump(asdict(line), pipe, default=str)
            time.sleep(POLL_SECONDS)
            interrupts.check()
            for process in [each for each in running if each.poll() is not None]:
                line = running.pop(process)
                idle.append(line.device)
                if process.returncode:
                    stops |= line.stopped(_explain(process.returncode))
    finally:
        for process in running:
            process.terminate()
        for process in running:
            process.wait()
    return stops


def _devices(name: str) -> list[str]:
    if name != "cuda":
        return [name]
    gpus = (torch.device("cuda", index) for index in range(torch.cuda.device_count()))
    return [str(gpu) for gpu in gpus if has_kernels(gpu)]


def _explain(status: int) -> str:
    if status > 0:
        return f"Its process ended with the status {status}. Repeat the command."
    if -status == signal.SIGKILL:
        return "Its process was killed, as happens when memory runs out. Try again with fewer --jobs."
    return f"Its process died of a signal: {signal.strsignal(-status)}. Repeat the command."
