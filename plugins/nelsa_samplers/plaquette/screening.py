"""Predicts each flux from the earlier ones, in an approximate model of light fermions.

Fermions give the photon a mass m, so the flux is nearly Gaussian with the spectrum k^2 / (k^2 + m^2). Each of
their zero modes also brings a factor sum_x exp(+-2 phi(x)), where phi is the flux's Coulomb potential, and
so gathers a cloud of flux. Both couple each plaquette to all the others, as no small window could learn.
"""

import math

import numpy as np
import torch
from scipy import linalg
from torch import Tensor, nn

from nelsa_samplers.buffers import constant
from nelsa_samplers.plaquette.features import Cloud, cloud_density

# The clouds are recomputed at most this many times in a draw, and at most at every fourth site.
MOST_BLOCKS, SHORTEST_BLOCK = 64, 4


class Screening(nn.Module):
    """Linear filters over the centred fluxes in raster order, without the last one.

    `unit` is the width of a flux in pure gauge theory.
    """

    def __init__(self, extents: tuple[int, ...], unit: float) -> None:
        super().__init__()
        volume = math.prod(extents)
        momenta = np.asarray(sum(np.ix_(*(4 * np.sin(np.pi * np.arange(n) / n) ** 2 for n in extents))))
        potential = unit**2 / (momenta + 2 / np.pi * unit**2) * (momenta > 0)
        t, x = np.indices(extents, np.int32).reshape(2, -1)
        offsets = (t[:-1, None] - t) % extents[0] * extents[1] + (x[:-1, None] - x) % extents[1]
        factor = np.linalg.cholesky(np.fft.ifft2(potential * momenta).real.ravel()[offsets[:, :-1]])
        whitening, widths = linalg.solve_triangular(factor, np.eye(volume - 1), lower=True), factor.diagonal()
        # Row i: how far 2 phi is expected to move when flux i is one width more than expected.
        gains = 2 * whitening @ np.fft.ifft2(potential).real.ravel()[offsets]
        self.block = max(SHORTEST_BLOCK, math.ceil(volume / MOST_BLOCKS))
        self.blocks = [slice(k, min(volume - 1, k + self.block)) for k in range(0, volume - 1, self.block)]
        # Whatever part of 2 phi is known no longer adds half its variance to the log of <exp(2 phi)>.
        unknown = (np.square(gains) - np.square(gains).cumsum(0))[:: self.block, :, None] / 2
        self.unknown = constant(unknown - math.log(volume))
        self.filters = constant(-np.tril(whitening, -1) * widths[:, None])
        self.widths, self.gains = constant(widths), constant(gains)

    def moved(self, potential: Tensor, sites: slice, surprises: Tensor) -> Tensor:
        """The expected 2 phi, as (site, sample), once these fluxes exceed their means by `surprises`."""
        return torch.addmm(potential, self.gains[sites].T / self.widths[sites], surprises)

    def clouds(self, potential: Tensor, roughness: Tensor, sites: slice) -> list[Cloud]:
        """For each sign, as the block `sites` sees it, given the earlier sites' `roughness`."""
        unknown = self.unknown[sites.start // self.block]
        densities = (cloud_density(unknown, each) for each in (potential, -potential))
        return [
            Cloud(
                each.sum(0), self.gains[sites] @ each, each[sites], (each[: sites.start] * roughness).sum(0)
            )
            for each in densities
        ]
