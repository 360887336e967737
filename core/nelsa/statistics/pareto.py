"""The upper tail of the importance weights."""

import math

import numpy as np
from scipy.special import softmax

FEWEST_IN_TAIL = 5


def tail_length(n: int) -> int:
    """How many of `n` weights count as the tail (Vehtari et al., arXiv:1507.02646)."""
    return math.ceil(min(n / 5, 3 * math.sqrt(n)))


def pareto_k(largest_log_w: np.ndarray) -> float | None:
    """The generalised Pareto shape of these weights' excess over the smallest of them.

    It is the posterior mean of Zhang and Stephens (Technometrics 51, 316), drawn weakly towards 1/2 as
    in PSIS. None means that ties leave too few weights to fit.
    """
    w = np.exp(np.sort(largest_log_w) - largest_log_w.max())
    excess = w[w > w[0]] - w[0]
    size = len(excess)
    if size < FEWEST_IN_TAIL:
        return None
    grid = 30 + math.isqrt(size)
    quartile = max(excess[int(size / 4 + 0.5) - 1], 1e-200)
    theta = 1 / excess[-1] + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * quartile)
    theta = theta[theta != 0]
    shapes = np.array([np.log1p(-each * excess).mean() for each in theta])
    log_likelihood = size * (np.log(-theta / shapes) - shapes - 1)
    shape = np.log1p(-(softmax(log_likelihood) @ theta) * excess).mean()
    return float((size * shape + 5) / (size + 10))
