"""Correlators along one axis, for t from 0 to half of its `period`, and the masses that they give."""

import numpy as np
import torch
from torch import Tensor

HEAVIEST_MASS = 32.0


def slice_correlator(slices: Tensor) -> Tensor:
    """sum_s v(s) . v(s + t) as (sample, t), from the slices' sums as (s, component, sample)."""
    period = len(slices)
    twice = torch.cat([slices, slices])
    return torch.stack([(slices * twice[t : t + period]).sum((0, 1)) for t in range(period // 2 + 1)], 1)


def effective_mass(correlator: np.ndarray, period: int) -> np.ndarray:
    """The m for which cosh(m (t - period / 2)) falls from t to t + 1 as the correlator does; else NaN."""
    fall = correlator[..., :-1] / correlator[..., 1:]
    distance = period / 2 - np.arange(fall.shape[-1])
    low, high = np.zeros_like(fall), np.full_like(fall, HEAVIEST_MASS)
    for _ in range(56):
        mass = (low + high) / 2
        # cosh(m d) exp(-m d) cannot overflow.
        near, far = (1 + np.exp(-2 * mass * each) for each in (distance, distance - 1))
        too_light = np.exp(mass) * near < fall * far
        low, high = np.where(too_light, mass, low), np.where(too_light, high, mass)
    return np.where((fall > 1) & (high < HEAVIEST_MASS), mass, np.nan)
