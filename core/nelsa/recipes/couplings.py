"""Parses couplings from the command line: "beta=0.45", or the grid "beta=0.1:1:19"."""

import itertools
import math
from collections.abc import Iterable

from nelsa.runtime.errors import InputError, spelling

MAX_POINTS = 10_000


def parse_couplings(texts: Iterable[str]) -> list[dict[str, float]]:
    """Every combination of the values given for each name. A grid includes both of its ends.

    >>> parse_couplings(["beta=0.4:0.5:2", "h=0.1"])
    [{'beta': 0.4, 'h': 0.1}, {'beta': 0.5, 'h': 0.1}]
    """
    values: dict[str, list[float]] = {}
    for text in texts:
        name, _, given = text.partition("=")
        name = spelling(name.strip(), values)
        try:
            values.setdefault(name, []).extend(grid_values(given))
        except ValueError:
            raise InputError(
                f"Cannot read the coupling '{text}'. Write it as in beta=0.45, or as a grid of 2 to "
                f"{MAX_POINTS:,} points as in beta=0.1:1:19."
            ) from None
    if math.prod(map(len, values.values())) > MAX_POINTS:
        raise InputError(f"These couplings make more than {MAX_POINTS:,} combinations. Ask for fewer.")
    return [dict(zip(values, point, strict=True)) for point in itertools.product(*values.values())]


def grid_values(text: str) -> list[float]:
    if ":" not in text:
        return [float(text)]
    first, last, count = text.split(":")
    start, stop, points = float(first), float(last), int(count)
    if not 2 <= points <= MAX_POINTS:
        raise ValueError(count)
    # Rounding to 14 digits gives 0.15, where the arithmetic gives 0.15000000000000002.
    return [float(f"{(start * (points - 1 - i) + stop * i) / (points - 1):.14g}") for i in range(points)]
