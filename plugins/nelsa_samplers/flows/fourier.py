"""A layer that learns the long-range correlations, which coupling layers build only slowly."""

import numpy as np
import torch
from torch import Tensor, nn

from nelsa import Bijection, InputError, ScalarField

KNOTS = 12
# The lowest modes must grow many times over, at the rate that suits the other weights.
LEARNING_SCALE = 5.0


class FourierScaling(Bijection):
    """Multiplies each Fourier mode by a learned positive number (Komijani and Marinkovic, arXiv:2301.01504).

    Its log is piecewise linear in the log of the lattice momentum squared, plus a term for anisotropy.
    """

    basis: Tensor

    def __init__(self, lattice: ScalarField) -> None:
        super().__init__()
        if lattice.angular:
            raise InputError("The Fourier layer is for real fields, not angles. Leave it out.")
        self.extents, self.components = lattice.extents, lattice.components
        halves = np.indices(self.extents).reshape(len(self.extents), -1).T * np.pi / self.extents
        squares = np.square(2 * np.sin(halves))
        place = np.log(squares.sum(1) + np.sin(np.pi / (1 + max(self.extents))) ** 2)
        place = (place - place.min()) / (np.ptp(place) + 1e-9) * (KNOTS - 1)
        hats = np.maximum(0, 1 - abs(place[:, None] - np.arange(KNOTS)))
        basis = np.column_stack([hats, np.square(squares).mean(1) / 16, np.ones(len(place))])
        self.register_buffer("basis", torch.from_numpy(LEARNING_SCALE * basis).float(), persistent=False)
        self.weight = nn.Parameter(torch.zeros(basis.shape[1]))
        self.floats = 4 * lattice.space.size

    def _scale(self, x: Tensor, sign: int) -> tuple[Tensor, Tensor]:
        logs, axes = sign * (self.basis @ self.weight).view(self.extents), tuple(range(-len(self.extents), 0))
        modes = torch.fft.rfftn(x, dim=axes)
        y = torch.fft.irfftn(modes * logs[..., : modes.shape[-1]].exp(), self.extents, axes)
        return y, (self.components * logs.sum(dtype=torch.float64)).expand(len(x))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._scale(x, 1)

    def inverse(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return self._scale(y, -1)
