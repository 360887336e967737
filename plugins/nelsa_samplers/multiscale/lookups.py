"""A first layer whose inputs have two values each, as spins do: table look-ups in place of products.

Three inputs have eight combinations. Their weighted sums fill one register, from which a byte shuffle picks
for 16 samples at once. The weights are whole multiples of a step, so 16 bits hold every sum exactly.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa.lanes import (
    Array,
    Lanes,
    Value,
    Variable,
    abs_,
    clamp,
    constant,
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
#: With more inputs, rounding their weights would move a unit by over half a percent.
MOST_INPUTS = 384
# A unit's sum is fewer than this many steps.
FULL_SCALE = 2**15
# These bits of a positive float32 make the largest power of two within it.
EXPONENT_BITS = 0x7F800000
TINY = 1e-30
# The eight sums of a table fill four float32.
TABLE = Lanes(0, 4)


@torch.no_grad()
def round_weights(matrices: Tensor) -> None:
    """Rounds each unit's float32 weights in place. Gradients pass through unchanged.

    The step is a power of two, so the one that `tabulate` finds from the rounded weights divides it.
    """
    largest = matrices.abs().sum(-1, True).mul_(FULL_SCALE / (FULL_SCALE - MOST_INPUTS)).add_(TINY)
    steps = (largest.view(torch.int32) & EXPONENT_BITS).view(torch.float32).mul_(2 / FULL_SCALE)
    matrices.div_(steps).round_().mul_(steps)


def table_shape(units: int, inputs: int) -> tuple[int, int, int]:
    """In float32: the tables of each group and unit, and then each unit's step and its inverse."""
    return -(-inputs // GROUP) + 1, units, TABLE.width


def _groups(matrix: Array) -> Value:
    return (matrix.shape[1] + GROUP - 1) // GROUP


def tabulate(matrix: Array, lower: Callable[[Value], Value], tables: Array) -> None:
    """For weights from `round_weights`. Input k is either 1 or `lower(k)`."""
    (units, inputs), groups = matrix.shape, _groups(matrix)
    for unit in loop(units):
        largest = _sum_of_sizes(matrix[unit]) + TINY
        # The last term carries NaN over, which the work on bits would lose.
        step = (largest.view(np.int32) & EXPONENT_BITS).view(np.float32) * (2 / FULL_SCALE) + largest * 0
        tables[groups, unit, 0], tables[groups, unit, 1] = step, 1 / step
    combinations = constant(np.arange(COMBINATIONS), np.int32)
    for group in loop(groups):
        places = _members(group, inputs)
        values = [where(combinations & 1 << k != 0, 1.0, lower(place)) for k, place in enumerate(places)]
        values = [where(GROUP * group + k < inputs, each, 0) for k, each in enumerate(values)]
        for unit in loop(units):
            first, *others = (matrix[unit, place] * each for place, each in zip(places, values, strict=True))
            steps = (sum(others, first) * tables[groups, unit, 1]).to(np.int32)
            tables[group, unit, TABLE] = steps.to(np.int16).view(np.float32)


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
            sums = [[Variable(zero) for _ in halves] for _ in units]
            for group in loop(groups):
                both = [scratch[group, 0, half].view(np.uint8) for half in halves]
                for unit, own in zip(units, sums, strict=True):
                    table = tables[group, unit, TABLE]
                    for total, places in zip(own, both, strict=True):
                        total.value += looked_up(table, places).view(np.uint16)
            for unit, own in zip(units, sums, strict=True):
                # Each sum becomes the upper half of an int32, which keeps its sign.
                widened = [each.view(np.int32) for total in own for each in interleaved(zero, total.value)]
                scale = tables[groups, unit, 0] * 2.0**-16
                for k, each in enumerate(widened):
                    outputs[unit, copy, Lanes(k * COMBINATIONS, COMBINATIONS)] = each.to(np.float32) * scale


def _byte_places(members: list[Value]) -> list[Value]:
    """For each sample, where the two bytes of its combination lie in a table."""
    first: Any = sum(where(each > 0, constant(2 << k, np.uint8), 0) for k, each in enumerate(members))
    first = for_interleaving(first)
    return interleaved(first, first + 1)


def for_interleaving(samples: Value) -> Value:
    """Interleaving keeps to each half of a vector. From this order, two rounds bring bytes to their own."""
    return shuffled([0, 2, 4, 6, 1, 3, 5, 7], samples.view(np.uint32)).view(np.uint8)
