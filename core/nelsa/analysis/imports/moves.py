"""What changing one site does to the action of a discrete model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.lattice import Couplings, Lattice, Target
from nelsa.interfaces.local import Local
from nelsa.spaces.discrete import Discrete

# A model that is not `Local` pays a whole action for each move, so it gets this many at a time.
MOST_GENERAL_MOVES = 128


class Moves(NamedTuple):
    """Move (k, i) raises the state of `sites[i]` by k + 1, modulo q. The sample index is last."""

    sites: Tensor
    #: Of shape (q, sites, n): the present state, and then the state after each move.
    states: Tensor
    #: Of shape (q, V, n): 1 where a site is in that state.
    occupied: Tensor
    #: Of shape (couplings, n), up to a constant.
    actions: Tensor
    #: Of shape (couplings, q - 1, sites, n).
    changes: Tensor


def differences(values: Tensor, states: Tensor) -> Tensor:
    """How each move changes a quantity that is 0 in state 0, and `values[a - 1]` in state a."""
    if len(states) == 2:
        return values * (states[1:] - states[0])
    met = torch.cat([torch.zeros_like(values[:1]), values]).expand(states.shape).gather(0, states.long())
    return met[1:] - met[0]


class SiteMoves:
    """The single-site moves of a discrete lattice, at each of several sets of couplings."""

    def __init__(self, lattice: Lattice, couplings: Sequence[Couplings]) -> None:
        assert isinstance(lattice.space, Discrete)
        self.lattice, self.space, self.couplings = lattice, lattice.space, couplings
        self._interactions = []
        if isinstance(lattice, Local):
            self._interactions = [lattice.interactions(Target(lattice, at)) for at in couplings]

    def __call__(self, x: Tensor, rng: torch.Generator) -> Moves:
        q, sites = self.space.q, torch.arange(self.space.size)
        if not self._interactions:
            sites = torch.randperm(len(sites), generator=rng)[: max(1, MOST_GENERAL_MOVES // (q - 1))]
        present = self.space.states(x).flatten(1).T.contiguous()
        occupied = (present == torch.arange(q, dtype=torch.int8)[:, None, None]).float()
        raised = present[sites] + torch.arange(q, dtype=torch.int8)[:, None, None] - q
        states = raised + q * (raised < 0).to(torch.int8)
        found = self._local(occupied, states) if self._interactions else self._general(x, sites, states)
        return Moves(sites, states, occupied, *found)

    def _local(self, occupied: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        q, volume, n = states.shape
        actions = torch.empty(len(self.couplings), n, dtype=torch.float64)
        changes = torch.empty(len(self.couplings), q - 1, volume, n)
        for index, each in enumerate(self._interactions):
            # Relative to state 0 at every site, the action needs only the other states' planes.
            pair, site = each.pair - each.pair[:1], each.site - each.site[:, :1]
            site = site + np.outer(each.links.sum(1), pair[:, 0])
            links, own = each.links.astype(np.float32), torch.from_numpy(site.T[1:, :, None]).float()
            around = torch.stack([torch.from_numpy(links @ plane.numpy()) for plane in occupied[1:]])
            relative = torch.from_numpy((pair - pair[:, :1])[1:, 1:]).float()
            fields = torch.tensordot(relative, around, 1).add_(own)
            changes[index] = differences(fields, states)
            # Each bond is in the fields of both its ends.
            actions[index] = fields.add_(own).mul_(occupied[1:]).sum((0, 1), dtype=torch.float64) / 2
        return actions, changes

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
