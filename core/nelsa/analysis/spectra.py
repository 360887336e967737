"""The power spectrum of spins or fields on a grid, and the correlations that are linear in it."""

import itertools
import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nelsa.spaces.geometry import Geometry

LONGEST_PERIOD = 4


class Spectra:
    """A spectrum is sum_c conj(F_ac) F_bc as (site a, site b, *momentum), for each two sites of a cell.

    F is the Fourier transform of a sublattice's component c. Open axes are padded with as many zeros, and
    antiperiodic ones have their momenta shifted by half a step.
    """

    def __init__(self, geometry: Geometry) -> None:
        assert geometry.cell is not None
        self.geometry, self.cell = geometry, geometry.cell
        self.extents, self.signs = np.array(geometry.extents), np.array(geometry.boundaries)
        self.padded = tuple(np.where(self.signs, self.extents, 2 * self.extents).tolist())
        self.shape = (geometry.cell_size, geometry.cell_size, *self.padded)
        self._axes, self._shift = tuple(range(-len(self.extents), 0)), (self.signs < 0) / 2

    def _twist(self, cells: np.ndarray) -> np.ndarray:
        return np.exp(1j * math.tau * cells @ (self._shift / self.extents))

    def of(self, vectors: Tensor) -> Tensor:
        """The spectrum of each sample, from `vectors` as (site, component, sample).

        Without an antiperiodic axis, half of the momenta mirror the others, and are left out.
        """
        geometry = self.geometry
        v = vectors.reshape(*geometry.extents, geometry.cell_size, *vectors.shape[1:])
        v = v.permute(-1, -2, -3, *range(len(self.extents)))
        if self._shift.any():
            v = v * torch.from_numpy(self._twist(_grid(geometry.extents)).conj())
        waves = (torch.fft.fftn if v.is_complex() else torch.fft.rfftn)(
            v.contiguous(), self.padded, self._axes
        )
        if geometry.cell_size == 1:
            return (waves.real.square() + waves.imag.square()).sum(1, keepdim=True)
        return (waves.conj().unsqueeze(3) * waves.unsqueeze(2)).sum(1)

    def completed(self, means: np.ndarray) -> np.ndarray:
        """Whole spectra, from rows that are flattened means of those that `of` gives."""
        means = means.reshape(len(means), *self.shape[:-1], -1)
        if self._shift.any():
            return means
        whole = np.fft.fftn(np.fft.irfftn(means, self.padded, self._axes), axes=self._axes)
        return whole if np.iscomplexobj(means) else whole.real

    @cached_property
    def separations(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each entry of a spectrum's transform: its displacement, its number of pairs, and its phase."""
        offsets, sites = _grid(self.padded), self.cell.sites
        offsets = np.where((self.signs == 0) & (offsets >= self.extents), offsets - self.padded, offsets)
        within = np.expand_dims(sites - sites[:, None], tuple(range(2, 2 + len(self.extents))))
        nearest, least = np.zeros((*self.shape, len(self.extents)), int), np.full(self.shape, np.inf)
        for laps in itertools.product(*((0, -1, 1) if closed else (0,) for closed in self.signs)):
            image = offsets + laps * self.extents
            length = np.linalg.norm((image + within) @ self.cell.basis, axis=-1)
            nearest, least = (
                np.where((length < least - 1e-9)[..., None], image, nearest),
                np.fmin(least, length),
            )
        pairs = np.where(self.signs, self.extents, self.extents - abs(nearest)).prod(-1)
        return (nearest + within) @ self.cell.basis, pairs, self._twist(nearest)

    def function(self, spectra: np.ndarray) -> np.ndarray:
        """The mean product of two spins at each of the `separations` that has any pairs, as (row, entry)."""
        _, pairs, phases = self.separations
        return (np.fft.ifftn(spectra, axes=self._axes) * phases).real[:, pairs > 0] / pairs[pairs > 0]

    @cached_property
    def _steps(self) -> np.ndarray:
        """With several sites in a cell, the structure factor repeats only after several Brillouin zones."""
        sites = self.cell.sites - self.cell.sites[0]
        whole = (
            n for n in range(1, LONGEST_PERIOD + 1) if np.allclose(n * sites, (n * sites).round(), atol=0.01)
        )
        return _grid(tuple(next(whole, 2) * self.extents))

    @property
    def momenta(self) -> np.ndarray:
        return math.tau * ((self._steps + self._shift) / self.extents) @ np.linalg.inv(self.cell.basis).T

    def structure_factor(self, spectra: np.ndarray) -> np.ndarray:
        """As (row, *momentum)."""
        places = np.moveaxis(self._steps % self.extents * np.where(self.signs, 1, 2), -1, 0)
        phases = np.exp(-1j * math.tau * ((self._steps + self._shift) / self.extents) @ self.cell.sites.T)
        terms = (
            (phases[..., a].conj() * phases[..., b] * spectra[:, a, b, *places]).real
            for a, b in np.ndindex(self.shape[:2])
        )
        return sum(terms, np.zeros(1)) / self.geometry.volume


def _grid(extents: tuple[int, ...]) -> np.ndarray:
    return np.moveaxis(np.indices(extents), 0, -1)
