"""Elements of SU(2) and SU(3) as tuples, with the same methods, so that one kernel serves both."""

import cmath
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from nelsa.toolkit import inlined, kernel_method

THIRD_OF_A_TURN = cmath.exp(1j * math.tau / 3)

Row = tuple[complex, complex, complex]


@inlined
def square(z: complex) -> float:
    return z.real * z.real + z.imag * z.imag


@inlined
def _phase(angle: float) -> complex:
    return complex(math.cos(angle), math.sin(angle))


@inlined
def _normal(rng: Generator) -> complex:
    return complex(rng.standard_normal(), rng.standard_normal())


@inlined
def _decaying(rate: float, rng: Generator) -> float:
    """Between 0 and 1, with a density proportional to exp(-rate x)."""
    return rng.random() if rate < 1e-12 else -math.log1p(rng.random() * math.expm1(-rate)) / rate


class SU2(NamedTuple):
    """The first row. Methods that make a new element use `self` only to tell the group."""

    a: complex = 1 + 0j
    b: complex = 0j

    @kernel_method
    def times(self, other: Any) -> Any:
        a, b = other
        return SU2(self.a * a - self.b * b.conjugate(), self.a * b + self.b * a.conjugate())

    @kernel_method
    def inverse(self) -> Any:
        return SU2(self.a.conjugate(), -self.b)

    @kernel_method
    def trace(self) -> complex:
        return complex(2 * self.a.real)

    @kernel_method
    def entries(self) -> Any:
        return self.a, self.b, -self.b.conjugate(), self.a.conjugate()

    @kernel_method
    def read(self, entries: np.ndarray) -> Any:
        return SU2(entries[0], entries[1])

    @kernel_method
    def haar(self, rng: Generator) -> Any:
        a, b = _normal(rng), _normal(rng)
        factor = 1 / math.sqrt(square(a) + square(b))
        return SU2(a * factor, b * factor)

    @kernel_method
    def spectrum(self, first: float, second: float) -> Any:
        """The eigenvalues with these angles, of which SU(2) has only the first."""
        z = _phase(first)
        return z, z.conjugate()

    @kernel_method
    def eigenvalues(self) -> Any:
        z = complex(self.a.real, math.sqrt(self.a.imag**2 + square(self.b)))
        return z, z.conjugate()

    @kernel_method
    def scaled(self, values: Any) -> Any:
        """Times the diagonal matrix of these eigenvalues."""
        return SU2(self.a * values[0], self.b * values[1])

    @kernel_method
    def mixing(self, rates: np.ndarray, rng: Generator) -> Any:
        """Haar-distributed with the weight exp(-sum rates_ij |g_ij|^2), but for phases of rows and columns.

        The rates are symmetric, with zeros on the diagonal.
        """
        share = _decaying(2 * rates[0, 1], rng)
        return SU2(complex(math.sqrt(1 - share)), complex(math.sqrt(share)))


@inlined
def _combined(factors: Row, a: Row, b: Row, c: Row) -> Row:
    x, y, z = factors
    return x * a[0] + y * b[0] + z * c[0], x * a[1] + y * b[1] + z * c[1], x * a[2] + y * b[2] + z * c[2]


@inlined
def _conjugated(x: complex, y: complex, z: complex) -> Row:
    return x.conjugate(), y.conjugate(), z.conjugate()


@inlined
def _normalised(x: complex, y: complex, z: complex) -> Row:
    factor = 1 / math.sqrt(square(x) + square(y) + square(z))
    return x * factor, y * factor, z * factor


@inlined
def _completed(a: Row, b: Row) -> Any:
    last = _conjugated(a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0])
    return SU3(a, b, last)


class SU3(NamedTuple):
    """The three rows. `SU2` describes the methods."""

    a: Row = (1 + 0j, 0j, 0j)
    b: Row = (0j, 1 + 0j, 0j)
    c: Row = (0j, 0j, 1 + 0j)

    @kernel_method
    def times(self, other: Any) -> Any:
        a, b, c = other
        return SU3(_combined(self.a, a, b, c), _combined(self.b, a, b, c), _combined(self.c, a, b, c))

    @kernel_method
    def inverse(self) -> Any:
        a, b, c = self
        return SU3(
            _conjugated(a[0], b[0], c[0]), _conjugated(a[1], b[1], c[1]), _conjugated(a[2], b[2], c[2])
        )

    @kernel_method
    def trace(self) -> complex:
        return self.a[0] + self.b[1] + self.c[2]

    @kernel_method
    def entries(self) -> Any:
        return self.a + self.b + self.c

    @kernel_method
    def read(self, entries: np.ndarray) -> Any:
        # Completing two rows would triple their rounding errors, so that long products left the group.
        e = entries
        return SU3((e[0], e[1], e[2]), (e[3], e[4], e[5]), (e[6], e[7], e[8]))

    @kernel_method
    def haar(self, rng: Generator) -> Any:
        a = _normalised(_normal(rng), _normal(rng), _normal(rng))
        x, y, z = _normal(rng), _normal(rng), _normal(rng)
        overlap = a[0].conjugate() * x + a[1].conjugate() * y + a[2].conjugate() * z
        return _completed(a, _normalised(x - overlap * a[0], y - overlap * a[1], z - overlap * a[2]))

    @kernel_method
    def spectrum(self, first: float, second: float) -> Any:
        x, y = _phase(first), _phase(second)
        return x, y, (x * y).conjugate()

    @kernel_method
    def eigenvalues(self) -> Any:
        """Cardano's roots of z^3 - t z^2 + conj(t) z - 1, with the trace t."""
        mean = self.trace() * (1 / 3)
        p, q = mean * mean - mean.conjugate(), mean * mean * mean - 1.5 * square(mean) + 0.5
        root = cmath.sqrt(q * q - p * p * p)
        cube = q + root if square(q + root) > square(q - root) else q - root
        if cube == 0:
            return mean, mean, mean
        u = square(cube) ** (1 / 6) * _phase(math.atan2(cube.imag, cube.real) / 3)
        v, ahead, behind = p / u, THIRD_OF_A_TURN, THIRD_OF_A_TURN.conjugate()
        return mean + u + v, mean + ahead * u + behind * v, mean + behind * u + ahead * v

    @kernel_method
    def scaled(self, values: Any) -> Any:
        (a, b, c), (x, y, z) = self, values
        return SU3(
            (a[0] * x, a[1] * y, a[2] * z), (b[0] * x, b[1] * y, b[2] * z), (c[0] * x, c[1] * y, c[2] * z)
        )

    @kernel_method
    def mixing(self, rates: np.ndarray, rng: Generator) -> Any:
        # For the CKM matrix, the Haar measure is flat in |g_01|^2, |g_02|^2, sin_23^2 and the phase.
        last_rate = min(rates[0, 2], rates[1, 2])
        while True:
            x, y, z = _decaying(rates[0, 1], rng), _decaying(rates[0, 2], rng), _decaying(last_rate, rng)
            if x + y >= 1:
                continue
            cos_13, sin_13 = math.sqrt(1 - y), math.sqrt(y) * _phase(math.tau * rng.random())
            cos_12, sin_12 = math.sqrt(1 - x - y) / cos_13, math.sqrt(x) / cos_13
            cos_23, sin_23 = math.sqrt(1 - z), math.sqrt(z)
            g = _completed(
                (complex(cos_12 * cos_13), complex(sin_12 * cos_13), sin_13.conjugate()),
                (
                    -sin_12 * cos_23 - cos_12 * sin_23 * sin_13,
                    cos_12 * cos_23 - sin_12 * sin_23 * sin_13,
                    complex(sin_23 * cos_13),
                ),
            )
            # This is positive, since |g_20|^2 + |g_21|^2 >= y.
            rest = rates[0, 1] * square(g.b[0]) + rates[0, 2] * square(g.c[0]) - last_rate * z
            if rng.standard_exponential() >= rest + rates[1, 2] * (square(g.b[2]) + square(g.c[1])):
                return g


@inlined
def write(element: Any, entries: np.ndarray) -> None:
    for place, entry in enumerate(element.entries()):
        entries[place] = entry
