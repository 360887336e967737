"""The patterns of order that a lattice's bonds favour.

They are the eigenvectors with the largest eigenvalue of the couplings' Fourier transform J(k), as in the
method of Luttinger and Tisza. Wavevectors count reciprocal vectors, so 1/2 is pi on a square lattice.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nelsa import Geometry, InputError

# With more patterns than this, as on a flat band, the bonds single out no order.
MOST_PATTERNS = 16
DEGENERATE = 1e-9
NUMBERS_AT_ONCE = 2**20
# An open axis allows any wavevector. These have the periods 1, 2, 3, 4, 6 and 12.
COMMENSURATE = np.arange(12) / 12


class Peak(NamedTuple):
    """A wavevector, which stands for its negative too, and as (pattern, site of a cell) its amplitudes."""

    wavevector: np.ndarray
    amplitudes: np.ndarray

    @classmethod
    def uniform(cls, geometry: Geometry) -> Peak:
        return cls(np.zeros(len(geometry.extents)), np.ones((1, geometry.cell_size)))

    @property
    def is_uniform(self) -> bool:
        return not self.wavevector.any() and np.allclose(self.amplitudes, self.amplitudes[0, 0])

    def patterns(self, geometry: Geometry) -> np.ndarray:
        """Real waves, as (pattern, site), whose mean square is 1."""
        cells = np.indices(geometry.extents).reshape(len(self.wavevector), -1).T
        phases = np.exp(1j * math.tau * cells @ self.wavevector)
        waves = (phases[:, None] * self.amplitudes[:, None]).reshape(-1, geometry.volume)
        return (
            waves.real if _is_own_negative(self.wavevector) else 2**0.5 * np.vstack([waves.real, waves.imag])
        )


def favoured(geometry: Geometry, couplings: Sequence[float]) -> list[Peak]:
    """For these couplings of the geometry's `pattern`. It is empty if no order is singled out."""
    if not any(couplings) or (min(couplings) >= 0 and min(geometry.boundaries) >= 0):
        return [Peak.uniform(geometry)]
    axes = map(_allowed, geometry.extents, geometry.boundaries, strict=True)
    momenta = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(geometry.extents))
    parts = np.array_split(momenta, 1 + len(momenta) * geometry.cell_size**2 // NUMBERS_AT_ONCE)
    tops = np.concatenate([np.linalg.eigvalsh(_transform(geometry, couplings, k))[:, -1] for k in parts])
    best = momenta[tops >= tops.max() - DEGENERATE * max(map(abs, couplings))]
    if len(best) > MOST_PATTERNS:
        return []
    peaks = _peaks(geometry, couplings, best)
    return peaks if sum(len(peak.amplitudes) for peak in peaks) <= MOST_PATTERNS else []


def named(geometry: Geometry, couplings: Sequence[float], wavevectors: list[list[float]]) -> list[Peak]:
    """At the wavevectors that a recipe names, which are rounded to those that the lattice allows."""
    extents, found = geometry.extents, []
    for each in wavevectors:
        if len(each) != len(extents):
            raise InputError(f"The wavevector {each} needs {len(extents)} numbers, one for each axis.")
        nearest = []
        for part, extent, boundary in zip(each, extents, geometry.boundaries, strict=True):
            allowed = _allowed(extent, boundary)
            gaps = abs((allowed - part + 0.5) % 1 - 0.5)
            if gaps.min() > min(0.005, 0.1 / extent):
                raise InputError(
                    f"The wavevector {each} does not fit the shape {list(extents)}. Give it in reciprocal "
                    f"vectors, where 0.5 is pi. The nearest to {part:g} is {allowed[gaps.argmin()]:.4g}."
                )
            nearest.append(allowed[gaps.argmin()])
        found.append(nearest)
    return _peaks(geometry, couplings, np.array(found))


def _allowed(extent: int, boundary: int) -> np.ndarray:
    steps = (np.arange(extent) + (boundary < 0) / 2) / extent
    return steps if boundary else np.union1d(steps, COMMENSURATE)


def _is_own_negative(wavevector: np.ndarray) -> bool:
    return bool(np.isin(wavevector, (0, 0.5)).all())


def _transform(geometry: Geometry, couplings: Sequence[float], momenta: np.ndarray) -> np.ndarray:
    matrices = np.zeros((len(momenta), geometry.cell_size, geometry.cell_size), complex)
    for bond, coupling in zip(geometry.pattern, couplings, strict=True):
        matrices[:, bond.start, bond.end] += coupling * np.exp(1j * math.tau * momenta @ bond.offset)
    return matrices + matrices.mT.conj()


def _peaks(geometry: Geometry, couplings: Sequence[float], momenta: np.ndarray) -> list[Peak]:
    peaks: dict[tuple[float, ...], Peak] = {}
    for k, matrix in zip(momenta, _transform(geometry, couplings, momenta), strict=True):
        values, vectors = np.linalg.eigh(matrix.real if _is_own_negative(k) else matrix)
        top = vectors.T[values >= values[-1] - DEGENERATE * max(map(abs, couplings))] * len(values) ** 0.5
        # Spins have one length, whatever the number of their neighbours.
        amplitudes = np.sign(top.round(12)) if len(top) == 1 else top
        peaks.setdefault(min(tuple(k.round(9)), tuple((-k % 1).round(9))), Peak(k, amplitudes))
    return list(peaks.values())
