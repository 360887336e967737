"""Updates that sweep a model with a local action, by Metropolis or the heat bath, with replicas in lanes."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa import Circle, Lattice, LinkField, Local, LocalField, Target
from nelsa.toolkit import LaneUpdate, Program
from nelsa_samplers.chains.field_rules import angle_program, vector_program
from nelsa_samplers.chains.field_updates import as_rows, from_rows, with_random_symmetry
from nelsa_samplers.chains.spin_rules import spin_program
from nelsa_samplers.chains.stencil import checkerboard
from nelsa_samplers.chains.tuning import Steps, TunedUpdate

# With this step, an angle can turn by up to 143 degrees.
LONGEST_TURN = 6.0


class Schedule(NamedTuple):
    """One move is so many `sweeps`, each of which is followed by so many of `overrelaxation`."""

    heat_bath: bool
    sweeps: int
    overrelaxation: int = 0


class Sweeps(TunedUpdate, LaneUpdate):
    """The updates of one sampler share a `cache`, so that the tables for some couplings are made once."""

    def __init__(self, lattice: Lattice, schedule: Schedule, cache: dict, replicas: int) -> None:
        super().__init__(lattice)
        self.schedule, self._cache = schedule, cache

    @abstractmethod
    def _program(self, target: Target) -> Program: ...

    def program(self, target: Target) -> Program:
        key, program = self._cache.get("program", (None, None))
        if key != dict(target.at):
            self._cache["program"] = (
                dict(target.at),
                (program := self._program(Target(self.lattice, target.at))),
            )
        return program


class SpinSweeps(Sweeps):
    lattice: Local

    def _program(self, target: Target) -> Program:
        return spin_program(
            self.lattice.interactions(target), checkerboard(self.lattice.geometry), *self.schedule[:2]
        )

    def encode(self, x: Tensor) -> np.ndarray:
        space = self.lattice.space
        return (2 * space.states(x.flatten(1)) - (space.q - 1)).cpu().numpy()

    def decode(self, states: np.ndarray) -> Tensor:
        space, x = self.lattice.space, torch.from_numpy(states)
        if space.values != (-1, 1):
            x = space.from_states((x + (space.q - 1)) >> 1)
        return x.view(-1, *space.shape)


class ContinuousSweeps(Sweeps):
    """Each replica tunes the size of its steps by how many are accepted."""

    lattice: LocalField | LinkField
    steps: Steps
    #: How many steps a move offers.
    offers: int

    def samples(self, x: Tensor, rng: torch.Generator) -> Tensor:
        return with_random_symmetry(x, self.lattice, rng)

    def step_sizes(self, rows: slice) -> np.ndarray:
        return self.steps.values[rows]

    def observe(self, rows: slice, accepted: np.ndarray) -> None:
        self.steps.seen[rows] += np.column_stack([accepted / self.offers, np.ones(len(accepted))])


class FieldSweeps(ContinuousSweeps):
    """Of real vectors, of angles on sites, or of links under the plaquettes' action."""

    def __init__(
        self, lattice: LocalField | LinkField, schedule: Schedule, cache: dict, replicas: int
    ) -> None:
        super().__init__(lattice, schedule, cache, replicas)
        self.angles = isinstance(lattice.space, Circle)
        first, longest = (1, LONGEST_TURN) if lattice.space.compact else (lattice.spread, math.inf)
        self.steps = Steps(replicas, first, limits=(first, first) if schedule.heat_bath else (0, longest))
        self.offers = schedule.sweeps * math.prod(lattice.space.sites)

    def _program(self, target: Target) -> Program:
        lattice, heat_bath, counts = (
            self.lattice,
            self.schedule.heat_bath,
            np.array(self.schedule[1:], np.int32),
        )
        order = checkerboard(lattice.geometry)
        if isinstance(lattice, LinkField):
            order = np.concatenate([order + axis * len(order) for axis in range(len(lattice.extents))])
        elif not self.angles:
            return vector_program(lattice, target.at, order, heat_bath, counts)
        return angle_program(lattice, target.at, order, heat_bath, counts)

    def encode(self, x: Tensor) -> np.ndarray:
        return as_rows(x, self.lattice, self.angles).float().cpu().numpy()

    def decode(self, states: np.ndarray) -> Tensor:
        return from_rows(torch.from_numpy(states), self.lattice, self.angles)
