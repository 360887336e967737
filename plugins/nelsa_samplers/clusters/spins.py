"""Cluster updates of discrete variables."""

from typing import Any, NamedTuple

import numpy as np
import torch

from nelsa import Local, Target
from nelsa.toolkit import compiled, draw_seed, kernel_method
from nelsa_samplers.chains.tuning import observe
from nelsa_samplers.clusters.counts import LARGEST_EXCESS, ClusterCounts
from nelsa_samplers.clusters.random import accepts, below, new_stream
from nelsa_samplers.clusters.spin_kernels import Action, _other_state, relabel, total
from nelsa_samplers.clusters.spin_updates import SpinUpdate


@compiled
def flip_clusters(
    action: Action, states: np.ndarray, scale: float, count: int, covering: float, rng: np.ndarray
) -> tuple[int, int]:
    """Wolff updates, each of which swaps states in pairs on a cluster. They should cover `covering` sites.

    Returns the clusters' total size, and the count to use from now on. That falls if they have far outgrown
    it, as when the lattice orders: so many large clusters would take V times as long as a sweep.
    """
    site, pair, starts, neighbours, strengths = action[:5]
    members, inside = np.empty(len(states) + 1, np.uint32), np.zeros(len(states), np.bool_)
    image, grown = np.arange(len(pair)), 0
    # When hot, clusters are single sites, and a fixed count would keep the magnetisation's parity.
    for flipped in range(count + below(2, rng)):
        seed = below(len(states), rng)
        first = np.int64(states[seed])
        second = _other_state(first, len(pair), rng)
        for state in range(len(pair)):
            mirrored = action.mirrors or state in (first, second)
            image[state] = (first + second - state) % len(pair) if mirrored else state
        members[0], inside[seed] = seed, True
        size, done, cost = 1, 0, 0.0
        while done < size:
            i = members[done]
            done += 1
            here = states[i]
            cost += site[i, image[here]] - site[i, here]
            before, after = pair[here], pair[image[here]]
            for link in range(starts[i], starts[i + 1]):
                j = neighbours[link]
                # A bond holds when swapping only its first end would cost action.
                there = states[j]
                broken = scale * strengths[link] * (after[there] - before[there])
                # Without branches, which would be mispredicted half of the time.
                joins = (broken > 0) & (not inside[j]) & (not accepts(abs(broken), rng))
                members[size] = j
                inside[j] |= joins
                size += joins
        accepted = accepts(scale * cost, rng)
        for i in members[:size]:
            inside[i] = False
            if accepted:
                states[i] = image[states[i]]
        grown += size
        if grown > LARGEST_EXCESS * covering:
            return grown, max(1, flipped // 2)
    return grown, count


class SpinClusterKernel(NamedTuple):
    """Each move flips `clusters[replica]` clusters."""

    action: Action
    scales: np.ndarray
    clusters: np.ndarray
    cluster_sizes: np.ndarray
    covering: float
    rng: np.ndarray

    @kernel_method
    def move(self, states: np.ndarray, actions: np.ndarray) -> None:
        action, scales, clusters, cluster_sizes, covering, rng = self
        for r in range(len(states)):
            state, value = states[r], 0.0
            if len(actions):
                value = actions[r]
            count = clusters[r]
            if count:
                size, clusters[r] = flip_clusters(action, state, scales[r], count, covering, rng)
                observe(cluster_sizes, r, size / (count + 0.5))
                value = total(action, state) if len(actions) else 0.0
            # The hotter replicas of a ladder cross between phases by themselves.
            if scales[r] == scales[0]:
                value = relabel(action, state, scales[r], value, rng)
            if len(actions):
                actions[r] = value


class SpinClusters(SpinUpdate):
    """Cluster flips that cover about `sweeps` lattices."""

    def __init__(self, lattice: Local, cache: dict, replicas: int, sweeps: int) -> None:
        super().__init__(lattice, cache, replicas, 0)
        self.clusters = ClusterCounts(replicas, sweeps * lattice.space.size, extra=0.5)

    def kernel(self, target: Target, scales: np.ndarray, rows: slice, rng: torch.Generator) -> Any:
        clusters, stream = self.clusters, new_stream(draw_seed(rng))
        tuned = clusters.values[rows], clusters.seen[rows], clusters.covering
        return SpinClusterKernel(self._action(target), scales, *tuned, stream)
