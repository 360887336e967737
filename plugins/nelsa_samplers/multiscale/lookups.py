"""A first layer whose inputs have two values each, as spins do: table look-ups in place of products.

Three inputs have eight combinations. Their weighted sums fill one register, from which a byte shuffle picks
for 16 samples at once. Each sum is a whole number of 24 bits, so the result is as precise as one in float32.
Its high and low parts are added up apart, in 16 bits each.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nelsa.lanes import (
    Array,
    Lanes,
    Value,
    Variable,
    abs_,
    clamp,
    constant,
    copysign,
    interleaved,
    looked_up,
    loop,
    shuffled,
    vectors,
    where,
    width,
)
from nelsa_samplers.multiscale.dense import row_blocks, tile

#: Inputs in a group, and the combinations of their values.
GROUP, COMBINATIONS = 3, 8
LOW_BITS = 8
#: With more inputs, the sum of the low parts would overflow.
MOST_INPUTS = GROUP * 2 ** (16 - LOW_BITS)
# A unit's largest possible sum becomes this number. It leaves room for the rounding of each high part.
FULL_SCALE = 32000.0 * 2**LOW_BITS
# The 16-bit parts of a table fill four float32 each.
HIGH, LOW = Lanes(0, 4), Lanes(4, 4)


def table_shape(units: int, inputs: int) -> tuple[int, int, int]:
    """In float32: the tables of each group and unit, and then each unit's scale."""
    return -(-inputs // GROUP) + 1, units, COMBINATIONS


def _groups(matrix: Array) -> Value:
    return (matrix.shape[1] + GROUP - 1) // GROUP


def tabulate(matrix: Array, lower: Callable[[Value], Value], tables: Array) -> None:
    """Input k is either 1 or `lower(k)`."""
    (units, inputs), groups = matrix.shape, _groups(matrix)
    for unit in loop(units):
        largest = _sum_of_sizes(matrix[unit]) + 1e-30
        tables[groups, unit, 0], tables[groups, unit, 1] = largest / FULL_SCALE, FULL_SCALE / largest
    combinations = constant(np.arange(COMBINATIONS), np.int32)
    for group in loop(groups):
        places = _members(group, inputs)
        values = [where(combinations & 1 << k != 0, 1.0, lower(place)) for k, place in enumerate(places)]
        values = [where(GROUP * group + k < inputs, each, 0) for k, each in enumerate(values)]
        for unit in loop(units):
            first, *others = (matrix[unit, place] * each for place, each in zip(places, values, strict=True))
            scaled = sum(others, first) * tables[groups, unit, 1]
            whole = (scaled + copysign(0.5, scaled)).to(np.int32)
            for part, number in ((HIGH, whole >> LOW_BITS), (LOW, whole & 2**LOW_BITS - 1)):
                tables[group, unit, part] = number.to(np.int16).view(np.float32)


def _sum_of_sizes(row: Array) -> Value:
    count, sums = row.shape[0], Variable(constant(0.0, lanes=width()))
    for lanes in vectors(0, count - width() + 1):
        sums.value += abs_(row[lanes])
    total = Variable(sums.value.across_lanes())
    for place in loop(count - count % width(), count):
        total.value += abs_(row[place])
    return total.value


def _members(group: Value, inputs: Value) -> list[Value]:
    """The last group may be short, and then repeats the last input."""
    return [clamp(GROUP * group + k, max=inputs - 1) for k in range(GROUP)]


def multiply_by_tables(
    tables: Array, matrix: Array, fetch: Callable[[Value, Value], Array], scratch: Array, outputs: Array
) -> None:
    """outputs = matrix @ inputs, for the tabulated matrix and the bytes that `fetch(row, copy)` gives."""
    (count, inputs), groups = matrix.shape, _groups(matrix)
    halves = [Lanes(0, COMBINATIONS), Lanes(COMBINATIONS, COMBINATIONS)]
    for copy in loop(outputs.shape[1]):
        for group in loop(groups):
            members = [fetch(place, copy)[Lanes(0, tile())] for place in _members(group, inputs)]
            for half, places in zip(halves, _byte_places(members), strict=True):
                scratch[group, 0, half] = places.view(np.float32)
        for units in row_blocks(0, count):
            zero = constant(0, np.uint16, tile() // 2)
            sums = [[(Variable(zero), Variable(zero)) for _ in halves] for _ in units]
            for group in loop(groups):
                both = [scratch[group, 0, half].view(np.uint8) for half in halves]
                for unit, own in zip(units, sums, strict=True):
                    for k, part in enumerate((HIGH, LOW)):
                        table = tables[group, unit, part]
                        for totals, places in zip(own, both, strict=True):
                            totals[k].value += looked_up(table, places).view(np.uint16)
            for unit, own in zip(units, sums, strict=True):
                scale = tables[groups, unit, 0] / 2**LOW_BITS
                joined = [each for high, low in own for each in _joined(high.value, low.value)]
                for k, each in enumerate(joined):
                    outputs[unit, copy, Lanes(k * COMBINATIONS, COMBINATIONS)] = each.to(np.float32) * scale


def _byte_places(members: list[Value]) -> list[Value]:
    """For each sample, where the two bytes of its combination lie in a table."""
    first: Any = sum(where(each > 0, constant(2 << k, np.uint8), 0) for k, each in enumerate(members))
    first = for_interleaving(first)
    return interleaved(first, first + 1)


def for_interleaving(samples: Value) -> Value:
    """Interleaving keeps to each half of a vector. From this order, two rounds bring bytes to their own."""
    return shuffled([0, 2, 4, 6, 1, 3, 5, 7], samples.view(np.uint32)).view(np.uint8)


def _joined(high: Value, low: Value) -> list[Value]:
    """The sums as int32, times 2^LOW_BITS."""
    return [each.view(np.int32) for each in interleaved(low << LOW_BITS, high + (low >> LOW_BITS))]
