"""Complex numbers in a kernel of `nelsa.lanes`, in float64."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nelsa.lanes import Symbols, Value, Variable, constant


def double(number: Any) -> Value:
    return constant(number, np.float64)


def log(x: Value) -> Value:
    return Symbols(x).log().item()


def sqrt(x: Value) -> Value:
    return Symbols(x).sqrt().item()


@dataclass(frozen=True)
class Complex:
    """The right operand of a product may be real. That of a sum may not."""

    real: Any
    imag: Any

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Any) -> Complex:
        if not isinstance(other, Complex):
            return Complex(self.real * other, self.imag * other)
        return Complex(
            self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real
        )

    def plus_product(self, a: Complex, b: Any) -> Complex:
        """self + a b, in an order that compiles to fused multiply-adds alone."""
        if not isinstance(b, Complex):
            return self + a * b
        return Complex(
            self.real + a.real * b.real - a.imag * b.imag, self.imag + a.real * b.imag + a.imag * b.real
        )

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def norm(self) -> Value:
        """The squared size."""
        return self.real * self.real + self.imag * self.imag

    def inverse(self) -> Complex:
        return self.conjugate() * (1 / self.norm())


ONE = Complex(double(1), double(0))


class ComplexVariable:
    def __init__(self, first: Complex) -> None:
        self._real, self._imag = Variable(first.real), Variable(first.imag)

    @property
    def value(self) -> Complex:
        return Complex(self._real.value, self._imag.value)

    @value.setter
    def value(self, new: Complex) -> None:
        self._real.value, self._imag.value = new.real, new.imag
