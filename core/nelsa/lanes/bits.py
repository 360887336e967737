"""Operations on the bits of a kernel's unsigned integers."""

import numpy as np

from nelsa.lanes.values import Value, builder


def count_ones(word: Value) -> Value:
    """Of one word, not of lanes."""
    return Value(builder().ctpop(word.llvm), word.dtype).to(np.int64)


def rotated(word: Value, places: Value) -> Value:
    """To the left, by any number of places."""
    last = 8 * word.dtype.itemsize - 1
    return word << (places & last) | word >> (-places & last)
