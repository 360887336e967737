"""Shares tasks among the threads and processes, and pauses them all now and then."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from nelsa.runs.disorder.chains import Steps
from nelsa.runtime import interrupts
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.threads import Threads


def outcomes[Outcome](
    tasks: Sequence[Callable[[], Steps[Outcome]]], threads: Threads, processes: ProcessGroup, seconds: float
) -> Iterator[list[tuple[int, Outcome]]]:
    """Every so many `seconds`, gives every process the number and the outcome of each task that has ended.

    The longest tasks should come first. After a signal, all processes raise Interrupted together.
    """
    waiting = deque((number, tasks[number]()) for number in range(processes.rank, len(tasks), processes.size))

    def work(deadline: float) -> list[tuple[int, Outcome]]:
        ended = []
        # A task that a signal has broken off is lost, and is begun again when the run is continued.
        with suppress(interrupts.Interrupted):
            while task := _take(waiting):
                try:
                    while next(task[1]) or not (time.monotonic() > deadline or interrupts.requested()):
                        pass
                except StopIteration as end:
                    ended.append((task[0], end.value))
                else:
                    waiting.appendleft(task)
                if time.monotonic() > deadline or interrupts.requested():
                    break
        return ended

    left = len(tasks)
    while left:
        deadlines = [time.monotonic() + seconds] * threads.count
        own = [each for ended in threads.map(work, deadlines) for each in ended]
        shares = processes.gather((own, interrupts.requested()))
        yield (ended := [each for share, _ in shares for each in share])
        if signal := max(number for _, number in shares):
            raise interrupts.Interrupted(signal)
        left -= len(ended)


def _take[Task](waiting: deque[Task]) -> Task | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
