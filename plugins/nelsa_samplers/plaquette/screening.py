"""Gaussian models of the flux, whose conditional means guide the network.

Light fermions give the photon a mass m: the flux's spectrum is k^2 / (k^2 + m^2). That couples each
plaquette to all the others, in a way that no small window could learn.
"""

import numpy as np
from scipy import linalg


def conditionals(extents: tuple[int, ...], mass_squared: float) -> tuple[np.ndarray, np.ndarray]:
    """For fluxes of zero sum in raster order, but for the last: the filter that gives each one's mean from
    those before it, and its width in units of that of a free one.
    """
    momenta = sum(np.ix_(*(4 * np.sin(np.pi * np.arange(n) / n) ** 2 for n in extents)))
    by_offset = np.fft.ifft2(momenta / (momenta + mass_squared + 1e-12)).real.ravel()
    t, x = np.indices(extents, np.int32).reshape(2, -1)[:, :-1]
    covariance = by_offset[(t[:, None] - t) % extents[0] * extents[1] + (x[:, None] - x) % extents[1]]
    factor = np.linalg.cholesky(covariance)
    widths = factor.diagonal().copy()
    whitening = linalg.solve_triangular(factor / widths, np.eye(len(widths)), lower=True, unit_diagonal=True)
    return -np.tril(whitening, -1), widths
