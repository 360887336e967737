"""Small matrices in a kernel, one in each vector lane, with the operators of a torch stack of matrices."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from nelsa.lanes import Array, Lanes, Value, Variable, constant, loop, where

# A product sums a tile of this many rows and columns at once, which leaves room in 16 vector registers.
TILE = (2, 4)
# A reflection whose vector has a smaller square than this is omitted.
NEGLIGIBLE_SQUARE = 1e-30


class Workspace:
    """Hands out the rows of an array, of shape (temporary, number, lane), as matrices."""

    def __init__(self, array: Array, count: int, width: int) -> None:
        self.lanes, self._free = Lanes(0, width), (array[k] for k in range(count))

    def matrices(self, rows: Any, columns: Any, array: Array | None = None) -> Matrices:
        """Those that `array` holds, or new ones."""
        held = (array or next(self._free)).view(rows, columns, self.lanes.width)

        def write(i: Any, j: Any, value: Any) -> None:
            held[i, j, self.lanes] = value

        return Matrices(self, (rows, columns), lambda i, j: held[i, j, self.lanes], write)


def _elementwise(operation: Callable[[Any, Any], Value]) -> Any:
    def apply(a: Matrices, b: Any) -> Matrices:
        other = b.at if isinstance(b, Matrices) else lambda i, j: b
        return Matrices(a.space, a.shape, lambda i, j: operation(a.at(i, j), other(i, j)))

    return apply


class Matrices:
    """`at(i, j)` emits one element. Elementwise results have no memory, and are computed where they are read.

    As in torch, axis 0 counts the matrices, and axes 1 and 2 are their rows and columns.
    """

    def __init__(
        self, space: Workspace, shape: tuple[Any, Any], at: Callable[[Any, Any], Value], write: Any = None
    ) -> None:
        self.space, self.shape, self.at, self.write = space, shape, at, write

    __add__, __mul__, __truediv__ = map(_elementwise, (operator.add, operator.mul, operator.truediv))

    def square(self) -> Matrices:
        return self * self

    def sqrt(self) -> Matrices:
        return Matrices(self.space, self.shape, lambda i, j: self.at(i, j).intrinsic("sqrt"))

    @property
    def mT(self) -> Matrices:
        write = self.write and (lambda i, j, value: self.write(j, i, value))
        return Matrices(self.space, self.shape[::-1], lambda i, j: self.at(j, i), write)

    def copy_(self, source: Matrices) -> Matrices:
        for i in loop(self.shape[0]):
            for j in loop(self.shape[1]):
                self.write(i, j, source.at(i, j))
        return self

    def lerp_(self, end: Matrices, weight: float) -> Matrices:
        return self.copy_(self * (1 - weight) + end * weight)

    def clone(self) -> Matrices:
        return self.space.matrices(*self.shape).copy_(self)

    def _zero(self) -> Value:
        return constant(0.0, lanes=self.space.lanes.width)

    def _total(self, terms: Iterator[Value]) -> Value:
        """The sum of a generator over a kernel's `loop`."""
        total = Variable(self._zero())
        for term in terms:
            total.value += term
        return total.value

    def __matmul__(self, other: Matrices) -> Matrices:
        a, b = (each if each.write else each.clone() for each in (self, other))
        (rows, inner), columns = a.shape, b.shape[1]
        product = self.space.matrices(rows, columns)
        for top in loop(0, rows, TILE[0]):
            for left in loop(0, columns, TILE[1]):
                # A tile that passes the edge repeats the last row or column.
                down, across = (
                    [where(first + k < stop, first + k, stop - 1) for k in range(count)]
                    for first, stop, count in zip((top, left), (rows, columns), TILE, strict=True)
                )
                sums = [Variable(self._zero()) for _ in itertools.product(down, across)]
                for k in loop(inner):
                    factors = itertools.product([a.at(i, k) for i in down], [b.at(k, j) for j in across])
                    for total, (x, y) in zip(sums, factors, strict=True):
                        total.value += x * y
                for total, (i, j) in zip(sums, itertools.product(down, across), strict=True):
                    product.write(i, j, total.value)
        return product

    def sum(self, axis: int, keepdim: bool) -> Matrices:
        """Of each column."""
        assert (axis, keepdim) == (1, True)
        sums = self.space.matrices(1, self.shape[1])
        for j in loop(self.shape[1]):
            sums.write(0, j, self._total(self.at(i, j) for i in loop(self.shape[0])))
        return sums

    def amax(self, axis: int, keepdim: bool) -> Value:
        """Of a single row."""
        assert (axis, keepdim) == (2, True)
        most = Variable(self.at(0, 0))
        for j in loop(self.shape[1]):
            most.value = where(self.at(0, j) > most.value, self.at(0, j), most.value)
        return most.value

    def orthonormalised(self, priorities: Matrices) -> Matrices:
        """Q of Householder's QR, for square matrices whose columns are first sorted by falling priority."""
        size, one = self.shape[0], self._zero() + 1
        permutation = self.space.matrices(size, size)
        for j in loop(size):
            own = priorities.at(0, j)
            ahead = (where(k < j, priorities.at(0, k) >= own, priorities.at(0, k) > own) for k in loop(size))
            rank = self._total(where(each, one, 0) for each in ahead)
            for place in loop(size):
                permutation.write(j, place, where(rank == place, one, 0))
        a, scales = self @ permutation, self.space.matrices(1, size)

        def reflect(target: Matrices, k: Value, first: Value) -> None:
            """By the vector that column `k` of `a` holds from its diagonal down."""
            for j in loop(first, size):
                along = scales.at(0, k) * self._total(a.at(i, k) * target.at(i, j) for i in loop(k, size))
                for i in loop(k, size):
                    target.write(i, j, target.at(i, j) - along * a.at(i, k))

        for k in loop(size):
            length = self._total(a.at(i, k) * a.at(i, k) for i in loop(k, size)).intrinsic("sqrt")
            length = length.intrinsic("copysign", a.at(k, k))
            a.write(k, k, a.at(k, k) + length)
            half_square = length * a.at(k, k)
            scales.write(0, k, where(half_square > NEGLIGIBLE_SQUARE, 1 / half_square, 0))
            reflect(a, k, k + 1)
        q = Matrices(self.space, self.shape, lambda i, j: where(i == j, one, 0)).clone()
        for back in loop(size):
            reflect(q, size - 1 - back, size - 1 - back)
        return q
