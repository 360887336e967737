"""What torchrun or srun tells a process through its environment. Importing this does not import torch."""

import json
import os
import re
import zlib
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from nelsa.runtime.errors import RunError

# torch takes its thread count from MKL's variable before OpenMP's. NumPy and Numba read their own.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
# These lie below the ports that Linux hands to outgoing connections.
PORTS = range(20_000, 32_000)
# How long the tasks wait for each other. They may import torch from a slow file system.
MEETING_TIME = timedelta(minutes=10)

# The process group is formed later through the same server, which lives as long as its store does.
_stores: list[Any] = []


def launched_rank() -> int | None:
    """This process's rank, if it is one of several that are to form a process group."""
    several = "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
    return int(os.environ["RANK"]) if several else None


def thread_variables(count: int) -> dict[str, str]:
    """The environment in which a new process uses `count` threads, whatever it would inherit."""
    return dict.fromkeys(THREAD_VARIABLES, str(count))


def follow_launcher(arguments: Sequence[str]) -> None:
    """Prepares the environment of a command, before it imports torch.

    If `srun` has started several tasks with the same `arguments` in the same folder, they get the variables
    that torchrun would have set. Tasks with different arguments stay separate runs.
    """
    task = _is_srun_task()
    if task:
        os.environ.setdefault("OMP_NUM_THREADS", os.environ.get("SLURM_CPUS_PER_TASK", "1"))
    if "OMP_NUM_THREADS" in os.environ:
        # It would overrule the count that the user or the launcher has set.
        os.environ.pop("MKL_NUM_THREADS", None)
    if task and _all_tasks_share(json.dumps([str(Path.cwd()), *arguments]), variables := srun_variables()):
        os.environ.update(variables)


def _is_srun_task() -> bool:
    """Whether srun has itself started this process, as one of several.

    A batch script has no step. A process that a task starts, as a shell or torchrun does, has another pid.
    """
    return (
        launched_rank() is None
        and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1
        and os.environ.get("SLURM_TASK_PID") == str(os.getpid())
    )


def srun_variables() -> dict[str, str]:
    """torchrun's variables for this task. The first node of the step hosts the rendezvous."""
    given = os.environ
    # "a[07-09,12],b1" begins with a07.
    first_node = re.sub(r"\[(\d+)[^\]]*\]", r"\1", given["SLURM_STEP_NODELIST"]).partition(",")[0]
    return {
        "RANK": given["SLURM_PROCID"],
        "WORLD_SIZE": given["SLURM_STEP_NUM_TASKS"],
        "LOCAL_RANK": given["SLURM_LOCALID"],
        "MASTER_ADDR": given.get("MASTER_ADDR", first_node),
        "MASTER_PORT": given.get("MASTER_PORT", str(PORTS[zlib.crc32(_step().encode()) % len(PORTS)])),
    }


def _step() -> str:
    return f"{os.environ['SLURM_JOB_ID']}.{os.environ['SLURM_STEP_ID']}"


def _all_tasks_share(command: str, variables: dict[str, str]) -> bool:
    from torch import distributed

    rank, size = int(variables["RANK"]), int(variables["WORLD_SIZE"])
    host, port = variables["MASTER_ADDR"], int(variables["MASTER_PORT"])
    commands = [f"{_step()}/command/{each}" for each in range(size)]
    receipts = [f"{_step()}/read/{each}" for each in range(size)]
    try:
        store = distributed.TCPStore(host, port, is_master=rank == 0, timeout=MEETING_TIME, multi_tenant=True)
        _stores.append(store)
        store.set(commands[rank], command)
        shared = len(set(map(bytes, store.multi_get(commands)))) == 1
        store.set(receipts[rank], "")
        if rank == 0:
            # If the tasks go on as separate runs, the server must not exit before all have their answer.
            store.wait(receipts)
    except RuntimeError as error:
        raise RunError(
            f"Task {rank} of {size} could not meet the others at {host}:{port}. Check that srun starts nelsa "
            "in every task, or set MASTER_ADDR and MASTER_PORT to a free port of the first node. "
            f"The cause: {str(error).partition('\n')[0]}"
        ) from None
    return shared
