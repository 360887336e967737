"""Hybrid Monte Carlo. One integrator runs compiled for local actions, and on autograd for any other.

A replica's state is its configuration, then the gradient of S, and then S.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa import Circle, Continuous, InputError, Lattice, LinkField, LocalField, Manifold, Sphere, Target
from nelsa.toolkit import compiled, draw_seed, kernel_method
from nelsa_samplers.chains.field_actions import Cosines, Vectors
from nelsa_samplers.chains.field_updates import FieldUpdate
from nelsa_samplers.chains.tuning import Steps, observe

MOST_STEPS = 1000


@compiled
def _add(sums: np.ndarray, factors: np.ndarray, values: np.ndarray, offset: int) -> None:
    """Adds a multiple of each row of `values`, from the column `offset` on, to that of `sums`."""
    for r in range(len(sums)):
        row, added, factor = sums[r], values[r][offset:], factors[r]
        for i in range(min(len(row), len(added))):
            row[i] += factor * added[i]


@compiled
def _energies(states: np.ndarray, momenta: np.ndarray, scales: np.ndarray) -> np.ndarray:
    energies = np.empty(len(states))
    for r in range(len(states)):
        squares = 0.0
        for momentum in momenta[r]:
            squares += momentum * momentum
        energies[r] = scales[r] * states[r, -1] + squares / 2
    return energies


@compiled
def _accept(
    states: np.ndarray, reached: np.ndarray, excess: np.ndarray, luck: np.ndarray, seen: np.ndarray
) -> None:
    for r in range(len(states)):
        # A trajectory that blew up gives NaN, and is refused.
        chance = np.exp(-max(excess[r], 0.0)) if abs(excess[r]) < np.inf else 0.0
        observe(seen, r, chance)
        for i in range(states.shape[1] if luck[r] < chance else 0):
            states[r, i] = reached[r, i]


class Flat(NamedTuple):
    """The motion of real numbers or angles under a compiled action."""

    action: Vectors | Cosines

    @kernel_method
    def project(self, states: np.ndarray, momenta: np.ndarray) -> None:
        """Every direction is a tangent."""

    @kernel_method
    def drift(self, states: np.ndarray, momenta: np.ndarray, times: np.ndarray) -> None:
        """Free motion, and then S and its gradient where it ends."""
        _add(states, times, momenta, 0)
        for r in range(len(states)):
            states[r, -1] = self.action.value_and_gradient(states[r], states[r][momenta.shape[1] : -1])


class Spherical(NamedTuple):
    """The motion of unit vectors along great circles."""

    action: Vectors

    @kernel_method
    def project(self, states: np.ndarray, momenta: np.ndarray) -> None:
        for r in range(len(states)):
            _remove_radial(momenta[r], states[r], self.action.components)

    @kernel_method
    def drift(self, states: np.ndarray, momenta: np.ndarray, times: np.ndarray) -> None:
        size = momenta.shape[1]
        volume = size // self.action.components
        for r in range(len(states)):
            x, p = states[r], momenta[r]
            for i in range(volume):
                speed, length = 1e-300, 0.0
                for k in range(i, size, volume):
                    speed, length = speed + p[k] * p[k], length + x[k] * x[k]
                # Without this division, rounding errors in the length would grow.
                speed, shrink = np.sqrt(speed), 1 / np.sqrt(length)
                cos, sin = np.cos(speed * times[r]), np.sin(speed * times[r])
                for k in range(i, size, volume):
                    x[k], p[k] = (
                        cos * shrink * x[k] + sin / speed * p[k],
                        cos * p[k] - sin * speed * shrink * x[k],
                    )
            x[-1] = self.action.value_and_gradient(x, x[size:-1])
            _remove_radial(x[size:-1], x, self.action.components)


@compiled
def _remove_radial(vectors: np.ndarray, state: np.ndarray, components: int) -> None:
    volume = len(vectors) // components
    for i in range(volume):
        along = 0.0
        for k in range(i, len(vectors), volume):
            along += vectors[k] * state[k]
        for k in range(i, len(vectors), volume):
            vectors[k] -= along * state[k]


@compiled
def _evaluate(motion: Flat | Spherical, states: np.ndarray) -> None:
    motion.drift(states, np.zeros((len(states), states.shape[1] // 2)), np.zeros(len(states)))


class Curved(NamedTuple):
    """The same as `Flat`, along the geodesics of any space and with the force from autograd."""

    lattice: Continuous
    target: Target
    device: torch.device

    def _tensors(self, *arrays: np.ndarray) -> Iterator[Tensor]:
        space = self.lattice.space
        return (
            torch.from_numpy(each[:, : space.size]).to(self.device).reshape(-1, *space.shape)
            for each in arrays
        )

    def project(self, states: np.ndarray, momenta: np.ndarray) -> None:
        momenta[:] = self.lattice.space.tangent(*self._tensors(states, momenta)).flatten(1).cpu().numpy()

    def drift(self, states: np.ndarray, momenta: np.ndarray, times: np.ndarray) -> None:
        space = self.lattice.space
        # Straight lines need no call to torch.
        if type(space).geodesic is Manifold.geodesic:
            _add(states, times, momenta, 0)
            (x,) = self._tensors(states)
        else:
            x, v = space.geodesic(*self._tensors(states, times[:, None] * momenta))
            x, momenta[:] = space.canonical(x), v.flatten(1).cpu().numpy() / times[:, None]
        states[:] = self.states_at(x)

    def states_at(self, x: Tensor) -> np.ndarray:
        action, gradient = self.lattice.gradient(x, self.target)
        if gradient is None:
            raise InputError(
                "'hmc' needs an action that torch can differentiate. Write `terms` with torch alone."
            )
        return np.hstack([each.cpu().numpy().reshape(len(x), -1) for each in (x, gradient, action)])


class Leapfrog(NamedTuple):
    motion: Flat | Spherical | Curved
    scales: np.ndarray
    trajectories: int
    mean_count: int
    steps: np.ndarray
    acceptance: np.ndarray
    rng: np.random.Generator

    @kernel_method
    def move(self, states: np.ndarray, actions: np.ndarray) -> None:
        motion, scales, trajectories, mean_count, steps, acceptance, rng = self
        size = states.shape[1] // 2
        for _ in range(trajectories):
            # Trajectories of one length would bring some modes back to where they began.
            times, count = (
                steps * (0.8 + 0.4 * rng.random()),
                1 + int((0.5 + rng.random()) * (mean_count - 0.5)),
            )
            reached, momenta = states.copy(), rng.standard_normal((len(states), size))
            motion.project(reached, momenta)
            before, kick = _energies(reached, momenta, scales), -times * scales
            half_kick = kick / 2
            for done in range(count):
                _add(momenta, kick if done else half_kick, reached, size)
                motion.drift(reached, momenta, times)
            _add(momenta, half_kick, reached, size)
            _accept(
                states,
                reached,
                _energies(reached, momenta, scales) - before,
                rng.random(len(states)),
                acceptance,
            )
        for r in range(len(actions)):
            actions[r] = states[r, -1]


def has_compiled_force(lattice: Lattice) -> bool:
    return isinstance(lattice, LocalField) or (isinstance(lattice, LinkField) and lattice.quenched)


def tuned_steps(replicas: int, length: float, step_size: float | None, first_count: float = 10) -> Steps:
    limits = (step_size, step_size) if step_size else (0, length / 2)
    return Steps(replicas, step_size or length / first_count, 0.75, limits)


class HybridUpdate(FieldUpdate):
    lattice: Continuous

    def __init__(
        self, lattice: Continuous, trajectories: int, length: float, step_size: float | None, replicas: int
    ) -> None:
        super().__init__(lattice)
        self.trajectories, self.length, self.compiles = trajectories, length, has_compiled_force(lattice)
        self.form = Cosines if isinstance(lattice.space, Circle) else Vectors
        self.motion = Spherical if isinstance(lattice.space, Sphere) else Flat
        self.steps = tuned_steps(replicas, length, step_size)

    def adapt(self, gain: float, copies: int) -> bool:
        # The acceptance falls steeply with the step.
        return super().adapt(gain / 2, copies)

    def encode(self, x: Tensor, target: Target) -> np.ndarray:
        if not self.compiles:
            return Curved(self.lattice, target, x.device).states_at(x)
        states = np.pad(super().encode(x, target), [(0, 0), (0, self.width + 1)])
        _evaluate(self.motion(self.action(target)), states)
        return states

    def kernel(self, target: Target, scales: np.ndarray, rows: slice, rng: torch.Generator) -> Leapfrog:
        steps = self.steps.values[rows]
        motion = (
            self.motion(self.action(target)) if self.compiles else Curved(self.lattice, target, rng.device)
        )
        count, source = (
            min(MOST_STEPS, math.ceil(self.length / steps.min())),
            np.random.default_rng(draw_seed(rng)),
        )
        return Leapfrog(motion, scales, self.trajectories, count, steps, self.steps.seen[rows], source)
