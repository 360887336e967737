"""Exact results for angles that are independent, except that they add up to whole turns.

The bonds of an XY ring are such angles, as are the plaquettes of two-dimensional U(1) theory on a torus.
"""

import math

import numpy as np
from scipy.special import ive, roots_legendre

# Below this, <Q^2> is lost in the rounding of the terms that give it.
SMALLEST_RESOLVED = 1e-9


class ClosedAngles:
    """`count` angles, each with the weight exp(beta cos a)."""

    def __init__(self, count: int, beta: float) -> None:
        self.count, self.beta = count, beta
        most = 12 + int(10 * math.sqrt(beta))
        self._orders = np.arange(-most, most + 1)
        self._powers = self._ratios(0) ** count
        #: ln sum_n I_n(beta)^count
        self.log_sum = count * (beta + math.log(ive(0, beta))) + math.log(self._powers.sum())

    def _ratios(self, shift: int) -> np.ndarray:
        return ive(self._orders + shift, self.beta) / ive(0, self.beta)

    def mean_cosine(self, summed: int = 1) -> float:
        """<cos> of the sum of `summed` of the angles."""
        products = self._ratios(1) ** summed * self._ratios(0) ** (self.count - summed)
        return float(products.sum() / self._powers.sum())

    def turns_squared(self) -> float | None:
        """<Q^2>, where 2 pi Q is the sum of the angles, each taken from -pi to pi."""
        count = self.count
        if count < 3:
            return 0.0
        # <Q^2> is minus the second derivative of sum_n f(n + theta / 2 pi)^count, where f is the Fourier
        # transform of one angle's weight.
        nodes, weights = roots_legendre(4 * len(self._orders))
        weights = weights * np.exp(self.beta * (np.cos(np.pi * nodes) - 1))
        waves = np.exp(1j * np.pi * np.outer(self._orders, nodes)) * weights / weights.sum()
        slope, curvature, f = (waves @ (nodes / 2)).imag, (waves @ (nodes / 2) ** 2).real, self._ratios(0)
        found = count * f ** (count - 2) @ (curvature * f - (count - 1) * slope**2) / self._powers.sum()
        return float(found) if found > SMALLEST_RESOLVED else None
