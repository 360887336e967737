"""Operations on the bits of a kernel's unsigned integers."""

import numpy as np
from llvmlite import ir

from nelsa.lanes.values import Value, builder, llvm_type


def count_ones(word: Value) -> Value:
    """Of one word, not of lanes."""
    return Value(builder().ctpop(word.llvm), word.dtype).to(np.int64)


def rotated(word: Value, places: Value) -> Value:
    """To the left, by any number of places."""
    last = 8 * word.dtype.itemsize - 1
    return word << (places & last) | word >> (-places & last)


def as_bits(condition: Value) -> Value:
    """A uint64 whose k-th bit is the condition in lane k."""
    bits = builder().bitcast(condition.llvm, ir.IntType(condition.lanes))
    return Value(builder().zext(bits, llvm_type(np.uint64)), np.uint64)


def as_lanes(word: Value, lanes: int) -> Value:
    """The inverse of `as_bits`, for the lowest bits of the word."""
    bits = builder().trunc(word.llvm, ir.IntType(lanes))
    return Value(builder().bitcast(bits, llvm_type(bool, lanes)), bool)
