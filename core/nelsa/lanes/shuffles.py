"""Moves numbers between the lanes of a kernel's vectors."""

from collections.abc import Iterable

import numpy as np
from llvmlite import ir

from nelsa.lanes.kernels import cpu_has, width
from nelsa.lanes.values import Value, builder, llvm_type

#: Every vector unit shuffles the bytes within a register of this size in one instruction.
REGISTER_BYTES = 16


def shuffled(order: Iterable[int], one: Value, other: Value | None = None) -> Value:
    """The lanes with these numbers. Those of `other` are counted after those of `one`."""
    places = [int(each) for each in order]
    mask, second = llvm_type(np.int32, len(places))(places), one if other is None else other
    return Value(builder().shuffle_vector(one.llvm, second.llvm, mask), one.dtype)


def interleaved(one: Value, other: Value) -> list[Value]:
    """Within each `REGISTER_BYTES`, the lanes of both in turn: their first halves, and their second."""
    numbers = np.arange(2 * (one.lanes or 0)).reshape(2, -1, 2, REGISTER_BYTES // one.dtype.itemsize // 2)
    return [shuffled(half.ravel(), one, other) for half in numbers.transpose(2, 1, 3, 0)]


def can_look_up() -> bool:
    """Whether `looked_up` can be compiled. It is an instruction of AVX2."""
    return width() == 8 and cpu_has("avx2")


def looked_up(table: Value, places: Value) -> Value:
    """For each of the 32 bytes `places`, that byte of the 16 in `table`."""
    kind, module, name = places.llvm.type, builder().module, "llvm.x86.avx2.pshuf.b"
    function = module.globals.get(name) or ir.Function(module, ir.FunctionType(kind, [kind, kind]), name)
    twice = shuffled([*range(REGISTER_BYTES)] * 2, table.view(np.uint8))
    return Value(builder().call(function, [twice.llvm, places.llvm]), np.uint8)
