"""Metropolis sweeps of one replica of a real field, which go between its cluster updates."""

import numpy as np

from nelsa.toolkit import compiled
from nelsa_samplers.chains.field_actions import Vectors, potential, row_times
from nelsa_samplers.clusters.random import accepts, uniform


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
