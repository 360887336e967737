"""SU(2) and SU(3) gauge theory on a two-dimensional torus, solved by its expansion in characters.

One plaquette has the weight exp(beta Re tr P / N) = sum_r d_r a_r chi_r(P), and Z = sum_r a_r^V.
"""

import math

import numpy as np
from scipy.special import ive


class Characters:
    """A representation is an index of `ratios`: its highest weight, (2 j) or (p, q)."""

    def __init__(self, N: int, volume: int, beta: float) -> None:
        self.N, self.volume = N, volume
        # The coefficients fall like exp(-N C_r / beta), where C_r is the Casimir operator.
        count = 12 + int(5 * math.sqrt(beta))
        self.dimensions, weights = (_su2 if N == 2 else _su3)(beta, count)
        self.ratios = weights / self.dimensions / weights.flat[0]
        self._total = (self.ratios**volume).sum()
        self.log_z = float(volume * (beta + math.log(weights.flat[0])) + math.log(self._total))

    def _neighbours(self, values: np.ndarray) -> np.ndarray:
        """The sum over the representations in the product with the fundamental one."""
        padded = np.pad(values, 1)
        if self.N == 2:
            return padded[2:] + padded[:-2]
        return padded[2:, 1:-1] + padded[:-2, 2:] + padded[1:-1, :-2]

    def wilson_loop(self, area: int) -> float:
        """<Re tr W> / N, for a loop that does not touch itself."""
        inside = self._neighbours(self.dimensions * self.ratios**area) / self.dimensions
        return float((self.ratios ** (self.volume - area) * inside).sum() / self._total / self.N)

    def polyakov_pair(self, area: int) -> float:
        """<tr L tr L'*> / N^2, for two Polyakov loops with this area between them."""
        between = self._neighbours(self.ratios**area)
        return float((self.ratios ** (self.volume - area) * between).sum() / self._total / self.N**2)


def _su2(beta: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The dimensions d_r, and d_r a_r exp(-beta)."""
    dimensions = np.arange(1, 2 * count + 1)
    return dimensions, ive(dimensions - 1, beta) - ive(dimensions + 1, beta)


def _su3(beta: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """By Weyl's formula, each is a Fourier mode of the weight times the Vandermonde determinant."""
    points = 4 * count + 32
    first, second = np.indices((points, points)) * (math.tau / points)
    a, b, c = np.exp(1j * first), np.exp(1j * second), np.exp(-1j * (first + second))
    modes = (
        np.fft.fft2(np.exp(beta * ((a + b + c).real / 3 - 1)) * (a - b) * (a - c) * (b - c)).real / points**2
    )
    p, q = np.indices((count, count)) + 1
    return p * q * (p + q) // 2, modes[p + q, q]
