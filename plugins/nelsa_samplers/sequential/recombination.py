"""A search for the ground state of two-state spins, by genetic renormalisation.

Spins that keep their relative signs in several good states are merged into blocks. The model of those blocks
is small, holds every mixture of the states, and anneals quickly (Houdayer and Martin, cond-mat/9901276).
The search samples no distribution, so it gives only the lowest energy.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nelsa.toolkit import Interactions, TiledReplicas, check_interrupts, draw_seed
from nelsa_samplers.chains.spin_rules import simplified, spin_program

POOL, PARENTS, CHILDREN = 64, 8, 16
# The best of so many members is reheated, and the best so many of the results are mixed.
RIVALS, RELATIVES = 3, 10
# A child competes with the member that it overlaps by more than this, which keeps the pool diverse.
KINDRED = 0.8
# Temperatures are in units of the typical field on a spin. Each annealing ends with these.
COLDEST, QUENCH = 0.1, (0.01, 0.004, 0.004)


class Cooling(NamedTuple):
    hottest: float
    sweeps: int

    def scales(self) -> np.ndarray:
        return 1 / np.append(np.linspace(self.hottest, COLDEST, self.sweeps), QUENCH)


FOUNDING, OF_BLOCKS = Cooling(0.6, 500), Cooling(0.8, 100)
POLISHING, REHEATING = Cooling(0.27, 30), Cooling(0.5, 100)


class _Spins:
    """S = s . links s / 2 + fields . s, for spins of +-1."""

    def __init__(self, links: sparse.csr_array, fields: np.ndarray, rng: torch.Generator) -> None:
        self.links, self.fields, self._rng, signs = links, fields, rng, np.array([-1.0, 1.0])
        action = Interactions(np.outer(fields, signs), np.outer(signs, signs), links)
        order = np.arange(len(fields), dtype=np.int32)
        # Every model of blocks has other degrees, for each of which an unrolled kernel would be compiled.
        self._program = spin_program(action, order, heat_bath=False, sweeps=1, unrolled=False)

    def actions(self, states: np.ndarray) -> np.ndarray:
        return (states * (states @ self.links / 2 + self.fields)).sum(1)

    def cooled(self, states: np.ndarray, cooling: Cooling) -> np.ndarray:
        zeros = np.zeros(len(states))
        replicas = TiledReplicas(states.astype(np.float32), zeros, zeros, len(states))
        replicas.cool(self._program, cooling.scales(), zeros, self._rng)
        return replicas.states()


class Search:
    """A pool of quenched states, which improves with each generation."""

    def __init__(self, action: Interactions, rng: torch.Generator) -> None:
        action = simplified(action)[1]
        links, fields = action.links, (action.site[:, 1] - action.site[:, 0]) / 2
        typical = np.sqrt((np.square(links.data).sum() + fields @ fields) / len(fields)) or 1
        self._spins = _Spins(links / typical, fields / typical, rng)
        self._bonds, self._rng = sparse.triu(self._spins.links).tocoo(), rng
        self._random = np.random.default_rng(draw_seed(rng))
        self._pool = self._spins.cooled(self._random.choice([-1, 1], (POOL, len(fields))), FOUNDING)
        self._actions = self._spins.actions(self._pool)

    def lowest(self, generations: int) -> np.ndarray:
        """The best state, as 0 or 1 for each site, after so many more generations."""
        for step in range(generations * POOL):
            check_interrupts()
            members = self._random.choice(POOL, PARENTS, replace=False)
            self._admit(self._variations(members) if step % 2 else self._mixtures(members))
        return self._pool[self._actions.argmin()] > 0

    def _mixtures(self, members: np.ndarray) -> np.ndarray:
        children = self._children(self._pool[members])
        return np.vstack([children, self._spins.cooled(children, POLISHING)])

    def _variations(self, members: np.ndarray) -> np.ndarray:
        """Mixes a good member with reheated copies of itself, which bring droplets that the pool lacks."""
        own = self._pool[min(members[:RIVALS], key=self._actions.__getitem__)]
        family = np.vstack([own, self._spins.cooled(np.tile(own, (CHILDREN, 1)), REHEATING)])
        return self._children(family[self._spins.actions(family).argsort()[:RELATIVES]])

    def _children(self, parents: np.ndarray) -> np.ndarray:
        one, other, first = self._bonds.row, self._bonds.col, parents[0]
        signs = parents[:, one] * parents[:, other]
        rigid = (signs == signs[0]).all(0)
        joints = sparse.csr_array((rigid[rigid], (one[rigid], other[rigid])), self._bonds.shape)
        count, block = connected_components(joints, directed=False)
        apart = block[one] != block[other]
        ends = block[one[apart]], block[other[apart]]
        one_way = sparse.csr_array(((self._bonds.data * signs[0])[apart], ends), (count, count))
        blocks = _Spins(one_way + one_way.T, np.bincount(block, self._spins.fields * first), self._rng)
        return blocks.cooled(np.ones((CHILDREN, count)), OF_BLOCKS)[:, block] * first

    def _admit(self, children: np.ndarray) -> None:
        """Each replaces its closest relative in the pool, or else the worst member, if it is better."""
        actions, symmetric = self._spins.actions(children), not self._spins.fields.any()
        for child in actions.argsort():
            if actions[child] >= self._actions.max():
                break
            overlaps = self._pool @ children[child] / children.shape[1]
            overlaps = abs(overlaps) if symmetric else overlaps
            rival = overlaps.argmax() if overlaps.max() > KINDRED else self._actions.argmax()
            if actions[child] < self._actions[rival]:
                self._pool[rival], self._actions[rival] = children[child], actions[child]
