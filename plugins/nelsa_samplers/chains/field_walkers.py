"""Chains of continuous variables."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa import Circle, Continuous, LocalField, Target, Walker
from nelsa.toolkit import draw_seed, wrap
from nelsa_samplers.chains.field_actions import local_action, vector_action
from nelsa_samplers.chains.field_kernels import advance_angles, advance_vectors
from nelsa_samplers.chains.random import new_stream

TUNING_ROUNDS, SAMPLES_PER_ROUND = 24, 8


class FieldWalker(Walker):
    """Keeps a flat float64 `state`, and a `step` that is tuned until a share `aim` of the moves is taken."""

    remembered: tuple[str, ...] = ("state", "step")
    aim = 0.5
    longest_step = math.inf

    def __init__(self, lattice: Continuous, start: Tensor) -> None:
        self.lattice, self.device = lattice, start.device
        self.state = start.double().flatten().cpu().numpy().copy()
        self.angular = isinstance(lattice.space, Circle)
        self.step, self.acceptance = lattice.spread, math.nan
        self._cached: tuple[object, Any] = (None, None)

    @abstractmethod
    def fill(self, record: np.ndarray, target: Target, seed: int) -> float:
        """Writes the next states into the rows of `record`, and returns the share of moves taken."""

    def prepared(self, target: Target, prepare: Callable[[Target], Any]) -> Any:
        if (key := (dict(target.at), target.scale)) != self._cached[0]:
            self._cached = key, prepare(target)
        return self._cached[1]

    def configurations(self, states: np.ndarray) -> Tensor:
        return torch.from_numpy(states).to(self.device).view(-1, *self.lattice.space.shape)

    def advance(self, n: int, target: Target, rng: torch.Generator) -> Tensor:
        record = np.empty((n, len(self.state)))
        if n:
            self.acceptance = self.fill(record, target, draw_seed(rng))
        return self.published(record, rng)

    def published(self, states: np.ndarray, rng: torch.Generator) -> Tensor:
        x = self.configurations(states)
        if isinstance(self.lattice, LocalField):
            x = _turned(x, self.lattice, rng)
        return (wrap(x) if self.angular else x).float()

    def tune(self, target: Target, rng: torch.Generator) -> None:
        for done in range(TUNING_ROUNDS):
            self.advance(SAMPLES_PER_ROUND, target, rng)
            self.adapt(2 / (1 + done / 4))

    def adapt(self, gain: float) -> None:
        self.step = min(self.longest_step, self.step * math.exp(gain * (self.acceptance - self.aim)))


def _turned(x: Tensor, lattice: LocalField, rng: torch.Generator) -> Tensor:
    """A random symmetry of each sample, so that an ordered field visits all of its phases."""
    shape, device = (len(x), lattice.components, 1), rng.device
    signs = 2 * torch.randint(2, (len(x), 1, 1), generator=rng, device=device) - 1
    v = x.view(*shape[:2], lattice.geometry.volume) * signs
    if lattice.angular:
        v += math.tau * torch.rand(shape, generator=rng, device=device)
    elif lattice.components > 1:
        axis = torch.nn.functional.normalize(torch.randn(shape, generator=rng, device=device).double(), dim=1)
        v -= 2 * axis * (axis.mT @ v)
    return v.view_as(x)


class VectorWalker(FieldWalker):
    """Metropolis sweeps of a real field, and reflections that cover about `cluster_sweeps` lattices."""

    remembered = (*FieldWalker.remembered, "clusters")

    def __init__(self, lattice: LocalField, start: Tensor, sweeps: int, cluster_sweeps: int = 0) -> None:
        super().__init__(lattice, start)
        # Reflections alone reach every field of angles, but cannot change a vector's length.
        self.sweeps = 0 if self.angular else sweeps
        self.covering, self.clusters = cluster_sweeps * lattice.geometry.volume, int(cluster_sweeps > 0)
        self._cluster_size = 1.0

    def fill(self, record: np.ndarray, target: Target, seed: int) -> float:
        state, rows = self.state, record
        if self.angular:
            state, rows = np.append(np.cos(state), np.sin(state)), np.empty((len(record), 2 * len(state)))
        action = self.prepared(target, vector_action)
        taken, grown = advance_vectors(
            action, state, self.sweeps, self.step, self.clusters, self.covering, rows, new_stream(seed)
        )
        if self.angular:
            cosines, sines = np.split(rows, 2, 1)
            np.arctan2(sines, cosines, out=record)
            self.state = record[-1].copy()
        self._cluster_size = max(1, grown / (len(record) * max(1, self.clusters)))
        return taken / max(1, self.sweeps * record.size)

    def adapt(self, gain: float) -> None:
        super().adapt(gain)
        if self.clusters:
            self.clusters = max(1, round(math.sqrt(self.clusters * self.covering / self._cluster_size)))


class AngleWalker(FieldWalker):
    """Metropolis moves of single angles."""

    longest_step = math.pi

    def __init__(self, lattice: Continuous, start: Tensor, sweeps: int) -> None:
        super().__init__(lattice, start)
        self.moves = sweeps * len(self.state)

    def fill(self, record: np.ndarray, target: Target, seed: int) -> float:
        action = self.prepared(target, local_action)
        taken, _ = advance_angles(action, self.state, self.moves, self.step, record, new_stream(seed))
        return taken / (self.moves * len(record))


class MatterWalker(AngleWalker):
    """Moves of links under the plaquettes' action, tested in groups against the rest of the action."""

    remembered = (*FieldWalker.remembered, "group")
    group = 8.0
    _groups_taken = 0.5

    def _value(self, state: np.ndarray, target: Target) -> float:
        return float(target.action(self.lattice.terms(self.configurations(state))))

    def fill(self, record: np.ndarray, target: Target, seed: int) -> float:
        action = self.prepared(target, local_action)
        rng = np.random.default_rng(seed)
        stream = new_stream(seed + 1)
        groups, value = math.ceil(self.moves / self.group), self._value(self.state, target)
        size, taken, passed = math.ceil(self.moves / groups), 0, 0
        for row in record:
            for slack in rng.standard_exponential(groups):
                offered = self.state.copy()
                count, local_change = advance_angles(action, offered, size, self.step, row[None], stream)
                taken, new = taken + count, self._value(offered, target)
                if new - value - local_change < slack:
                    self.state, value, passed = offered, new, passed + 1
            row[:] = self.state
        self._groups_taken = passed / (groups * len(record))
        return taken / (size * groups * len(record))

    def adapt(self, gain: float) -> None:
        super().adapt(gain)
        self.group = min(self.moves, max(1, self.group * math.exp(gain * (self._groups_taken - self.aim))))
