"""Shares a compiled kernel's work among as many threads as torch may use.

numba's own threads will not do: they reset torch's count, and may abort if two threads call them at once.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from nelsa.runtime.threads import kernel_threads

# Fewer products than this are finished before another thread could help.
LEAST_SHARED_PRODUCTS = 2**22
MOST_THREADS = 256

# The pool starts a thread only when a job finds none idle.
_pool = ThreadPoolExecutor(MOST_THREADS, "nelsa-lanes")


def shares(blocks: int, products: int) -> list[slice]:
    """Splits the blocks among as many threads as the work is worth."""
    count = max(1, min(kernel_threads(), blocks, products // LEAST_SHARED_PRODUCTS))
    return [slice(blocks * k // count, blocks * (k + 1) // count) for k in range(count)]


def run_parallel(kernel: Callable[..., None], jobs: Sequence[tuple[Any, ...]]) -> None:
    """Calls the kernel with each job's arguments, in parallel. The calling thread takes the first job."""
    offered = [(_pool.submit(kernel, *job), job) for job in jobs[1:]]
    kernel(*jobs[0])
    for future, job in offered:
        # On a busy machine, doing a job that no thread has begun is quicker than waiting for one.
        if future.cancel():
            kernel(*job)
        else:
            future.result()
