"""A layer that learns the long-range correlations, which coupling layers build only slowly."""

import numpy as np
import torch
from torch import Tensor, nn

from nelsa import InputError, ScalarField
from nelsa_samplers.buffers import constant
from nelsa_samplers.flows.coupling import Layer

KNOTS = 12
# This factor speeds up learning: the lowest modes must grow many times over, at the other weights' rate.
LEARNING_SCALE = 5.0


class FourierScaling(Layer):
    """Multiplies each Fourier mode by a learned positive number (Komijani and Marinkovic, arXiv:2301.01504).

    Its log is piecewise linear in the log of the lattice momentum squared, plus a term for anisotropy.
    """

    def __init__(self, lattice: ScalarField) -> None:
        super().__init__()
        if lattice.angular:
            raise InputError("The Fourier layer is for real fields, not angles. Omit it.")
        self.extents, self.components = lattice.geometry.shape, lattice.components
        halves = np.indices(self.extents).reshape(len(self.extents), -1).T * np.pi / self.extents
        squares = np.square(2 * np.sin(halves))
        place = np.log(squares.sum(1) + np.sin(np.pi / (1 + max(self.extents))) ** 2)
        place = (place - place.min()) / (np.ptp(place) + 1e-9) * (KNOTS - 1)
        hats = np.maximum(0, 1 - abs(place[:, None] - np.arange(KNOTS)))
        basis = np.column_stack([hats, np.square(squares).mean(1) / 16, np.ones(len(place))])
        self.basis = constant(LEARNING_SCALE * basis)
        self.weight = nn.Parameter(torch.zeros(basis.shape[1]))
        self.floats = 4 * lattice.space.size

    def _map(self, x: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        logs = (-1 if inverse else 1) * (self.basis @ self.weight).view(self.extents)
        axes = tuple(range(-len(self.extents), 0))
        modes = torch.fft.rfftn(x, dim=axes)
        y = torch.fft.irfftn(modes * logs[..., : modes.shape[-1]].exp(), self.extents, axes)
        return y, (self.components * logs.sum(dtype=torch.float64)).expand(len(x))
