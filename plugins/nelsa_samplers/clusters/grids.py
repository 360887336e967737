"""The updates of models on a grid, whose clusters grow a tile at a time."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from nelsa import Local, LocalField, Target, Targets
from nelsa.toolkit import KernelUpdate
from nelsa_samplers.clusters import embedded, packed
from nelsa_samplers.clusters.counts import ClusterCounts
from nelsa_samplers.clusters.embedded import FieldTiles
from nelsa_samplers.clusters.fields import FieldClusters
from nelsa_samplers.clusters.spins import SpinClusters
from nelsa_samplers.clusters.tiles import Tiles


def bond_cost(lattice: Local, target: Target) -> float | None:
    """How much more action a bond has between unequal states, or None if packed spins do not fit."""
    action = lattice.local_action(target.at)
    costs = np.ravel(action.strength) * (action.pair[0, 1] - action.pair[0, 0])
    if not len(costs) or np.ptp(costs) or np.ptp(action.site, axis=-1).any():
        return None
    return float(costs[0]) if costs[0] >= 0 or lattice.space.q == 2 else None


class TiledUpdate(KernelUpdate):
    """Comes before an update for any graph among the bases, which keeps the work that tiles do not fit."""

    clusters: ClusterCounts

    @abstractmethod
    def _walk(
        self, states: np.ndarray, target: Target, scales: np.ndarray, n: int, rng: torch.Generator
    ) -> np.ndarray | None:
        """The next `n` states of each replica, or None if tiles do not fit these couplings."""

    def run(
        self,
        x: Tensor,
        targets: Targets,
        family: tuple[slice, Target],
        rng: torch.Generator,
        n: int | None = None,
        kept: int = 1,
    ) -> tuple[Tensor, np.ndarray]:
        rows, target = family
        scales, record = targets.scales[rows], None
        # Replicas that exchange need their actions after every move.
        if n is None or len(scales) == 1:
            record = self._walk(self.encode(x[rows], target), target, scales, n or 1, rng)
        if record is None:
            return super().run(x, targets, family, rng, n, kept)
        moved = self.decode(record[:, -1], rng)
        return moved.double() if moved.is_floating_point() else moved, record[0]

    def adapt(self, gain: float, copies: int) -> bool:
        """Tiles observe nothing, and have nothing to tune."""
        return bool(not gain or self.clusters.seen.any()) and super().adapt(gain, copies)


class GridSpinClusters(TiledUpdate, SpinClusters):
    """The updates of one sampler share `layout`, which cuts the grid when it is first called."""

    def __init__(
        self, lattice: Local, layout: Callable[[], Tiles], cache: dict, replicas: int, sweeps: int
    ) -> None:
        SpinClusters.__init__(self, lattice, cache, replicas, sweeps)
        self._layout, self._sweeps = layout, sweeps

    def _walk(
        self, states: np.ndarray, target: Target, scales: np.ndarray, n: int, rng: torch.Generator
    ) -> np.ndarray | None:
        if (cost := bond_cost(self.lattice, target)) is None:
            return None
        return packed.walk(self._layout(), self.lattice.space.q, states, cost * scales, n, self._sweeps, rng)


class GridFieldClusters(TiledUpdate, FieldClusters):
    def __init__(
        self, lattice: LocalField, layout: Callable[[], FieldTiles], replicas: int, sweeps: int
    ) -> None:
        FieldClusters.__init__(self, lattice, replicas, sweeps)
        self._layout, self._sweeps = layout, sweeps

    def _walk(
        self, states: np.ndarray, target: Target, scales: np.ndarray, n: int, rng: torch.Generator
    ) -> np.ndarray:
        lattice = self.lattice
        actions = np.outer(scales, self.action(target).local)
        field = embedded.Field(self.width // lattice.geometry.volume, lattice.angular)
        return embedded.walk(self._layout(), field, states, actions, n, self._sweeps, rng)
