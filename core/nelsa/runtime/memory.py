"""How much memory this process may still take, and what to say when it runs out. It imports no torch."""

import ctypes
import errno
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

from nelsa.runtime.errors import RunError

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# torch reports most failed allocations as a plain RuntimeError, which only its text tells from others.
FAILED_ALLOCATION = re.compile("out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC_FAILED")
# Under `ulimit -v`, loading a library or starting a thread may fail first. These have other causes too.
FAILED_MAPPING = re.compile(r"failed to map segment|cannot map zero-fill pages|can't start new thread")
# M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD of mallopt(3), in bytes.
MALLOC_OPTIONS = {-1: 2**29, -2: 2**26, -3: 2**25}


class Free(NamedTuple):
    size: int
    #: Completes the sentence "... is free".
    where: str


class _CgroupFiles(NamedTuple):
    mount: str
    limit: str
    usage: str
    #: The entries of memory.stat for cached files, which count as used but are freed on demand.
    cache: tuple[str, ...]


CGROUP_V1 = _CgroupFiles(
    "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
)
CGROUP_V2 = _CgroupFiles("", "memory.max", "memory.current", ("active_file", "inactive_file"))


def free_memory() -> Free:
    """The least of what the machine, this process's cgroups and its resource limits leave."""
    machine = Free(psutil.virtual_memory().available, "on this machine")
    return min([machine, *_left_by_cgroups(), *_left_by_ulimit()])


def _left_by_ulimit() -> Iterator[Free]:
    if not psutil.LINUX:
        return
    process = psutil.Process()
    used = process.memory_info()
    limits = (psutil.RLIMIT_AS, used.vms, "-v"), (psutil.RLIMIT_DATA, used.data, "-d")
    for resource, taken, option in limits:
        if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
            yield Free(max(0, limit - taken), f"under `ulimit {option}`")


def _left_by_cgroups() -> Iterator[Free]:
    for line in OWN_CGROUPS.read_text(encoding="utf-8").splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        files, own = CGROUP_V1 if controllers else CGROUP_V2, PurePosixPath(name.lstrip("/"))
        # Slurm sets the limit on an ancestor, and a container sees its own cgroup as the root.
        for folder in (CGROUP_ROOT / files.mount / each for each in (own, *own.parents)):
            # A cgroup that has no limit lacks these files, or says "max".
            with suppress(OSError, ValueError):
                limit, usage = (int((folder / each).read_bytes()) for each in (files.limit, files.usage))
                counts = dict(map(str.split, (folder / "memory.stat").read_text("ascii").splitlines()))
                cache = sum(int(counts.get(each, 0)) for each in files.cache)
                yield Free(max(0, limit - usage + cache), "under the limit of this job or container")


@contextmanager
def reporting_exhaustion() -> Iterator[None]:
    """Turns a failed allocation, by Python, NumPy or torch, into a RunError. Also a decorator."""
    try:
        yield
    except Exception as error:
        if not _is_exhaustion(error):
            raise
        cause = str(error).partition("\n")[0]
        smaller = "Lower train.batch, choose a smaller lattice or network"
        if FAILED_MAPPING.search(str(error)):
            advice = f"Memory ran out {free_memory().where}. Raise it: the libraries alone map several GB."
        elif re.search(r"CUDA|CUBLAS|CUDNN|GPU", cause):
            advice = f"The GPU's memory ran out. {smaller}, or use --device cpu."
        else:
            advice = f"Memory ran out {free_memory().where}. {smaller}, or allow more memory."
        detail = f" The cause: {cause:.200}" if cause else ""
        raise RunError(f"{advice} What was saved before is intact.{detail}") from None


def _is_exhaustion(error: Exception) -> bool:
    if isinstance(error, RunError):
        return False
    return (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, RuntimeError) and bool(FAILED_ALLOCATION.search(str(error))))
        or (bool(FAILED_MAPPING.search(str(error))) and any(_left_by_ulimit()))
    )


def keep_freed_memory() -> None:
    """Speeds up training on Linux, where each step's activations are otherwise returned and faulted in again.

    It sets glibc's allocator for the whole process, so it is for programs to call, as the command does.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, size in MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)
