"""Noisy correlators with a known spectrum."""

import numpy as np


def planted(rng, period, states, n, blocks):
    """A Gaussian field's correlator from `n` samples, and its jackknife replicas. A state is (mass, size)."""
    t = np.arange(period)
    spectrum = np.fft.rfft(
        sum(size * (np.exp(-m * t) + np.exp(-m * (period - t))) for m, size in states)
    ).real
    # The squares of the Fourier modes are independent. The first and the last mode are real.
    shape = n / blocks * np.r_[0.5, np.ones(len(spectrum) - 2), 0.5]
    means = np.fft.irfft(spectrum * rng.gamma(shape, 1 / shape, (blocks, len(shape))))[:, : period // 2 + 1]
    return means.mean(0), (means.sum(0) - means) / (blocks - 1)
