"""How numbers and their names are written in results."""

from collections.abc import Iterator

import numpy as np


def with_error(value: float, error: float) -> str:
    """Two digits of the error, in brackets.

    >>> with_error(-1.447738, 0.000178), with_error(2.91e-5, 3.2e-7), with_error(15.26, 1.2)
    ('-1.44774(18)', '2.910(32)e-5', '15.3(1.2)')
    """
    if error == 0:
        return f"{value:.12g}"
    error_power = int(f"{error:.1e}".partition("e")[2])
    power = max(error_power, int(f"{value:e}".partition("e")[2]) if value else error_power)
    power = power if power < -4 or error_power > 1 else 0
    decimals = 1 + power - error_power
    value, error = value / 10.0**power, error / 10.0**power
    digits = f"{error:.1f}" if decimals == 1 else f"{error * 10.0**decimals:.0f}"
    return f"{value:z.{decimals}f}({digits}){f'e{power}' if power else ''}"


def entries(name: str, shape: tuple[int, ...]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The name and index of each entry of an array, as in "correlator[2]". A scalar keeps its name."""
    return ((f"{name}{list(index) or ''}", index) for index in np.ndindex(shape))
