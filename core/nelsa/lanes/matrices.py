"""Small complex matrices, entry by entry. The parts of an entry are a kernel's values, or tensors."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

EXPONENTIAL_ORDER = 18


@dataclass(frozen=True)
class Complex:
    """The right operand of a product may be real. That of a sum may not."""

    re: Any
    im: Any

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def __neg__(self) -> Complex:
        return Complex(-self.re, -self.im)

    def __mul__(self, other: Any) -> Complex:
        if not isinstance(other, Complex):
            return Complex(self.re * other, self.im * other)
        return Complex(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)

    def plus_product(self, a: Complex, b: Any) -> Complex:
        """self + a b, in an order that compiles to fused multiply-adds alone."""
        if not isinstance(b, Complex):
            return self + a * b
        return Complex(self.re + a.re * b.re - a.im * b.im, self.im + a.re * b.im + a.im * b.re)

    def inverse(self) -> Complex:
        return self.conj() * (1 / self.square())

    def conj(self) -> Complex:
        return Complex(self.re, -self.im)

    def square(self) -> Any:
        """|z|^2"""
        return self.re * self.re + self.im * self.im


def dot(left: Iterable[Complex], right: Iterable[Complex], start: Complex | None = None) -> Complex:
    """`start` plus the sum of the products."""
    total = start
    for a, b in zip(left, right, strict=True):
        total = a * b if total is None else total.plus_product(a, b)
    assert total is not None
    return total


def _normalised(row: Sequence[Complex]) -> list[Complex]:
    square = sum((z.square() for z in row[1:]), row[0].square())
    factor = 1 / (square.sqrt() if hasattr(square, "sqrt") else square.intrinsic("sqrt"))
    return [z * factor for z in row]


class Matrix:
    """A 2 x 2 or 3 x 3 matrix. In a kernel, entries that nothing uses cost nothing."""

    def __init__(self, rows: Iterable[Iterable[Complex]]) -> None:
        self.rows = [list(row) for row in rows]
        self.N = len(self.rows[0])

    @classmethod
    def of(cls, numbers: Sequence[Any], N: int) -> Matrix:
        """From numbers in the order (row, column, real or imaginary part)."""
        entries = [Complex(numbers[k], numbers[k + 1]) for k in range(0, len(numbers), 2)]
        return cls(entries[k : k + N] for k in range(0, len(entries), N))

    def numbers(self) -> list[Any]:
        return [part for row in self.rows for z in row for part in (z.re, z.im)]

    def _mapped(self, function: Callable[..., Complex], *others: Matrix) -> Matrix:
        together = zip(self.rows, *(other.rows for other in others), strict=True)
        return Matrix(map(function, *rows, strict=True) for rows in together)

    def __add__(self, other: Matrix) -> Matrix:
        return self._mapped(Complex.__add__, other)

    def __sub__(self, other: Matrix) -> Matrix:
        return self._mapped(Complex.__sub__, other)

    def __mul__(self, factor: Any) -> Matrix:
        return self._mapped(lambda z: z * factor)

    def __matmul__(self, other: Matrix) -> Matrix:
        return Matrix([dot(row, column) for column in zip(*other.rows, strict=True)] for row in self.rows)

    @property
    def H(self) -> Matrix:
        """The Hermitian conjugate."""
        return Matrix([z.conj() for z in column] for column in zip(*self.rows, strict=True))

    def trace(self) -> Complex:
        return sum((self.rows[k][k] for k in range(1, self.N)), self.rows[0][0])

    def shifted(self, z: Complex) -> Matrix:
        """Plus z times the unit matrix."""
        return Matrix([w + z if i == k else w for k, w in enumerate(row)] for i, row in enumerate(self.rows))

    def completed(self) -> Matrix:
        """The SU(N) matrix with these leading rows. For N = 2, also any real multiple of one."""
        a = self.rows[0]
        if self.N == 2:
            return Matrix([a, [-a[1].conj(), a[0].conj()]])
        b = self.rows[1]
        return Matrix([a, b, [dot([a[k - 2], -a[k - 1]], [b[k - 1], b[k - 2]]).conj() for k in range(3)]])

    def unitarised(self) -> Matrix:
        """Back in SU(N), after rounding errors."""
        rows = [first := _normalised(self.rows[0])]
        if self.N == 3:
            overlap = dot([z.conj() for z in first], self.rows[1])
            rows.append(_normalised([b - a * overlap for a, b in zip(first, self.rows[1], strict=True)]))
        return Matrix(rows).completed()

    def algebra(self) -> Matrix:
        """The traceless anti-Hermitian part."""
        part = (self - self.H) * 0.5
        return part.shifted(part.trace() * (-1 / self.N))

    def exp(self) -> Matrix:
        """Of a traceless anti-Hermitian matrix, to the precision of a float32 for eigenvalues up to 3.

        By Cayley and Hamilton, the power series stays a combination of the first N powers.
        """
        square = self @ self
        half = square.trace().re * 0.5
        one, zero = half * 0 + 1, half * 0
        if self.N == 2:
            constant, linear = one, zero
            for order in range(EXPONENTIAL_ORDER, 0, -1):
                constant, linear = linear * (half * (1 / order)) + 1, constant * (1 / order)
            return (self * linear).shifted(Complex(constant, zero))
        determinant = (square @ self).trace().im * (1 / 3)
        a, b, c = Complex(one, zero), Complex(zero, zero), Complex(zero, zero)
        for order in range(EXPONENTIAL_ORDER, 0, -1):
            part = determinant * (1 / order)
            a, b, c = Complex(1 - c.im * part, c.re * part), (a + c * half) * (1 / order), b * (1 / order)
        return (self * b + square * c).shifted(a)
