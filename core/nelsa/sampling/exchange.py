"""The loop of a chain that is not in vector lanes: move the replicas, exchange neighbours, and record.

It is compiled together with a compiled kernel, and runs as plain Python around any other.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import lower_builtin, type_callable

from nelsa.runtime.jit import compiled


def _borrowed(value: Any) -> Any:
    """In compiled code, the same arrays without their reference counts, which Python keeps alive anyway.

    Counting references to a kernel's arrays would add a fifth to each sweep of a small lattice.
    """
    return value


def _uncounted(context: Any, builder: Any, kind: Any, item: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        kinds: Any = kind
        parts = [_uncounted(context, builder, k, builder.extract_value(item, i)) for i, k in enumerate(kinds)]
        return context.make_tuple(builder, kind, parts)
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, item)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()
    context.nrt.incref(builder, kind, item)
    return item


type_callable(_borrowed)(lambda _: lambda value: value)
lower_builtin(_borrowed, types.BaseTuple)(
    lambda context, builder, signature, items: _uncounted(context, builder, signature.args[0], items[0])
)


@compiled
def _swap(one: np.ndarray, other: np.ndarray) -> None:
    for i in range(len(one)):
        one[i], other[i] = other[i], one[i]


@compiled
def _fill(row: np.ndarray, state: np.ndarray) -> None:
    for i in range(len(row)):
        row[i] = state[i]


def walk(
    kernel: Any,
    states: np.ndarray,
    actions: np.ndarray,
    gaps: np.ndarray,
    slack: np.ndarray,
    record: np.ndarray,
) -> None:
    """`gaps[r]` is replica r's scale less that of the next, and `slack` has exponential random numbers."""
    kernel, states, actions, record = _borrowed((kernel, states, actions, record))
    for sample in range(len(record)):
        kernel.move(states, actions)
        # Even and odd pairs take turns, which carries a state along the ladder faster than random ones do.
        for r in range(sample % 2, len(gaps), 2):
            if gaps[r] * (actions[r + 1] - actions[r]) < slack[sample, r // 2]:
                actions[r], actions[r + 1] = actions[r + 1], actions[r]
                _swap(states[r], states[r + 1])
        for r in range(record.shape[1]):
            _fill(record[sample, r], states[r])
