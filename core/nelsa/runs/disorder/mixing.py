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

# A pilot compares samples at least so far apart. It passes if tau is below about an eighth of its length.
PILOT_LAG, MOST_OVERLAP_MEMORY, MOST_MEMORY = 4, 0.1, 0.15
# The chains that are measured must have forgotten more, over half of their length.
LONG_LAG = WINDOW // 2
MOST_COMPARED_SITES = 4096
CHANCE_OF_A_FALSE_DRIFT = 1e-3


@cache
def _contrast(lag: int) -> tuple[np.ndarray, np.ndarray]:
    """The weights of all pairs of samples in the memory, and which of the pairs join two chains."""
    chain, time = np.divmod(np.arange(GROUPS * WINDOW), WINDOW)
    across = chain[:, None] != chain
    within = ~across & (abs(time[:, None] - time) >= lag)
    return within / within.sum() - across / across.sum(), across


def memory(series: np.ndarray, lag: int) -> np.ndarray:
    """Of each quantity in `series`, which is (chain, sample, quantity)."""
    values = np.nan_to_num(series[:, :WINDOW].reshape(GROUPS * WINDOW, -1), posinf=0, neginf=0)
    spread = values.std(0)
    scores = (values - values.mean(0)) / np.where(spread > 1e-9 * abs(values).max(0), spread, np.inf)
    return (scores * (torch.from_numpy(_contrast(lag)[0]) @ torch.from_numpy(scores)).numpy()).sum(0)


def overlap_memory(lattice: Lattice, x: Tensor, lag: int) -> float:
    """Of whole configurations, as (chain, sample, ...), by their squared overlap. It tells valleys apart."""
    x = x[:, :WINDOW].reshape(GROUPS * WINDOW, math.prod(lattice.space.sites), -1)
    x = x if lattice.occupied is None else x[:, torch.tensor(lattice.occupied).flatten()]
    x = x[:, :: max(1, -(-x.shape[1] // MOST_COMPARED_SITES))].flatten(1)
    if not isinstance(space := lattice.space, Discrete):
        return 0.0
    if space.q == 2:
        features = x.float() - sum(space.values) / 2
    else:
        features = torch.cat([x == value for value in space.values], 1).float() - 1 / space.q
    squares = np.square((features @ features.T).numpy(), dtype=float)
    weights, across = _contrast(lag)
    spread = squares[across].std() + 1e-4 * squares.max()
    return min(2.0, float((weights * squares).sum() / spread)) if spread else 0.0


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
