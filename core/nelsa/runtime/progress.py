"""The progress reports that training and sampling pass to an observer."""

from collections.abc import Callable
from typing import NamedTuple


class Progress(NamedTuple):
    phase: str
    fraction: float
    ess: float | None = None


Observer = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """Show nothing."""
