"""A pool of threads, each of which works on whole batches.

Lattice networks are made of many small operations. Splitting each among the cores, as torch does, often
costs more than it gains, while threads that each take a batch scale until Python's lock limits them.
"""

import ctypes
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Self

import torch

from nelsa.runtime.interrupts import deadline
from nelsa.runtime.precision import reproducible

# Each thread of the pool splits its torch operations among at most this many cores.
MOST_CORES_PER_THREAD = 8

_withheld: ContextVar[int] = ContextVar("withheld", default=1)


@cache
def _torch_library() -> ctypes.CDLL:
    return ctypes.CDLL(torch._C.__file__)


def _use_threads(count: int) -> None:
    """Sets how many threads torch uses for the calling thread's work, through OpenMP where torch has MKL.

    After `torch.set_num_threads`, MKL's LU of a batch of large matrices is wrong or never returns, up to
    torch 2.16 at least (pytorch/pytorch#141358). A model's own determinant would suffer.
    """
    # A thread's first use of torch resets its count, so that use must come before the count is set.
    torch.get_num_threads()
    library = _torch_library()
    if hasattr(library, "MKL_Set_Num_Threads_Local") and hasattr(library, "omp_set_num_threads"):
        library.omp_set_num_threads(count)
        # With 0, MKL follows OpenMP.
        library.MKL_Set_Num_Threads_Local(int(count == 1))
    else:
        torch.set_num_threads(count)


@contextmanager
def single_threaded() -> Iterator[None]:
    """For light work between kernels. Once woken, torch's threads spin, and take cores from the kernels."""
    if (count := torch.get_num_threads()) == 1:
        yield
        return
    _use_threads(1)
    try:
        with _withheld.set(count):
            yield
    finally:
        _use_threads(count)


def kernel_threads() -> int:
    """How many threads a compiled kernel may use: as many as torch, even within `single_threaded`."""
    return max(torch.get_num_threads(), _withheld.get())


class Threads:
    """Up to `most` threads, which together stay within `torch.get_num_threads()`."""

    def __init__(self, device: torch.device, most: int) -> None:
        self._limit, self._device, self._undo = torch.get_num_threads(), device, ExitStack()
        self.count = min(most, self._limit) if device.type == "cpu" else 1
        self._cores = min(MOST_CORES_PER_THREAD, self._limit // self.count)
        self._pool = ThreadPoolExecutor(self.count, initializer=self._prepare, initargs=(deadline.get(),))

    def _prepare(self, callers_deadline: float) -> None:
        _use_threads(self._cores)
        deadline.set(callers_deadline)

    def __enter__(self) -> Self:
        self._undo.enter_context(reproducible(self._device))
        _use_threads(self._cores)
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        _use_threads(self._limit)
        self._undo.close()

    def map[Job, Done](self, function: Callable[[Job], Done], jobs: Iterable[Job]) -> Iterator[Done]:
        """Yields the results in order. Only a few jobs run ahead of the consumer."""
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

    def begin[Job, Done](self, function: Callable[[Job], Done], jobs: Iterable[Job]) -> Iterator[Done]:
        """As `map`, but other threads begin all the jobs at once, and work while the caller goes on."""
        if self.count == 1:
            return map(function, jobs)
        return map(Future.result, [self._pool.submit(function, job) for job in jobs])
