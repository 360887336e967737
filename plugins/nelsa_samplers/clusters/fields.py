"""Cluster updates of scalar fields."""

from typing import NamedTuple

import numpy as np
import torch

from nelsa import LocalField, Target
from nelsa.toolkit import compiled, draw_seed, kernel_method
from nelsa_samplers.chains.field_actions import Vectors
from nelsa_samplers.chains.field_updates import FieldUpdate
from nelsa_samplers.chains.tuning import Steps, observe
from nelsa_samplers.clusters.counts import LARGEST_EXCESS, ClusterCounts
from nelsa_samplers.clusters.field_kernels import sweep_vectors
from nelsa_samplers.clusters.random import accepts, below, new_stream, normal


@compiled
def reflect_clusters(
    action: Vectors, state: np.ndarray, scale: float, count: int, covering: float, rng: np.ndarray
) -> int:
    """Wolff updates of the signs of the vectors along a random axis. Returns the clusters' total size.

    They stop far beyond `covering` sites, which they reach only while their count is being tuned.
    """
    starts, neighbours, strengths = action.links
    v, grown = state.reshape(action.components, -1), 0
    axis, members, inside = np.empty(len(v)), np.empty(v.shape[1], np.int64), np.zeros(v.shape[1], np.bool_)
    for _ in range(count):
        for c in range(len(v)):
            axis[c] = normal(rng)
        axis /= np.sqrt((axis**2).sum())
        members[0] = below(v.shape[1], rng)
        inside[members[0]], size, done = True, 1, 0
        while done < size:
            i, along = members[done], 0.0
            done += 1
            for c in range(len(v)):
                along += axis[c] * v[c, i]
            for c in range(len(v)):
                v[c, i] -= 2 * along * axis[c]
            for link in range(starts[i], starts[i + 1]):
                j, other = neighbours[link], 0.0
                for c in range(len(v)):
                    other += axis[c] * v[c, j]
                if not inside[j] and not accepts(2 * scale * strengths[link] * along * other, rng):
                    members[size], inside[j] = j, True
                    size += 1
        for i in members[:size]:
            inside[i] = False
        grown += size
        if grown > LARGEST_EXCESS * covering:
            break
    return grown


class FieldClusterKernel(NamedTuple):
    """Each move takes `sweeps` Metropolis sweeps, and reflects `clusters[replica]` clusters."""

    action: Vectors
    scales: np.ndarray
    sweeps: int
    steps: np.ndarray
    acceptance: np.ndarray
    clusters: np.ndarray
    cluster_sizes: np.ndarray
    covering: float
    rng: np.ndarray

    @kernel_method
    def move(self, states: np.ndarray, actions: np.ndarray) -> None:
        action, scales, sweeps, steps, acceptance, clusters, cluster_sizes, covering, rng = self
        for r in range(len(states)):
            state = states[r]
            for _ in range(sweeps):
                observe(acceptance, r, sweep_vectors(action, state, scales[r], steps[r], rng) / len(state))
            if clusters[r]:
                count = clusters[r]
                observe(
                    cluster_sizes, r, reflect_clusters(action, state, scales[r], count, covering, rng) / count
                )
            if len(actions):
                actions[r] = action.value_and_gradient(state, np.empty(len(state)))


class FieldClusters(FieldUpdate):
    """Metropolis sweeps of a real field, and reflections that cover about `sweeps` lattices."""

    lattice: LocalField
    form = Vectors

    def __init__(self, lattice: LocalField, replicas: int, sweeps: int) -> None:
        super().__init__(lattice)
        # Reflections alone reach every field of directions, but cannot change a vector's length.
        self.sweeps = 0 if lattice.space.compact else sweeps
        self.unfolds_angles, self.width = lattice.angular, self.width * (1 + lattice.angular)
        self.steps = Steps(replicas, lattice.spread)
        self.clusters = ClusterCounts(replicas, sweeps * lattice.geometry.volume)

    def kernel(
        self, target: Target, scales: np.ndarray, rows: slice, rng: torch.Generator
    ) -> FieldClusterKernel:
        steps, clusters, stream = self.steps, self.clusters, new_stream(draw_seed(rng))
        tuned = steps.values[rows], steps.seen[rows], clusters.values[rows], clusters.seen[rows]
        return FieldClusterKernel(self.action(target), scales, self.sweeps, *tuned, clusters.covering, stream)
