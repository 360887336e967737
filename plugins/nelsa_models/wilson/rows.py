"""Complex matrices in a kernel, with their columns in vector lanes.

Calls into BLAS would cost more than the arithmetic of rows this short. Samples do not share the lanes,
because a Markov chain has only one at a time, and because each has its own pivots.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nelsa import lanes
from nelsa.lanes import Array, Lanes, Value, Variable, constant, loop, when, where
from nelsa.toolkit import Complex
from nelsa_models.wilson.complex_values import ONE, ComplexVariable, double, log, sqrt


def column_lanes() -> int:
    return lanes.width() // 2


def zero() -> Complex:
    return Complex(*[constant(0, np.float64, column_lanes())] * 2)


class Matrix:
    """An array of shape (row, real or imaginary part, column), padded with zeros to whole vectors."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def __getitem__(self, index: tuple[Any, Any]) -> Complex:
        row, column = index
        return Complex(self._array[row, 0, column], self._array[row, 1, column])

    def __setitem__(self, index: tuple[Any, Any], number: Complex) -> None:
        row, column = index
        self._array[row, 0, column], self._array[row, 1, column] = number.re, number.im

    def after(self, rows: Any) -> Matrix:
        return Matrix(self._array.after(rows))

    def columns(self) -> Iterator[Lanes]:
        return lanes.vectors(0, self._array.shape[2], column_lanes())

    def clear(self, row: Any) -> None:
        for some in self.columns():
            self[row, some] = zero()

    def set_row(self, row: Any, factor: Any, source: Matrix, other: Any) -> None:
        for some in self.columns():
            self[row, some] = source[other, some] * factor

    def add_row(self, row: Any, factor: Any, source: Matrix, other: Any) -> None:
        for some in self.columns():
            self[row, some] = self[row, some].plus_product(source[other, some], factor)

    def set_identity(self, size: Value) -> None:
        for row in loop(size):
            self.clear(row)
            self[row, row] = ONE

    def copy(self, source: Matrix, rows: Value) -> None:
        for row in loop(rows):
            self.set_row(row, 1.0, source, row)

    def set_transpose(self, source: Matrix, size: Value) -> None:
        for row in loop(size):
            for column in loop(size):
                self[row, column] = source[column, row]

    def set_product(self, left: Matrix, right: Matrix, rows: Value, size: Value) -> None:
        """`rows` is even, and `right` is square."""
        for first in loop(0, rows, 2):
            for some in self.columns():
                sums = [ComplexVariable(zero()) for _ in range(2)]
                for inner in loop(size):
                    for k, each in enumerate(sums):
                        each.value = each.value.plus_product(right[inner, some], left[first + k, inner])
                for k, each in enumerate(sums):
                    self[first + k, some] = each.value

    def eliminate(
        self, rows: Value, candidates: Value, pivots: Array, settled: Array
    ) -> tuple[Value, Complex]:
        """Column operations on so many `rows`, after which row `pivots[j]` is the j-th unit vector.

        Each pivot is its column's largest among the first `candidates` rows. Returns the log of the size of
        their product, and its phase. `settled` is left saying which rows are pivots.
        """
        log_size, phase = Variable(double(0)), ComplexVariable(ONE)
        for row in loop(rows):
            settled[row] = 0
        for p in loop(pivots.shape[0]):
            found, largest = Variable(p), Variable(double(-1))
            for row in loop(candidates):
                size = self[row, p].square()
                better = (size > largest.value) & (settled[row] == 0)
                found.value, largest.value = (
                    where(better, row, found.value),
                    where(better, size, largest.value),
                )
            best = found.value
            pivot, pivots[p], settled[best] = self[best, p], best, 1
            log_size.value += log(largest.value) / 2
            phase.value *= pivot * (1 / sqrt(largest.value))
            inverse = pivot.inverse()
            self.set_row(best, -inverse, self, best)
            for row in loop(rows):
                factor = self[row, p]
                with when(((factor.re != 0) | (factor.im != 0)) & (settled[row] == 0)):
                    self.add_row(row, factor, self, best)
                    self[row, p] = factor * inverse
            self.clear(best)
            self[best, p] = ONE
        return log_size.value, phase.value


def parity(permutation: Array) -> Value:
    inversions = Variable(0)
    for i in loop(permutation.shape[0]):
        for j in loop(i):
            inversions.value += permutation[j] > permutation[i]
    return 1 - 2 * (inversions.value & 1)
