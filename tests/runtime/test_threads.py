import ctypes
import os
import platform
import subprocess
import sys

import pytest
import torch

from nelsa.runtime.streams import generator

# In a process of its own, as the tests' own limit on threads would bring the fault about.
PROGRAM = """
import torch
from nelsa.runtime.threads import Threads

def check(threads):
    matrices = torch.randn(4, 200, 200, dtype=torch.float64)
    singly = torch.stack([each.slogdet()[1] for each in matrices])
    assert torch.allclose(matrices.slogdet()[1], singly)
    assert torch.get_num_threads() == threads

limit = torch.get_num_threads()
for most in (2, 1):
    with Threads(torch.device("cpu"), most) as threads:
        list(threads.map(check, [limit // threads.count] * 4))
    check(limit)
"""


@pytest.mark.thorough
def test_batched_determinants_stay_right_among_the_workers_and_after_them():
    environment = os.environ | {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()


def test_the_command_sets_the_allocator_and_the_library_does_not(cli, make_run, monkeypatch):
    calls = []
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.36"))
    monkeypatch.setattr(ctypes.CDLL, "mallopt", lambda _, *given: calls.append(given), raising=False)
    make_run(train={"steps": 1}, sample={"n": 100, "reference": False})
    assert calls == []
    cli("estimate", "run-0.h5")
    assert sorted(option for option, _ in calls) == [-3, -2, -1]


def test_a_stream_depends_on_all_the_bits_of_its_seed():
    seeds = [5, *(5 + 2**bit for bit in range(63))]
    assert len({tuple(torch.rand(4, generator=generator(seed)).tolist()) for seed in seeds}) == len(seeds)
