"""Loops, branches and variables in a kernel. Python's own are spent while it is compiled."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from nelsa.lanes.values import Value, builder, constant


class Variable:
    """A number that outlasts a loop or a branch. Assign to `value`; it keeps the type of the first."""

    def __init__(self, first: Any, assigned: bool = True) -> None:
        """Unless `assigned`, `first` gives only the type. In a loop, the last round's value then remains."""
        self._like = constant(first)
        with builder().goto_entry_block():
            self._place = builder().alloca(self._like.llvm.type)
            builder().store(self._like.llvm.type(None), self._place)
        if assigned:
            self.value = first

    @property
    def value(self) -> Value:
        return Value(builder().load(self._place), self._like.dtype)

    @value.setter
    def value(self, new: Any) -> None:
        builder().store(constant(new, self._like.dtype, self._like.lanes).llvm, self._place)


def when(condition: Value, likely: bool | None = None) -> AbstractContextManager[Any]:
    """`with when(c):` runs its body if c holds, which is one truth value for all lanes."""
    return builder().if_then(condition.llvm, likely)


@contextmanager
def repeated() -> Iterator[Variable]:
    """`with repeated() as again:` runs its body again for as long as that sets `again.value` to true."""
    emit = builder()
    body, after = emit.append_basic_block(), emit.append_basic_block()
    emit.branch(body)
    emit.position_at_end(body)
    again = Variable(False)
    yield again
    back = emit.cbranch(again.value.llvm, body, after)
    # Loops are tiled by hand, so unrolling them would only slow the compiler. LLVM wants each loop's hints
    # in a node that begins with itself.
    identity = emit.module.add_metadata([emit.module.get_unique_name("loop")])
    identity.operands = (identity, emit.module.add_metadata(["llvm.loop.unroll.disable"]))
    back.set_metadata("llvm.loop", identity)
    emit.position_at_end(after)


def loop(start: Any, stop: Any = None, step: int = 1) -> Iterator[Value]:
    """`for i in loop(...)` counts up as `range` does. The Python body runs once, and must not `break`."""
    start, stop = (0, start) if stop is None else (start, stop)
    count = Variable(constant(start, np.int64))
    with when(count.value < stop), repeated() as again:
        yield count.value
        count.value += step
        again.value = count.value < stop
