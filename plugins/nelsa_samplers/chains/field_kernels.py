"""Compiled Metropolis updates of continuous variables."""

from typing import NamedTuple

import numpy as np

from nelsa.toolkit import compiled, kernel_method
from nelsa_samplers.chains.field_actions import Cosines, Vectors, potential, row_times
from nelsa_samplers.chains.random import accepts, below, uniform
from nelsa_samplers.chains.tuning import observe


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


class VectorKernel(NamedTuple):
    """Each move takes `sweeps` Metropolis sweeps."""

    action: Vectors
    scales: np.ndarray
    sweeps: int
    steps: np.ndarray
    acceptance: np.ndarray
    rng: np.ndarray

    @kernel_method
    def move(self, states: np.ndarray, actions: np.ndarray) -> None:
        action, scales, sweeps, steps, acceptance, rng = self
        for r in range(len(states)):
            state = states[r]
            for _ in range(sweeps):
                observe(acceptance, r, sweep_vectors(action, state, scales[r], steps[r], rng) / len(state))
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
