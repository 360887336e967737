import os
import subprocess
import sys

# In a process of its own, as the tests' own limit on threads would bring the fault about.
PROGRAM = """
import torch
from nelsa.workers import Workers

def check(threads):
    matrices = torch.randn(4, 200, 200, dtype=torch.float64)
    singly = torch.stack([each.slogdet()[1] for each in matrices])
    assert torch.allclose(matrices.slogdet()[1], singly)
    assert torch.get_num_threads() == threads

limit = torch.get_num_threads()
for most in (2, 1):
    with Workers(torch.device("cpu"), most) as workers:
        list(workers.map(check, [limit // workers.count] * 4))
    check(limit)
"""


def test_batched_determinants_stay_right_among_the_workers_and_after_them():
    environment = os.environ | {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
