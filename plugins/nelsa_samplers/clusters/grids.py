"""The updates of models on a grid, whose clusters grow a tile at a time."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nelsa import FieldAction, Local, LocalField, Target, Targets
from nelsa.toolkit import KernelUpdate, only_tells_equal
from nelsa_samplers.clusters import embedded, packed
from nelsa_samplers.clusters.counts import ClusterCounts
from nelsa_samplers.clusters.embedded import FieldTiles
from nelsa_samplers.clusters.fields import FieldClusters
from nelsa_samplers.clusters.spins import SpinClusters
from nelsa_samplers.clusters.tiles import Tiles
from nelsa_samplers.invariance import cosine_factor


def fit_tiles(lattice: Local, tiles: Tiles, target: Target) -> packed.BondKinds | FieldTiles | None:
    """The tables of packed spins, or else of clock spins as a field. None if neither fits."""
    action, geometry = lattice.local_action(target.at), lattice.geometry
    if np.ptp(action.site, axis=-1).any():
        return None
    pair, strengths = action.pair, np.broadcast_to(action.strength, len(geometry.bonds))
    if only_tells_equal(pair):
        return packed.BondKinds.of(tiles, strengths * (pair[0, 1] - pair[0, 0]), lattice.space.q)
    factor = cosine_factor(pair)
    return None if factor is None else FieldTiles.of(replace(geometry, strengths=factor * strengths), tiles)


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
        key, tables = self._cache.get("tiles", (None, None))
        if key != dict(target.at):
            self._cache["tiles"] = (
                dict(target.at),
                (tables := fit_tiles(self.lattice, self._layout(), target)),
            )
        if tables is None:
            return None
        q = self.lattice.space.q
        if isinstance(tables, packed.BondKinds):
            return packed.walk(self._layout(), q, tables, states, scales, n, self._sweeps, rng)
        angles, actions = states * (math.tau / q), np.outer(scales, FieldAction(1.0))
        vectors, field = np.hstack([np.cos(angles), np.sin(angles)]), embedded.Field(2, True, q)
        cos, sin = torch.from_numpy(
            embedded.walk(tables, field, vectors, actions, n, self._sweeps, rng)
        ).chunk(2, 2)
        # Shifting by q keeps the numbers positive, and adding a half makes the conversion round them.
        steps = sin.atan2(cos).mul_(q / math.tau).add_(q + 0.5).to(torch.uint8)
        return torch.minimum(steps, steps - q).numpy()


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
