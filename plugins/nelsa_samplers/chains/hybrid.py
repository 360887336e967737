"""Hybrid Monte Carlo. One integrator runs compiled for local actions, and on autograd for any other."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numba.extending import overload
from torch import Tensor

from nelsa import Continuous, GaugeField, InputError, LocalField, Target
from nelsa.toolkit import compiled
from nelsa_samplers.chains.field_actions import Cosines, Quartic, local_action, row_times
from nelsa_samplers.chains.field_walkers import FieldWalker

MOST_STEPS = 1000


def value_and_gradient(action: Any, state: np.ndarray, gradient: np.ndarray) -> float:
    """Returns S, and writes its gradient. In Python, `action` is a function that does so."""
    return action(state, gradient)


@overload(value_and_gradient, jit_options={"error_model": "numpy"})
def _compiled_form(action: Any, state: np.ndarray, gradient: np.ndarray) -> Callable[..., float]:
    return _of_vectors if action.instance_class is Quartic else _of_angles


def _of_vectors(action: Any, state: np.ndarray, gradient: np.ndarray) -> float:
    volume, value = len(state) // action.components, 0.0
    for i in range(volume):
        square = 0.0
        for c in range(action.components):
            square += state[c * volume + i] ** 2
        value += square * (action.quadratic + action.quartic * square)
        for c in range(action.components):
            own, pull = state[c * volume + i], row_times(action.links, i, state, c * volume)
            gradient[c * volume + i] = own * (2 * action.quadratic + 4 * action.quartic * square) - pull
            value -= own * pull / 2
    return value


def _of_angles(action: Any, state: np.ndarray, gradient: np.ndarray) -> float:
    slopes, value = np.empty(len(action.loops.starts) - 1), 0.0
    for loop in range(len(slopes)):
        angle = row_times(action.loops, loop, state, 0)
        slopes[loop], value = action.strength * np.sin(angle), value - action.strength * np.cos(angle)
    for i in range(len(state)):
        gradient[i] = row_times(action.members, i, slopes, 0)
    return value


@compiled
def _trajectories(
    action: Quartic | Cosines | Callable[..., float],
    state: np.ndarray,
    sweeps: int,
    step: float,
    steps: int,
    record: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Fills `record`, and returns the mean chance of acceptance."""
    gradient, chances = np.empty_like(state), 0.0
    value = value_and_gradient(action, state, gradient)
    for done in range(sweeps * len(record)):
        # Trajectories of one length would bring some modes back to where they began.
        size, count = step * (0.8 + 0.4 * rng.random()), 1 + int((0.5 + rng.random()) * (steps - 0.5))
        momenta, x, slope = rng.standard_normal(len(state)), state.copy(), gradient.copy()
        before, reached = value + (momenta**2).sum() / 2, value
        for kick in range(count):
            momenta -= (size if kick else size / 2) * slope
            x += size * momenta
            reached = value_and_gradient(action, x, slope)
        excess = reached + ((momenta - size / 2 * slope) ** 2).sum() / 2 - before
        # A trajectory that blew up gives NaN, and is refused.
        chance = np.exp(-max(excess, 0.0)) if abs(excess) < np.inf else 0.0
        if rng.random() < chance:
            state[:], gradient, value = x, slope, reached
        record[done // sweeps], chances = state, chances + chance
    return chances / (sweeps * len(record))


class HybridWalker(FieldWalker):
    aim = 0.75

    def __init__(
        self, lattice: Continuous, start: Tensor, sweeps: int, length: float, step_size: float | None
    ) -> None:
        super().__init__(lattice, start)
        self.sweeps, self.length, self.fixed = sweeps, length, step_size is not None
        self.step, self.longest_step = step_size or length / 10, length / 2
        self.local = isinstance(lattice, LocalField) or (isinstance(lattice, GaugeField) and lattice.quenched)

    def fill(self, record: np.ndarray, target: Target, seed: int) -> float:
        steps = min(MOST_STEPS, math.ceil(self.length / self.step))
        settings = self.state, self.sweeps, self.step, steps, record, np.random.default_rng(seed)
        if self.local:
            return _trajectories(self.prepared(target, local_action), *settings)
        with np.errstate(all="ignore"):
            return _trajectories.py_func(partial(self._differentiate, target), *settings)

    @torch.enable_grad()
    def _differentiate(self, target: Target, state: np.ndarray, gradient: np.ndarray) -> float:
        x = self.configurations(state).requires_grad_()
        action = target.action(self.lattice.terms(x))
        if not action.requires_grad:
            raise InputError(
                "'hmc' needs an action that torch can differentiate. Write `terms` with torch alone."
            )
        gradient[:] = torch.autograd.grad(action, x)[0].cpu().numpy().ravel()
        return action.item()

    def tune(self, target: Target, rng: torch.Generator) -> None:
        if not self.fixed:
            super().tune(target, rng)

    def adapt(self, gain: float) -> None:
        # The acceptance falls steeply with the step.
        super().adapt(gain / 2)
