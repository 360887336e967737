"""Turns Ctrl-C and SIGTERM into a request to stop, so that work can be saved first."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from nelsa.runtime.memory import reporting_exhaustion

SIGNALS = (signal.SIGINT, signal.SIGTERM)

_received: list[int] = []


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}. The same command continues the work.")
        self.number = number

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """The first process of a group sends it to the others."""
        return Interrupted, (self.number,)


def requested() -> int:
    """The number of the signal that has arrived, or 0."""
    return _received[0] if _received else 0


def has_arrived(number: int) -> bool:
    return number in _received


def check() -> None:
    """For long work that has nothing to save."""
    if _received:
        raise Interrupted(_received[0])


def _note(number: int, _: object) -> None:
    # A second Ctrl-C does not wait. Launchers repeat SIGTERM as a matter of course.
    if number == signal.SIGINT and number in _received:
        raise Interrupted(number)
    _received.append(number)


@contextmanager
def deferred(*more: int) -> Iterator[None]:
    """Surrounds long work. The outermost block may name `more` signals that ask it to stop.

    The other thing that ends such work from outside, a lack of memory, becomes a RunError.
    """
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) is _note:
        with reporting_exhaustion():
            yield
        return
    former = {number: signal.signal(number, _note) for number in {*SIGNALS, *more}}
    try:
        with reporting_exhaustion():
            yield
        check()
    finally:
        _received.clear()
        for number, handler in former.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
