"""Random numbers that inline into the kernels. Calling NumPy's generator would triple their time."""

import numpy as np

from nelsa.toolkit import inlined

CELL_BITS = 10
# -ln(u) for a uniform u in cell k lies within HALF_WIDTHS[k] of CENTRES[k]. The first cell has no end.
_EDGES = -np.log(np.arange(1, 2**CELL_BITS + 1) / 2**CELL_BITS)
CENTRES = np.append(_EDGES[0], (_EDGES[:-1] + _EDGES[1:]) / 2)
HALF_WIDTHS = np.append(np.inf, (_EDGES[:-1] - _EDGES[1:]) / 2)


def new_stream(seed: int) -> np.ndarray:
    return np.random.SFC64(seed).state["state"]["state"].copy()


@inlined
def bits(stream: np.ndarray) -> np.uint64:
    """The next output of Doty-Humphrey's SFC64, as `numpy.random.SFC64` gives it."""
    a, b, c, counter = stream[0], stream[1], stream[2], stream[3]
    output = a + b + counter
    stream[0] = b ^ (b >> np.uint64(11))
    stream[1] = c + (c << np.uint64(3))
    stream[2] = ((c << np.uint64(24)) | (c >> np.uint64(40))) + output
    stream[3] = counter + np.uint64(1)
    return output


@inlined
def uniform(stream: np.ndarray) -> float:
    return np.int64(bits(stream) >> np.uint64(11)) * 2.0**-53


@inlined
def below(count: int, stream: np.ndarray) -> np.int64:
    return np.int64(uniform(stream) * count)


@inlined
def accepts(cost: float, stream: np.ndarray) -> bool:
    """True with probability min(1, exp(-cost)). The table settles all but one case in a thousand."""
    word = bits(stream)
    cell = word >> np.uint64(64 - CELL_BITS)
    margin = cost - CENTRES[cell]
    if abs(margin) <= HALF_WIDTHS[cell]:
        return np.int64(word >> np.uint64(11)) * 2.0**-53 < np.exp(-cost)
    return margin < 0


@inlined
def normal(stream: np.ndarray) -> float:
    return np.sqrt(-2 * np.log(1 - uniform(stream))) * np.cos(2 * np.pi * uniform(stream))
