"""The members of a population, held in the form that their update moves fastest."""

import itertools
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa import Targets, Update
from nelsa.toolkit import LaneUpdate, TiledReplicas, anneal, check_interrupts
from nelsa_samplers.sequential.paths import Path
from nelsa_samplers.sequential.smearing import smearing_program

# The kernel follows the action in float32, so it is computed afresh after so many moves.
MOVES_BETWEEN_EXACT_ACTIONS = 1024
# So many variables are updated between two looks for a signal.
UPDATES_AT_ONCE = 2**28


class Members(ABC):
    #: The slope of each member's action along the path.
    gaps: np.ndarray

    def __init__(self, path: Path, update: Update, x: Tensor, rng: torch.Generator) -> None:
        self.path, self.update, self.rng, self.count = path, update, rng, len(x)

    @staticmethod
    def of(path: Path, update: Update, x: Tensor, rng: torch.Generator) -> Members:
        if isinstance(update, LaneUpdate) and path.cools:
            return (Smeared if path.layers else InLanes)(path, update, x, rng)
        return AsTensor(path, update, x, rng)

    @abstractmethod
    def advance(self, positions: np.ndarray) -> np.ndarray:
        """Goes from the first position to each of the others, and moves once there. Returns log weights."""

    @abstractmethod
    def replace(self, rows: np.ndarray, parents: np.ndarray) -> None:
        """Makes the members `rows` copies of `parents`."""

    @abstractmethod
    def configurations(self, rows: np.ndarray) -> Tensor: ...

    def _exact_gaps(self, x: Tensor) -> np.ndarray:
        return self.path.gap(x).cpu().numpy().copy()


class AsTensor(Members):
    """For any update and any path. The action is computed for every move."""

    def __init__(self, path: Path, update: Update, x: Tensor, rng: torch.Generator) -> None:
        super().__init__(path, update, x, rng)
        self.x, self.gaps = x.double() if x.is_floating_point() else x, self._exact_gaps(x)

    def advance(self, positions: np.ndarray) -> np.ndarray:
        path = (Targets([self.path.at(position)], self.count) for position in positions.tolist())
        # Steps that followed the members would bias their mean weight.
        self.x, log_w = anneal(self.update, self.x, path, self.rng, adapt=False)
        self.gaps = self._exact_gaps(self.x)
        return log_w.cpu().numpy()

    def replace(self, rows: np.ndarray, parents: np.ndarray) -> None:
        sources = np.arange(self.count)
        sources[rows] = parents
        self.x, self.gaps = self._take(sources), self.gaps[sources]

    def _take(self, rows: np.ndarray) -> Tensor:
        return self.x[torch.from_numpy(rows).to(self.x.device)]

    def configurations(self, rows: np.ndarray) -> Tensor:
        x = self.path.target.lattice.space.canonical(self._take(rows))
        return x.float() if x.is_floating_point() else x


class InLanes(Members):
    """Stays in tiles throughout. A kernel cools and weighs each tile while it is in the cache."""

    update: LaneUpdate

    def __init__(self, path: Path, update: LaneUpdate, x: Tensor, rng: torch.Generator) -> None:
        super().__init__(path, update, x, rng)
        self._all, self._program, self._moves = slice(0, len(x)), update.program(path.target), 0
        self._replicas = TiledReplicas(update.encode(x), np.zeros(len(x)), np.zeros(len(x)), len(x))
        self._replicas.actions = self._exact_gaps(x)

    @property
    def gaps(self) -> np.ndarray:  # type: ignore[override]
        return self._replicas.actions

    def advance(self, positions: np.ndarray) -> np.ndarray:
        replicas, log_w, steps = self._replicas, np.zeros(self.count), self.update.step_sizes(self._all)
        size = self.count * self.path.target.lattice.space.size
        most = min(MOVES_BETWEEN_EXACT_ACTIONS, max(1, UPDATES_AT_ONCE // size))
        for first in range(0, len(positions) - 1, most):
            check_interrupts()
            scales = positions[first : first + most + 1]
            log_w += replicas.cool(self._program, scales, steps, self.rng)
            self.update.observe(self._all, replicas.accepted / (len(scales) - 1))
            self._moves += len(scales) - 1
            if self._moves >= MOVES_BETWEEN_EXACT_ACTIONS:
                replicas.actions, self._moves = self._exact_gaps(self._decoded(replicas.states())), 0
        return log_w

    def replace(self, rows: np.ndarray, parents: np.ndarray) -> None:
        self._replicas.replace(rows, parents)

    def _decoded(self, states: np.ndarray) -> Tensor:
        return self.update.decode(states).to(self.rng.device)

    def configurations(self, rows: np.ndarray) -> Tensor:
        return self.update.samples(self._decoded(self._replicas.states_of(rows)), self.rng)


class Smeared(InLanes):
    """SU(N) links, which a layer carries towards each position before they move there."""

    def __init__(self, path: Path, update: LaneUpdate, x: Tensor, rng: torch.Generator) -> None:
        super().__init__(path, update, x, rng)
        lattice: Any = path.target.lattice
        self._layer = smearing_program(lattice, lattice.plaquette_coupling(path.target.at))

    def advance(self, positions: np.ndarray) -> np.ndarray:
        replicas, log_w = self._replicas, np.zeros(self.count)
        assert self.path.layers
        for before, after in itertools.pairwise(positions):
            if rho := self.path.layers.rho(before, after):
                old = replicas.actions
                replicas.cool(self._layer, np.ones(2), np.full(self.count, rho), self.rng)
                log_w += replicas.accepted + before * (old - replicas.actions)
            log_w += super().advance(np.array([before, after]))
        return log_w
