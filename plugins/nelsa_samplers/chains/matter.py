"""Metropolis updates of a gauge field whose action has more than its plaquettes, such as fermions."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa import LinkField, Target
from nelsa.toolkit import KernelUpdate, Stretch, TiledReplicas, draw_seed
from nelsa_samplers.chains.sweeps import FieldSweeps, Schedule
from nelsa_samplers.chains.tuning import Steps, TunedUpdate


class MatterUpdate(TunedUpdate, KernelUpdate):
    """Moves of links under the plaquettes' action, tested in groups against the whole action.

    That action is the last entry of a state.
    """

    compiles = False

    def __init__(self, lattice: LinkField, sweeps: int, cache: dict, replicas: int) -> None:
        super().__init__(lattice)
        self.links = FieldSweeps(lattice, Schedule(heat_bath=False, sweeps=1), cache, replicas)
        self.offers, self.steps = sweeps * self.width, self.links.steps
        self.group = Steps(replicas, min(8, self.offers), limits=(1, self.offers))

    def encode(self, x: Tensor, target: Target) -> np.ndarray:
        action = target.action(self.lattice.terms(x)).cpu().numpy()
        return np.column_stack([super().encode(x, target), action])

    def kernel(self, target: Target, scales: np.ndarray, rows: slice, rng: torch.Generator) -> Any:
        program, source = self.links.program(target), np.random.default_rng(draw_seed(rng))
        groups, passed = round(self.offers / self.group.values[rows].min()), self.group.seen[rows]
        self.links.offers = math.ceil(self.offers / groups)

        def move(states: np.ndarray, actions: np.ndarray) -> None:
            for slack in source.standard_exponential((groups, len(states))):
                # Links picked at random keep detailed balance, so their moves can serve as one proposal.
                picks = source.integers(self.width, size=self.links.offers, dtype=np.int32)
                start = self.links.encode(torch.from_numpy(states[:, :-1]))
                replicas = TiledReplicas(start, scales, self.steps.values[rows], len(states))
                replicas.run([program._replace(tables=(picks, *program.tables[1:]))], Stretch(1, kept=0), rng)
                self.links.observe(rows, replicas.accepted)
                x = self.links.decode(replicas.states()).double()
                action = self.lattice.action(self.lattice.terms(x.to(rng.device)), target.at).cpu().numpy()
                accepted = scales * (action - states[:, -1] - replicas.actions) < slack
                states[accepted] = np.column_stack([x.flatten(1).numpy(), action])[accepted]
                passed[:, 0] += accepted
            passed[:, 1] += groups
            actions[:] = states[: len(actions), -1]

        return SimpleNamespace(move=move)
