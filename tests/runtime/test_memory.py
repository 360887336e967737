"""Limits on memory that are below what the machine has."""

import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import nelsa
from nelsa import toolkit
from nelsa.runtime import memory
from nelsa.runtime.memory import reporting_exhaustion

MB = 10**6
SMALL = {"seed": 1, "lattice": {"name": "ising", "shape": [4, 4], "beta": 0.4}, "train": {"steps": 2}}
linux = pytest.mark.skipif(not psutil.LINUX, reason="Other systems do not enforce these limits.")


@contextmanager
def limited(kind, size):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


@linux
@pytest.mark.parametrize(
    ("kind", "used", "option"), [(resource.RLIMIT_AS, "vms", "-v"), (resource.RLIMIT_DATA, "data", "-d")]
)
def test_a_refusal_is_as_strict_as_ulimit(kind, used, option):
    require = toolkit.require_memory
    with limited(kind, getattr(psutil.Process().memory_info(), used) + 400 * MB):
        require(300 * MB, "This", "")
        np.empty(300 * MB, np.uint8)
        with pytest.raises(MemoryError):
            np.empty(600 * MB, np.uint8)
        with pytest.raises(
            nelsa.InputError, match=f"0.6 GB of memory, but 0.4 GB is free under `ulimit {option}`"
        ):
            require(600 * MB, "This", "")


def version_1(limit, usage):
    stat = f"inactive_file 1\ntotal_inactive_file {30 * MB}\ntotal_active_file {20 * MB}\ntotal_shmem 7\n"
    return {
        "memory.limit_in_bytes": limit or 2**63 - 4096,
        "memory.usage_in_bytes": usage,
        "memory.stat": stat,
    }


def version_2(limit, usage):
    stat = f"anon 5\ninactive_file {30 * MB}\nactive_file {20 * MB}\nshmem 7\n"
    return {"memory.max": limit or "max", "memory.current": usage, "memory.stat": stat}


@pytest.mark.parametrize(
    ("membership", "groups"),
    [
        pytest.param(
            "0::/slurm/job_7/step_0/task_0",
            {"slurm/job_7": version_2(300 * MB, 250 * MB), "slurm/job_7/step_0": version_2(None, 90 * MB)},
            id="Slurm, version 2",
        ),
        pytest.param(
            "5:cpu,cpuacct:/other\n4:memory:/job_7/step_0\n0::/",
            {
                "memory": version_1(None, 900 * MB),
                "memory/other": version_1(MB, MB),
                "memory/job_7": version_1(300 * MB, 250 * MB),
                "memory/job_7/step_0": version_1(300 * MB, 90 * MB),
            },
            id="Slurm, version 1",
        ),
        pytest.param("0::/", {"": version_2(300 * MB, 250 * MB)}, id="container, version 2"),
        pytest.param(
            "4:memory:/docker/ab", {"memory": version_1(300 * MB, 250 * MB)}, id="container, version 1"
        ),
    ],
)
def test_a_refusal_respects_the_tightest_cgroup_and_counts_cached_files_as_free(
    monkeypatch, membership, groups
):
    Path("cgroup").write_text(membership + "\n")
    for name, files in groups.items():
        Path("root", name).mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            Path("root", name, file).write_text(str(content))
    monkeypatch.setattr(memory, "OWN_CGROUPS", Path("cgroup"))
    monkeypatch.setattr(memory, "CGROUP_ROOT", Path("root"))
    toolkit.require_memory(100 * MB, "This", "")
    with pytest.raises(nelsa.InputError, match=r"0\.1 GB is free under the limit of this job or container"):
        toolkit.require_memory(100 * MB + 1, "This", "")


def fail_on_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


@pytest.mark.parametrize(
    ("allocate", "message"),
    [
        pytest.param(lambda: torch.empty(2**58), "Memory ran out", id="torch"),
        pytest.param(lambda: np.empty(2**58), "Memory ran out", id="NumPy"),
        pytest.param(lambda: bytes(2**60), "Memory ran out", id="Python"),
        pytest.param(fail_on_gpu, "The GPU's memory ran out", id="CUDA"),
    ],
)
def test_running_out_of_memory_is_a_clear_error(cli, monkeypatch, allocate, message):
    with pytest.raises(nelsa.RunError, match=f"^{message}.*Lower train.batch"):
        nelsa.run(SMALL, observer=lambda _: allocate())
    monkeypatch.setattr(nelsa, "open", lambda *_: allocate())
    outcome = cli("estimate", "any.h5")
    assert (outcome.status, outcome.err.count("\n")) == (1, 1)
    assert outcome.err.startswith(f"Error: {message}")


@linux
def test_a_library_that_cannot_be_mapped_is_blamed_on_ulimit_only_under_one():
    @reporting_exhaustion()
    def load():
        raise ImportError("libtorch_cpu.so: failed to map segment from shared object")

    with pytest.raises(ImportError):
        load()
    size = psutil.Process().memory_info().vms + 400 * MB
    with (
        limited(resource.RLIMIT_AS, size),
        pytest.raises(nelsa.RunError, match=r"under `ulimit -v`\. Raise it"),
    ):
        load()


def test_other_errors_are_not_taken_for_a_lack_of_memory():
    with pytest.raises(RuntimeError, match=r"^The size of tensor a"):
        nelsa.run(SMALL, observer=lambda _: torch.ones(2) + torch.ones(3))
