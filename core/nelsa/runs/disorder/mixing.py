"""Tests of equilibrium: of the chains of one instance, and of the whole ensemble.

The *memory* of some chains is the correlation of two samples of one chain that lie far apart, less that of
two samples of different chains. It is 0 in equilibrium, and about 1 if each chain stays where it is.
"""

import math
from functools import cache

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from nelsa.interfaces.lattice import Lattice
from nelsa.runs.disorder.plan import GROUPS, WINDOW
from nelsa.spaces.discrete import Discrete
from nelsa.storage.instances import InstanceTable

#: The lags that each memory is taken over. The first settles slow chains, and the second weak but slow modes.
#: The last is the measured chains', which must have forgotten more.
LAGS = range(4, 8), range(4, WINDOW), range(WINDOW // 2, WINDOW)
# A pilot's limits, for single numbers and for overlaps. It passes if tau is below an eighth of its length.
LIMITS, OVERLAP_LIMITS = (0.35, 0.15), (0.35, 0.1)
MOST_COMPARED_SITES = 4096
CHANCE_OF_A_FALSE_DRIFT = 1e-3


@cache
def _contrasts() -> tuple[Tensor, Tensor]:
    """The weights of all pairs of samples in each memory, and in a mean over those that join two chains."""
    chain, time = np.divmod(np.arange(GROUPS * WINDOW), WINDOW)
    across = chain[:, None] != chain
    masks = np.array([across, *(~across & np.isin(abs(time[:, None] - time), lags) for lags in LAGS)])
    weights = torch.from_numpy(masks / masks.sum((1, 2), keepdims=True)).float()
    return weights[1:] - weights[0], weights[0]


def memories(series: np.ndarray) -> np.ndarray:
    """For each of the `LAGS`, of each quantity in `series`, which is (chain, sample, quantity)."""
    values = series[:, :WINDOW].reshape(GROUPS * WINDOW, -1)
    values = np.where(np.isfinite(values), values, 0)
    spread = values.std(0)
    scores = (values - values.mean(0)) / np.where(spread > 1e-9 * abs(values).max(0), spread, np.inf)
    return (scores * (_contrasts()[0] @ torch.from_numpy(scores).float()).numpy()).sum(1)


def overlap_memories(lattice: Lattice, x: Tensor) -> np.ndarray:
    """Of whole configurations, as (chain, sample, ...), by their squared overlap. It tells valleys apart."""
    if not isinstance(space := lattice.space, Discrete):
        return np.zeros(len(LAGS))
    x = x[:, :WINDOW].reshape(GROUPS * WINDOW, -1)
    x = x if lattice.occupied is None else x[:, torch.tensor(lattice.occupied).flatten()]
    x = x[:, :: max(1, -(-x.shape[1] // MOST_COMPARED_SITES))]
    if space.q == 2:
        features = x.float() - sum(space.values) / 2
    else:
        features = torch.cat([x == value for value in space.values], 1).float() - 1 / space.q
    squares, (contrasts, across) = (features @ features.T).square_().flatten(), _contrasts()
    largest, squares = float(squares[0]), squares - across.flatten() @ squares
    spread = math.sqrt(across.flatten() @ squares.square()) + 1e-4 * largest
    return ((contrasts.flatten(1) @ squares).numpy() / (spread or 1)).clip(max=2).astype(float)


def is_within(found: np.ndarray, limits: tuple[float, ...]) -> bool:
    """Whether a pilot's memories are small enough."""
    return bool((limits >= found[: len(limits)].T).all())


def ensemble_faults(table: InstanceTable, rows: np.ndarray) -> list[str]:
    """Why the chains of these instances are not in equilibrium, taken together."""
    if "memory" not in table.columns or len(rows) < 2:
        return []
    faults = []
    # What a few slow instances leave unnoticed in a small average would outweigh the error of a large one.
    if (worst := mean_memory(table, rows)) > (limit := len(rows) ** -0.5):
        faults.append(
            f"The chains remember where they were: their memory is {worst:.2g}, and may be {limit:.2g}."
        )
    earlier = table.under("earlier", rows)
    threshold = -stdtrit(len(rows) - 1, CHANCE_OF_A_FALSE_DRIFT / (2 * len(earlier)))
    for name, (drift, noise, error) in drifts(table, rows).items():
        if abs(drift) > max(threshold * noise, error):
            faults.append(
                f"'{name}' still drifts: it moved by {drift:.2g} +- {noise:.1g} between the last two bins."
            )
    return faults


def mean_memory(table: InstanceTable, rows: np.ndarray) -> float:
    """In the quantity for which it is largest."""
    return float(table["memory"][rows].mean(0).max())


def drifts(table: InstanceTable, rows: np.ndarray) -> dict[str, tuple[float, float, float]]:
    """Logarithmic binning: how each mean differs from that of the bin before, which is half as long.

    Each difference comes with its own error, and with that of the mean.
    """
    found, root = {}, math.sqrt(len(rows) - 1)
    for name, before in table.under("earlier", rows).items():
        last = table[f"means/{name}"][rows, 0]
        change, rounding = last - before, 1e-9 * abs(last).max()
        found[name] = change.mean(), change.std() / root + rounding, last.std() / root
    return found
