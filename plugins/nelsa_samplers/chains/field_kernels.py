"""Compiled Metropolis and cluster updates of continuous variables."""

import numpy as np

from nelsa.toolkit import compiled
from nelsa_samplers.chains.field_actions import Cosines, Quartic, row_times
from nelsa_samplers.chains.kernels import LARGEST_EXCESS
from nelsa_samplers.chains.random import accepts, below, normal, uniform


@compiled
def sweep_vectors(action: Quartic, state: np.ndarray, step: float, rng: np.ndarray) -> int:
    """Offers each component of each site a move of up to `step`. Returns how many took it."""
    volume, taken = len(state) // action.components, 0
    for i in range(volume):
        square = 0.0
        for place in range(i, len(state), volume):
            square += state[place] ** 2
        for place in range(i, len(state), volume):
            move = step * (2 * uniform(rng) - 1)
            growth = move * (2 * state[place] + move)
            cost = growth * (action.quadratic + action.quartic * (2 * square + growth))
            accepted = accepts(cost - move * row_times(action.links, i, state, place - i), rng)
            state[place] += accepted * move
            square += accepted * growth
            taken += accepted
    return taken


@compiled
def reflect_clusters(action: Quartic, state: np.ndarray, count: int, covering: int, rng: np.ndarray) -> int:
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
                if not inside[j] and not accepts(2 * strengths[link] * along * other, rng):
                    members[size], inside[j] = j, True
                    size += 1
        for i in members[:size]:
            inside[i] = False
        grown += size
        if grown > LARGEST_EXCESS * covering:
            break
    return grown


@compiled
def advance_vectors(
    action: Quartic,
    state: np.ndarray,
    sweeps: int,
    step: float,
    clusters: int,
    covering: int,
    record: np.ndarray,
    rng: np.ndarray,
) -> tuple[int, int]:
    """Fills `record`. Returns the number of moves taken, and the clusters' total size."""
    taken = grown = 0
    for sample in range(len(record)):
        for _ in range(sweeps):
            taken += sweep_vectors(action, state, step, rng)
        if clusters:
            grown += reflect_clusters(action, state, clusters, covering, rng)
        for place in range(len(state)):
            record[sample, place] = state[place]
    return taken, grown


@compiled
def advance_angles(
    action: Cosines, state: np.ndarray, moves: int, step: float, record: np.ndarray, rng: np.ndarray
) -> tuple[int, float]:
    """Fills `record`, with `moves` offers between samples. Returns how many were taken, and the change of S.

    The angles are picked at random, which keeps detailed balance, so the whole can serve as a proposal.
    """
    starts, loops, signs = action.members
    angles = np.array(
        [row_times(action.loops, loop, state, 0) for loop in range(len(action.loops.starts) - 1)]
    )
    cosines, offered, taken, change = np.cos(angles), np.empty(len(angles)), 0, 0.0
    for sample in range(len(record)):
        for _ in range(moves):
            i, move, cost = below(len(state), rng), step * (2 * uniform(rng) - 1), 0.0
            for entry in range(starts[i], starts[i + 1]):
                loop = loops[entry]
                offered[loop] = np.cos(angles[loop] + signs[entry] * move)
                cost += action.strength * (cosines[loop] - offered[loop])
            if accepts(cost, rng):
                state[i] += move
                taken, change = taken + 1, change + cost
                for entry in range(starts[i], starts[i + 1]):
                    angles[loops[entry]] += signs[entry] * move
                    cosines[loops[entry]] = offered[loops[entry]]
        for place in range(len(state)):
            record[sample, place] = state[place]
    return taken, change
