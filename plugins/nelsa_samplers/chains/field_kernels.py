"""Compiled Metropolis and cluster updates of continuous variables."""

from typing import NamedTuple

import numpy as np

from nelsa.toolkit import compiled, kernel_method
from nelsa_samplers.chains.field_actions import Cosines, Vectors, potential, row_times
from nelsa_samplers.chains.random import accepts, below, normal, uniform
from nelsa_samplers.chains.tuning import LARGEST_EXCESS, observe


@compiled
def sweep_vectors(action: Vectors, state: np.ndarray, scale: float, step: float, rng: np.ndarray) -> int:
    """Offers each component of each site a move of up to `step`. Returns how many took it."""
    volume, taken = len(state) // action.components, 0
    for i in range(volume):
        square = 0.0
        for place in range(i, len(state), volume):
            square += state[place] ** 2
        for place in range(i, len(state), volume):
            move = step * (2 * uniform(rng) - 1)
            growth = move * (2 * state[place] + move)
            cost = potential(action.local, growth, growth * (2 * square + growth))
            accepted = accepts(
                scale * cost - scale * move * row_times(action.links, i, state, place - i), rng
            )
            state[place] += accepted * move
            square += accepted * growth
            taken += accepted
    return taken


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


class VectorKernel(NamedTuple):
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


@compiled
def append_loops(action: Cosines, angles: np.ndarray) -> np.ndarray:
    """Each row of `angles`, followed by the angles of its loops and by their cosines."""
    size, count = angles.shape[1], len(action.loops.starts) - 1
    states = np.empty((len(angles), size + 2 * count))
    for r in range(len(angles)):
        for i in range(size):
            states[r, i] = angles[r, i]
        for loop in range(count):
            states[r, size + loop] = row_times(action.loops, loop, angles[r], 0)
            states[r, size + count + loop] = np.cos(states[r, size + loop])
    return states


@compiled
def move_angles(
    action: Cosines, state: np.ndarray, scale: float, offers: int, step: float, rng: np.ndarray
) -> tuple[int, float]:
    """Metropolis moves of a row of `append_loops`. Returns how many were taken, and the change of S.

    The angles are picked at random, which keeps detailed balance, so the whole can serve as a proposal.
    """
    starts, loops, signs = action.members
    size, count = len(starts) - 1, len(action.loops.starts) - 1
    angles, cosines = state[size : size + count], state[size + count :]
    offered, taken, change = np.empty(count), 0, 0.0
    for _ in range(offers):
        i, move, cost = below(size, rng), step * (2 * uniform(rng) - 1), 0.0
        for entry in range(starts[i], starts[i + 1]):
            loop = loops[entry]
            offered[loop] = np.cos(angles[loop] + signs[entry] * move)
            cost += action.strength * (cosines[loop] - offered[loop])
        if accepts(scale * cost, rng):
            state[i] += move
            taken, change = taken + 1, change + cost
            for entry in range(starts[i], starts[i + 1]):
                angles[loops[entry]] += signs[entry] * move
                cosines[loops[entry]] = offered[loops[entry]]
    return taken, change


class AngleKernel(NamedTuple):
    action: Cosines
    scales: np.ndarray
    offers: int
    steps: np.ndarray
    acceptance: np.ndarray
    rng: np.ndarray

    @kernel_method
    def move(self, states: np.ndarray, actions: np.ndarray) -> None:
        action, scales, offers, steps, acceptance, rng = self
        for r in range(len(states)):
            taken, change = move_angles(action, states[r], scales[r], offers, steps[r], rng)
            observe(acceptance, r, taken / offers)
            if len(actions):
                actions[r] += change
