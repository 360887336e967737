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
from nelsa_samplers.clusters.spin_updates import only_tells_equal
from nelsa_samplers.clusters.spins import SpinClusters
from nelsa_samplers.clusters.tiles import Tiles


def bond_costs(lattice: Local, target: Target) -> np.ndarray | None:
    """How much more action each bond has between unequal states, or None if anything else enters S."""
    action = lattice.local_action(target.at)
    pair = action.pair
    if np.ptp(action.site, axis=-1).any() or not only_tells_equal(pair):
        return None
    return np.broadcast_to(action.strength * (pair[0, 1] - pair[0, 0]), len(lattice.geometry.bonds))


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
        key, kinds = self._cache.get("kinds", (None, None))
        if key != dict(target.at):
            costs = bond_costs(self.lattice, target)
            kinds = (
                None if costs is None else packed.BondKinds.of(self._layout(), costs, self.lattice.space.q)
            )
            self._cache["kinds"] = dict(target.at), kinds
        if kinds is None:
            return None
        return packed.walk(self._layout(), self.lattice.space.q, kinds, states, scales, n, self._sweeps, rng)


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
        field = embedded.Field(self.width // lattice.geometry.volume, lattice.space.compact)
        return embedded.walk(self._layout(), field, states, actions, n, self._sweeps, rng)
