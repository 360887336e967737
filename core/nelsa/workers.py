"""Uses the CPU's cores on whole batches.

Lattice networks are made of many small operations. Splitting each among the cores, as torch does, costs
more than it gains, while threads that each take a batch scale until Python's lock limits them.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self, TypeVar

import torch

MOST_THREADS_PER_WORKER = 4

Job = TypeVar("Job")
Done = TypeVar("Done")


class Workers:
    """Up to `most` threads, which together stay within `torch.get_num_threads()`."""

    def __init__(self, device: torch.device, most: int) -> None:
        self._limit = torch.get_num_threads()
        self.count = min(most, self._limit) if device.type == "cpu" else 1
        self._pool = ThreadPoolExecutor(self.count)

    def __enter__(self) -> Self:
        if self.count > 1:
            torch.set_num_threads(min(MOST_THREADS_PER_WORKER, self._limit // self.count))
        # Once glibc has freed a block this large, it reuses smaller ones instead of faulting in new pages.
        torch.empty(30 * 2**20, dtype=torch.uint8)
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self._limit)

    def map(self, function: Callable[[Job], Done], jobs: Iterable[Job]) -> Iterator[Done]:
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
