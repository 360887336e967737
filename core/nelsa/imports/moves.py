"""What changing one site does to the action of a discrete model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.lattice import Couplings, Lattice, Target
from nelsa.interfaces.local import Local
from nelsa.interfaces.space import Discrete

# A model that is not `Local` pays a whole action for each move, so it gets this many at a time.
MOST_GENERAL_MOVES = 128


class Moves(NamedTuple):
    """Move (k, i) raises the state of `sites[i]` by k + 1, modulo q. The sample index is last."""

    sites: Tensor
    #: Of shape (q, sites, n): the present state, and then the state after each move.
    states: Tensor
    #: Of shape (couplings, n), up to a constant.
    actions: Tensor
    #: Of shape (couplings, q - 1, sites, n).
    changes: Tensor


class SiteMoves:
    """The single-site moves of a discrete lattice, at each of several sets of couplings."""

    def __init__(self, lattice: Lattice, couplings: Sequence[Couplings]) -> None:
        assert isinstance(lattice.space, Discrete)
        self.lattice, self.space, self.couplings = lattice, lattice.space, couplings
        self._interactions = (
            [lattice.interactions(Target(lattice, at)) for at in couplings]
            if isinstance(lattice, Local)
            else []
        )

    def __call__(self, x: Tensor, rng: torch.Generator) -> Moves:
        q, sites = self.space.q, torch.arange(self.space.size)
        if not self._interactions:
            sites = torch.randperm(len(sites), generator=rng)[: max(1, MOST_GENERAL_MOVES // (q - 1))]
        present = self.space.states(x).flatten(1).T.contiguous()
        raised = present[sites] + torch.arange(q, dtype=torch.int8)[:, None, None] - q
        states = (raised + q * (raised < 0).to(torch.int8)).long()
        actions, changes = self._local(states) if self._interactions else self._general(x, sites, states)
        return Moves(sites, states, actions, changes)

    def _local(self, states: Tensor) -> tuple[Tensor, Tensor]:
        q, volume, n = states.shape
        occupied = (states[0] == torch.arange(q)[:, None, None]).float()
        actions, changes = torch.empty(len(self.couplings), n).double(), []
        for index, each in enumerate(self._interactions):
            site = torch.from_numpy(each.site.T).float()
            fields = site[:, :, None].repeat(1, 1, n)
            if each.links.data.any():
                links = each.links.astype(np.float32)
                around = torch.stack([torch.from_numpy(links @ plane.numpy()) for plane in occupied])
                fields.view(q, -1).addmm_(torch.from_numpy(each.pair).float(), around.view(q, -1))
            fields = fields.gather(0, states)
            # Each bond is in the fields of both its ends.
            own = site.flatten().double() @ occupied.view(q * volume, n).double()
            actions[index] = (fields[0].sum(0, dtype=torch.float64) + own) / 2
            changes.append(fields[1:] - fields[0])
        return actions, torch.stack(changes)

    def _general(self, x: Tensor, sites: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        def actions(y: Tensor) -> Tensor:
            terms = self.lattice.terms(y.view(x.shape))
            return torch.stack([self.lattice.action(terms, at) for at in self.couplings])

        flat = x.reshape(len(x), -1).contiguous()
        before = actions(flat)
        changes = torch.empty(len(before), len(states) - 1, len(sites), len(x))
        for step, place in np.ndindex(changes.shape[1:3]):
            moved = flat.clone()
            moved[:, sites[place]] = self.space.from_states(states[step + 1, place])
            changes[:, step, place] = actions(moved) - before
        return before, changes
