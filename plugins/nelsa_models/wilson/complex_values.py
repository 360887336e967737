"""Complex numbers in a kernel of `nelsa.lanes`, in float64."""

from typing import Any

import numpy as np

from nelsa.lanes import Symbols, Value, Variable, constant
from nelsa.toolkit import Complex


def double(number: Any) -> Value:
    return constant(number, np.float64)


def log(x: Value) -> Value:
    return Symbols(x).log().item()


def sqrt(x: Value) -> Value:
    return Symbols(x).sqrt().item()


ONE = Complex(double(1), double(0))


class ComplexVariable:
    def __init__(self, first: Complex) -> None:
        self._real, self._imag = Variable(first.re), Variable(first.im)

    @property
    def value(self) -> Complex:
        return Complex(self._real.value, self._imag.value)

    @value.setter
    def value(self, new: Complex) -> None:
        self._real.value, self._imag.value = new.re, new.im
