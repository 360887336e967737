"""The weight of one plaquette, p(P) = exp(beta Re tr P / N) / c: its characters, and draws from it."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from nelsa.toolkit import compiled, inlined
from nelsa_samplers.plaquette.non_abelian.groups import square

CELLS_PER_ANGLE = 128
NEGLIGIBLE = 1e-14


def _all_angles(free: list[np.ndarray]) -> list[np.ndarray]:
    return [*free, -sum(free, np.zeros(()))]


class Characters:
    """p = sum_r d_r u_r chi_r. Arrays are indexed by the Dynkin labels of r, of which SU(2) has only one."""

    def __init__(self, N: int, beta: float) -> None:
        count = 12 + int(math.sqrt(160 * beta / N))
        grid = [np.arange(4 * count) * math.tau / (4 * count)] * (N - 1)
        values = [np.exp(1j * angle) for angle in _all_angles(list(np.meshgrid(*grid, indexing="ij")))]
        # By Weyl's formulas, c d_r u_r are Fourier coefficients of the weight times the Vandermonde product.
        wave = np.exp(beta / N * sum(z.real - 1 for z in values))
        wave = wave * math.prod(x - y for x, y in itertools.combinations(values, 2))
        spectrum, (p, q) = np.fft.fftn(wave, norm="forward").real, np.indices((count, count if N > 2 else 1))
        found = spectrum[p + 1] if N == 2 else spectrum[p + q + 2, q + 1]
        self.dimensions = p + 1.0 if N == 2 else (p + 1) * (q + 1) * (p + q + 2) / 2
        self.ratios = found / found[0, 0] / self.dimensions
        #: ln c.
        self.log_norm = beta + math.log(found[0, 0])

    def closure(self, plaquettes: int) -> np.ndarray:
        """For `closure_at`: the density with which so many plaquettes turn W into a random commutator.

        That is sum_r u_r^plaquettes chi_r(W) / d_r.
        """
        powers = self.ratios**plaquettes
        count = np.flatnonzero(abs(powers).max(1) > NEGLIGIBLE)[-1] + 1
        terms = (powers / self.dimensions)[:count, :count]
        # chi_pq = h_p conj(h_q) - h_(p-1) conj(h_(q-1)), with the characters h of the symmetric powers.
        return terms - np.pad(terms[1:, 1:], (0, 1))

    def closure_variance(self, plaquettes: int) -> float:
        """Over a Haar-distributed W."""
        return float(np.square(self.ratios**plaquettes / self.dimensions).sum() - 1)

    def closure_peak(self, plaquettes: int) -> float:
        """Its largest value, which it has at W = 1."""
        return float((self.ratios**plaquettes).sum())


@inlined
def closure_at(closure: np.ndarray, N: int, trace: complex) -> float:
    rows, columns = closure.shape
    # Two leading zeros start the recurrence of the characteristic polynomial.
    h = np.zeros(rows + 2, np.complex128)
    h[2] = 1
    for k in range(3, rows + 2):
        h[k] = trace * h[k - 1] + (-h[k - 2] if N == 2 else h[k - 3] - trace.conjugate() * h[k - 2])
    total = 0.0
    for p in range(rows):
        for q in range(columns):
            total += closure[p, q] * (h[p + 2].real * h[q + 2].real + h[p + 2].imag * h[q + 2].imag)
    return total


@compiled
def closures_at(closure: np.ndarray, N: int, traces: np.ndarray) -> np.ndarray:
    found = np.empty(len(traces))
    for sample, trace in enumerate(traces):
        found[sample] = closure_at(closure, N, trace)
    return found


class Envelope(NamedTuple):
    """A step function above the density of a plaquette's eigenvalues, on a grid of their N - 1 angles."""

    #: beta / N.
    stiffness: float
    edges: np.ndarray
    #: For each cell, a bound on the density, and the mass of all cells up to it.
    ceilings: np.ndarray
    masses: np.ndarray

    @classmethod
    def of(cls, N: int, beta: float) -> Envelope:
        width = (1 + beta / N) ** -0.5
        edges = width * np.sinh(np.linspace(-1, 1, CELLS_PER_ANGLE + 1) * math.asinh(math.pi / width))
        centres = _all_angles(list(np.meshgrid(*[(edges[1:] + edges[:-1]) / 2] * (N - 1), indexing="ij")))
        radii = list(np.meshgrid(*[np.diff(edges) / 2] * (N - 1), indexing="ij"))
        angles = list(zip(centres, [*radii, sum(radii)], strict=True))

        def most_cos(centre: np.ndarray, radius: Any) -> np.ndarray:
            return np.cos(np.maximum(abs((centre + math.pi) % math.tau - math.pi) - radius, 0))

        ceilings = np.exp(beta / N * sum(most_cos(*each) - 1 for each in angles))
        for (x, x_radius), (y, y_radius) in itertools.combinations(angles, 2):
            ceilings *= 2 + 2 * most_cos(x - y + math.pi, x_radius + y_radius)
        return cls(beta / N, edges, ceilings.ravel(), (ceilings * math.prod(radii)).cumsum())


@compiled
def draw_plaquette(unit: Any, envelope: Envelope, rng: Generator) -> Any:
    edges = envelope.edges
    while True:
        cell = np.searchsorted(envelope.masses, rng.random() * envelope.masses[-1])
        # The density is symmetric in the angles, so their order does not matter.
        row, column = divmod(cell, CELLS_PER_ANGLE)
        first = edges[column] + rng.random() * (edges[column + 1] - edges[column])
        values = unit.spectrum(first, edges[row] + rng.random() * (edges[row + 1] - edges[row]))
        repulsion, action = 1.0, 0.0
        for i in range(len(values)):
            action += 1 - values[i].real
            for j in range(i):
                repulsion *= square(values[i] - values[j])
        if rng.random() * envelope.ceilings[cell] < repulsion * math.exp(-envelope.stiffness * action):
            basis = unit.haar(rng)
            return basis.scaled(values).times(basis.inverse())
