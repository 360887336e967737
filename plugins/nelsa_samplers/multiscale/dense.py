"""Small matrix products in a kernel, over a *tile* of samples.

Activations have the shape (row, copy, lane), where the lanes are one tile. Matrices may have any size.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nelsa.lanes import Array, Lanes, Value, Variable, constant, loop, when, where, width

# The sums of so many rows by so many vectors fill the sixteen registers of AVX2, beside their factors.
BLOCK_ROWS, TILE_VECTORS = 3, 4


def tile() -> int:
    return TILE_VECTORS * width()


def tile_vectors() -> list[Lanes]:
    return [Lanes(start, width()) for start in range(0, tile(), width())]


def row_blocks(start: Any, stop: Any) -> Iterator[list[Any]]:
    """Emits the caller's code for whole blocks of rows, and for each size of remainder."""
    rest = constant(stop - start) % BLOCK_ROWS
    for first in loop(start, stop - BLOCK_ROWS + 1, BLOCK_ROWS):
        yield [first + row for row in range(BLOCK_ROWS)]
    for size in range(1, BLOCK_ROWS):
        with when(rest == size):
            yield [stop - size + row for row in range(size)]


def multiply(
    matrix: Array,
    inputs: Array,
    outputs: Array,
    copies: int,
    transposed: bool = False,
    fetch: Callable[[Value, Value], Array] | None = None,
) -> None:
    """outputs = matrix @ inputs. With `fetch(row, copy)`, `inputs` is filled from there as it is read."""
    count, depth = matrix.shape[:: -1 if transposed else 1]

    def block(rows: list[Any], copy: Value, fetching: bool) -> None:
        sums = [[Variable(constant(0.0, lanes=width())) for _ in tile_vectors()] for _ in rows]
        for inner in loop(depth):
            factors = [matrix[inner, row] if transposed else matrix[row, inner] for row in rows]
            source = fetch(inner, copy) if fetch and fetching else None
            for place, lanes in enumerate(tile_vectors()):
                if source:
                    inputs[inner, copy, lanes] = number = source[lanes].to(np.float32)
                else:
                    number = inputs[inner, copy, lanes]
                for factor, each in zip(factors, sums, strict=True):
                    each[place].value += factor * number
        for row, each in zip(rows, sums, strict=True):
            for lanes, total in zip(tile_vectors(), each, strict=True):
                outputs[row, copy, lanes] = total.value

    for copy in loop(copies):
        if fetch:
            # If there are too few rows for one block, the last is computed again.
            block([where(count > row, row, count - 1) for row in range(BLOCK_ROWS)], copy, fetching=True)
        for rows in row_blocks(BLOCK_ROWS if fetch else 0, count):
            block(rows, copy, fetching=False)


def add_outer(left: Array, right: Array, sums: Array, copies: int) -> None:
    """Adds left @ right^T to `sums`, of shape (row, column, lane), which keeps one vector of partial sums."""
    whole = Lanes(0, width())
    for copy in loop(copies):
        for rows in row_blocks(0, sums.shape[0]):
            factors = [[left[row, copy, lanes] for lanes in tile_vectors()] for row in rows]
            for column in loop(sums.shape[1]):
                totals = [sums[row, column, whole] for row in rows]
                for place, lanes in enumerate(tile_vectors()):
                    number = right[column, copy, lanes]
                    totals = [
                        total + each[place] * number for total, each in zip(totals, factors, strict=True)
                    ]
                for row, total in zip(rows, totals, strict=True):
                    sums[row, column, whole] = total


def collect(sums: Array, matrix: Array) -> None:
    """Moves the partial sums of `add_outer` into the matrix, and leaves zeros."""
    whole, size = Lanes(0, width()), matrix.shape[0] * matrix.shape[1]
    partial, flat = sums.view(size, width()), matrix.view(size)
    for place in loop(size):
        flat[place] = partial[place, whole].across_lanes()
        partial[place, whole] = 0
