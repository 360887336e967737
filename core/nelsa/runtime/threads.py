"""Uses the CPU's cores on whole batches.

Lattice networks are made of many small operations. Splitting each among the cores, as torch does, often
costs more than it gains, while threads that each take a batch scale until Python's lock limits them.
"""

import ctypes
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Self

import torch

from nelsa.runtime.precision import reproducible

MOST_THREADS_PER_WORKER = 8


def _use_threads(count: int) -> None:
    """Sets this thread's count through OpenMP, where torch has MKL.

    After `torch.set_num_threads`, MKL's LU of a batch of large matrices is wrong or never returns, up to
    torch 2.16 at least (pytorch/pytorch#141358). A model's own determinant would suffer.
    """
    # A thread's first use of torch sets its count, which must not come later.
    torch.get_num_threads()
    library = ctypes.CDLL(torch._C.__file__)
    if hasattr(library, "MKL_Set_Num_Threads_Local") and hasattr(library, "omp_set_num_threads"):
        library.omp_set_num_threads(count)
        # With 0, MKL follows OpenMP.
        library.MKL_Set_Num_Threads_Local(int(count == 1))
    else:
        torch.set_num_threads(count)


class Threads:
    """Up to `most` threads, which together stay within `torch.get_num_threads()`."""

    def __init__(self, device: torch.device, most: int) -> None:
        self._limit, self._device, self._undo = torch.get_num_threads(), device, ExitStack()
        self.count = min(most, self._limit) if device.type == "cpu" else 1
        self._each = min(MOST_THREADS_PER_WORKER, self._limit // self.count)
        self._pool = ThreadPoolExecutor(self.count, initializer=_use_threads, initargs=(self._each,))

    def __enter__(self) -> Self:
        self._undo.enter_context(reproducible(self._device))
        _use_threads(self._each)
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        _use_threads(self._limit)
        self._undo.close()

    def map[Job, Done](self, function: Callable[[Job], Done], jobs: Iterable[Job]) -> Iterator[Done]:
        """The results in order, with only a few jobs ahead of their reader."""
        if self.count == 1:
            yield from map(function, jobs)
            return
        waiting: deque[Future[Done]] = deque()
        for job in jobs:
            waiting.append(self._pool.submit(function, job))
            if len(waiting) > 2 * self.count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
