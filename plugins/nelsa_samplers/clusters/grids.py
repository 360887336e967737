"""The update of a discrete model on a grid, which packs its spins where their couplings allow."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa import Local, Target, Targets
from nelsa_samplers.clusters import packed
from nelsa_samplers.clusters.spins import SpinClusters
from nelsa_samplers.clusters.tiles import tiled


def bond_cost(lattice: Local, target: Target) -> float | None:
    """How much more action a bond has between unequal states, or None if packed spins do not fit."""
    action = lattice.local_action(target.at)
    costs = np.ravel(action.strength) * (action.pair[0, 1] - action.pair[0, 0])
    if not len(costs) or np.ptp(costs) or np.ptp(action.site, axis=-1).any():
        return None
    return float(costs[0]) if costs[0] >= 0 or lattice.space.q == 2 else None


class GridClusters(SpinClusters):
    """A field, uneven bonds or replica exchange leave the work to the base class."""

    def __init__(self, lattice: Local, cache: dict, replicas: int, sweeps: int) -> None:
        super().__init__(lattice, cache, replicas, sweeps)
        self._sweeps, self._shared = sweeps, cache

    def run(
        self,
        x: Tensor,
        targets: Targets,
        family: tuple[slice, Target],
        rng: torch.Generator,
        n: int | None = None,
        *more: Any,
    ) -> tuple[Tensor, np.ndarray]:
        (rows, target), lattice = family, self.lattice
        cost, scales = bond_cost(lattice, target), targets.scales[rows]
        if cost is None or (n is not None and len(scales) > 1):
            return super().run(x, targets, family, rng, n, *more)
        if "tiles" not in self._shared:
            self._shared["tiles"] = tiled(lattice.geometry)
        tiles, states = self._shared["tiles"], self.encode(x[rows], target)
        record = packed.walk(tiles, lattice.space.q, states, cost * scales, n or 1, self._sweeps, rng)
        return self.decode(record[:, -1], rng), record[0]

    def adapt(self, gain: float, copies: int) -> bool:
        """Packed spins observe nothing, and have nothing to tune."""
        return bool(not gain or self.clusters.seen.any()) and super().adapt(gain, copies)
