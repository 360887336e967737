"""Metropolis updates of scalar and gauge fields with a local action."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa import GaugeField, LocalField, Target
from nelsa.toolkit import KernelUpdate, compiled, draw_seed
from nelsa_samplers.chains.field_actions import Cosines, Vectors
from nelsa_samplers.chains.field_kernels import AngleKernel, VectorKernel, append_loops
from nelsa_samplers.chains.random import new_stream
from nelsa_samplers.chains.tuning import Steps, TunedUpdate


class FieldUpdate(TunedUpdate, KernelUpdate):
    """Its action is `form.of(lattice, couplings)`, which is prepared once for each set of couplings."""

    form: Any
    _cached: tuple[object, Any] = (None, None)

    def action(self, target: Target) -> Any:
        if dict(target.at) != self._cached[0]:
            self._cached = dict(target.at), self.form.of(self.lattice, target.at)
        return self._cached[1]

    def samples(self, record: np.ndarray, rng: torch.Generator) -> Tensor:
        x = self.decode(record, rng)
        return _turned(x, self.lattice, rng) if isinstance(self.lattice, LocalField) else x


def _turned(x: Tensor, lattice: LocalField, rng: torch.Generator) -> Tensor:
    """A random symmetry of each sample, so that an ordered field visits all of its phases."""
    shape, device = (len(x), lattice.components, 1), rng.device
    signs = 2 * torch.randint(2, (len(x), 1, 1), generator=rng, device=device) - 1
    v = x.reshape(*shape[:2], lattice.geometry.volume) * signs
    if lattice.angular:
        v += math.tau * torch.rand(shape, generator=rng, device=device)
    elif lattice.components > 1:
        axis = torch.nn.functional.normalize(torch.randn(shape, generator=rng, device=device).double(), dim=1)
        v -= 2 * axis * (axis.mT @ v)
    return v.view_as(x)


class VectorUpdate(FieldUpdate):
    """Metropolis sweeps of a real field."""

    lattice: LocalField
    form = Vectors

    def __init__(self, lattice: LocalField, replicas: int, sweeps: int) -> None:
        super().__init__(lattice)
        self.sweeps, self.steps = sweeps, Steps(replicas, lattice.spread)

    def kernel(self, target: Target, scales: np.ndarray, rows: slice, rng: torch.Generator) -> VectorKernel:
        tuned = self.steps.values[rows], self.steps.seen[rows]
        return VectorKernel(self.action(target), scales, self.sweeps, *tuned, new_stream(draw_seed(rng)))


class AngleUpdate(FieldUpdate):
    """Metropolis moves of single angles."""

    form = Cosines

    def __init__(self, lattice: LocalField | GaugeField, replicas: int, sweeps: int) -> None:
        super().__init__(lattice)
        self.offers, self.steps = sweeps * self.width, Steps(replicas, 1, limits=(0, math.pi))

    def encode(self, x: Tensor, target: Target) -> np.ndarray:
        return append_loops(self.action(target), super().encode(x, target))

    def kernel(self, target: Target, scales: np.ndarray, rows: slice, rng: torch.Generator) -> Any:
        tuned = self.steps.values[rows], self.steps.seen[rows]
        return AngleKernel(self.action(target), scales, self.offers, *tuned, new_stream(draw_seed(rng)))


class MatterUpdate(AngleUpdate):
    """Moves of links under the plaquettes' action, tested in groups against the whole action.

    That action is the last entry of a state.
    """

    compiles = False

    def __init__(self, lattice: GaugeField, replicas: int, sweeps: int) -> None:
        super().__init__(lattice, replicas, sweeps)
        self.group = Steps(replicas, min(8, self.offers), limits=(1, self.offers))

    def encode(self, x: Tensor, target: Target) -> np.ndarray:
        return np.column_stack(
            [super().encode(x, target), target.action(self.lattice.terms(x)).cpu().numpy()]
        )

    def kernel(self, target: Target, scales: np.ndarray, rows: slice, rng: torch.Generator) -> Any:
        links, source = super().kernel(target, scales, rows, rng), np.random.default_rng(draw_seed(rng))
        groups, passed = round(self.offers / self.group.values[rows].min()), self.group.seen[rows]
        links = links._replace(offers=math.ceil(self.offers / groups))

        def move(states: np.ndarray, actions: np.ndarray) -> None:
            for slack in source.standard_exponential((groups, len(states))):
                offered, local = states.copy(), np.zeros(len(states))
                _move_links(links, offered, local)
                x = self.decode(offered[:, : self.width], rng)
                offered[:, -1] = self.lattice.action(self.lattice.terms(x), target.at).cpu().numpy()
                accepted = scales * (offered[:, -1] - states[:, -1] - local) < slack
                states[accepted] = offered[accepted]
                passed[:, 0] += accepted
            passed[:, 1] += groups
            actions[:] = states[: len(actions), -1]

        return SimpleNamespace(move=move)


@compiled
def _move_links(kernel: AngleKernel, states: np.ndarray, changes: np.ndarray) -> None:
    kernel.move(states, changes)
