"""Turns Ctrl-C and SIGTERM into a request to stop, so that work can be saved first."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

SIGNALS = (signal.SIGINT, signal.SIGTERM)

_received: list[int] = []


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}. The same command continues the work.")
        self.number = number


def requested() -> int:
    """The number of the signal that has arrived, or 0."""
    return _received[0] if _received else 0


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
def deferred() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) is _note:
        yield
        return
    former = [signal.signal(number, _note) for number in SIGNALS]
    try:
        yield
        check()
    finally:
        _received.clear()
        for number, handler in zip(SIGNALS, former, strict=True):
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
