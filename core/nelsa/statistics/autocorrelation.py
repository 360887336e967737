"""Integrated autocorrelation times."""

import numpy as np

WINDOW_FACTOR = 2.0
# In a series that is just long enough, the window comes out at about so many times tau.
USUAL_WINDOW = 5


def relative_variance_of_time(tau: np.ndarray | float, n: int) -> np.ndarray:
    """var(tau) / tau^2 for the estimate from `n` values, which is 4 window / n by Madras and Sokal."""
    return 4 * USUAL_WINDOW * np.maximum(tau - 0.5, 0) / n


def integrated_time(series: np.ndarray) -> np.ndarray:
    """tau_int along axis 0, which is 1/2 for independent values, and never less.

    The window is chosen as in Wolff's Gamma method (hep-lat/0306017), with S = 2.
    """
    n = len(series)
    if n < 4:
        return np.full(series.shape[1:], 0.5)
    lags = np.arange(1, n // 2).reshape(-1, *[1] * (series.ndim - 1))
    spectrum = np.fft.rfft(series - series.mean(0), 2 * n, axis=0)
    covariance = np.fft.irfft(np.abs(spectrum) ** 2, axis=0)
    variance = np.where(covariance[0] > 0, covariance[0], np.inf) / n
    tau = np.maximum(0.5 + (covariance[1 : len(lags) + 1] / (n - lags) / variance).cumsum(0), 0.5 + 1e-12)
    decay = WINDOW_FACTOR / np.log((2 * tau + 1) / (2 * tau - 1))
    enough = np.exp(-lags / decay) < decay / np.sqrt(lags * n)
    enough[-1] = True
    window = enough.argmax(0)
    return np.take_along_axis(tau, window[None], 0)[0] * (1 + (2 * window + 3) / n) / (1 + 1 / n)
