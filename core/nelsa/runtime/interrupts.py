"""Turns Ctrl-C and SIGTERM into a request to stop, so that work can be saved first."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from nelsa.runtime.memory import reporting_exhaustion

SIGNALS = (signal.SIGINT, signal.SIGTERM)

_received: list[int] = []
#: By `time.monotonic`.
deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}. The same command continues the work.")
        self.number = number

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """The leader pickles this exception to send it to the rest of its process group."""
        return Interrupted, (self.number,)


class Overdue(Exception):
    """Work has outlasted the time that it was `limited_to`."""


@contextmanager
def limited_to(seconds: float) -> Iterator[None]:
    with deadline.set(time.monotonic() + seconds):
        yield


def requested() -> int:
    """The number of the signal that has arrived, or 0."""
    return _received[0] if _received else 0


def has_arrived(number: int) -> bool:
    return number in _received


def check() -> None:
    """For long work with nothing to save. Raises Interrupted after a signal, and Overdue when late."""
    if _received:
        raise Interrupted(_received[0])
    if time.monotonic() > deadline.get():
        raise Overdue


def _record_signal(number: int, _: object) -> None:
    # A second Ctrl-C stops at once. A second SIGTERM does not, because launchers routinely repeat it.
    if number == signal.SIGINT and number in _received:
        raise Interrupted(number)
    _received.append(number)


@contextmanager
def deferred(*more: int) -> Iterator[None]:
    """Within the block, signals are only recorded, and a lack of memory becomes a RunError.

    The outermost block may name `more` signals that ask the work to stop.
    """
    nested = signal.getsignal(signal.SIGTERM) is _record_signal
    if nested or threading.current_thread() is not threading.main_thread():
        with reporting_exhaustion():
            yield
        return
    former = {number: signal.signal(number, _record_signal) for number in {*SIGNALS, *more}}
    try:
        with reporting_exhaustion():
            yield
        check()
    finally:
        _received.clear()
        for number, handler in former.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
