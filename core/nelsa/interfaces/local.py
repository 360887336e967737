"""Discrete models whose action is a sum over sites and bonds."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import scipy
import torch
from scipy import sparse
from torch import Tensor

from nelsa.interfaces.lattice import Couplings, Lattice, Symmetry, Target, shifts
from nelsa.runtime.devices import resident
from nelsa.runtime.errors import InputError
from nelsa.spaces.discrete import Discrete
from nelsa.spaces.geometry import Geometry


@dataclass(frozen=True, eq=False)
class LocalAction:
    """S = sum_i site[i, a_i] + sum_(ij) strength[(ij)] * pair[a_i, a_j], where a_i is the state at site i.

    `site` has shape (q,) or (V, q), `pair` is a symmetric (q, q) matrix, and `strength` is one number,
    or one for each of the geometry's bonds.
    """

    site: np.ndarray
    pair: np.ndarray
    strength: np.ndarray | float = 1.0


def only_tells_equal(pair: np.ndarray) -> bool:
    """Whether bond energies depend only on whether two states are equal."""
    return np.array_equal(pair, np.where(np.eye(len(pair)), pair[0, 0], pair[0, 1]))


@dataclass(frozen=True, eq=False)
class Interactions:
    """A local action seen from each site: `links[i, j]` is the summed strength between sites i != j."""

    site: np.ndarray
    pair: np.ndarray
    links: sparse.csr_array

    def invariant_under(self, permutation: np.ndarray) -> bool:
        """Whether relabelling the states leaves the action as it is."""
        same_pairs = np.array_equal(self.pair[np.ix_(permutation, permutation)], self.pair)
        return same_pairs and np.array_equal(self.site[:, permutation], self.site)

    @property
    def flip_cost(self) -> float:
        """The most that changing one site can cost, averaged over the sites."""
        spread = np.ptp(self.pair, axis=0).max()
        return float(np.ptp(self.site, axis=1).mean() + spread * abs(self.links).sum() / len(self.site))

    @property
    def is_cold(self) -> bool:
        """Whether `flip_cost` is beyond the critical Ising model's: 3.5 if square, and 2.7 if cubic."""
        return self.flip_cost > 3.6

    @property
    def is_glass(self) -> bool:
        """Whether two-state spins have bonds of both signs."""
        pair, links = self.pair, self.links
        return bool(
            len(pair) == 2 and pair[0, 0] == pair[1, 1] != pair[0, 1] and links.min() < 0 < links.max()
        )

    def melting_scale(self) -> float:
        """The factor on the action, up to 1, at which a glass would freeze on a tree.

        A real lattice is then liquid, unless its sites have very many neighbours.
        """
        bonds = self.links.data * (self.pair[0, 1] - self.pair[0, 0]) / 2
        branches = max(2.0, len(bonds) / len(self.site) - 1)

        def excess(scale: float) -> float:
            return branches * np.square(np.tanh(scale * bonds)).mean() - 1

        return 1.0 if excess(1) <= 0 else scipy.optimize.brentq(excess, 0, 1)


class Local(Lattice):
    """A lattice that also states its action site by site, as general-purpose samplers need it."""

    space: Discrete

    def __init__(self, geometry: Geometry, values: tuple[int, ...], couplings: Couplings) -> None:
        super().__init__(Discrete(geometry.shape, values), couplings)
        self.geometry = geometry

    @property
    def extents(self) -> tuple[int, ...]:
        return self.geometry.extents

    def state_vectors(self) -> np.ndarray:
        """The vector that each state stands for in correlations, as (state, component)."""
        return np.array(self.space.values, float)[:, None]

    def vectors(self, x: Tensor) -> Tensor:
        """The spins as (site, component, sample)."""
        states = self.geometry.by_site(self.space.states(x)).int()
        parts = [each.index_select(0, states.ravel()) for each in resident(self._components, x.device)]
        return torch.stack([each.view_as(states) for each in parts], 1)

    @cached_property
    def _components(self) -> np.ndarray:
        return self.state_vectors().T.copy()

    @abstractmethod
    def local_action(self, at: Couplings) -> LocalAction:
        """The same S as `action`, up to a constant."""

    @cached_property
    def _link_pattern(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Which bonds join two sites, each one's two places in `links`, and the CSR indices of `links`."""
        first, second = self.geometry.bonds.T
        joins, volume = first != second, self.geometry.volume
        keys = np.concatenate([(first * volume + second)[joins], (second * volume + first)[joins]])
        entries, places = np.unique(keys, return_inverse=True)
        return joins, places, entries % volume, np.searchsorted(entries // volume, np.arange(volume + 1))

    def interactions(self, target: Target) -> Interactions:
        """The target's action by site. The pattern of `links` is the same for every target."""
        action, volume = self.local_action(target.at), self.geometry.volume
        joins, places, columns, row_starts = self._link_pattern
        pair = np.asarray(action.pair, float)
        strength = target.scale * np.broadcast_to(action.strength, joins.shape)
        looped = np.bincount(self.geometry.bonds[~joins, 0], strength[~joins], volume)
        site = target.scale * np.asarray(action.site, float) + looped[:, None] * pair.diagonal()
        summed = np.bincount(places, np.tile(strength[joins], 2), len(columns)).astype(float)
        return Interactions(site, pair, sparse.csr_array((summed, columns, row_starts), (volume, volume)))

    @property
    def homogeneous(self) -> bool:
        """Whether translations keep the action, boundaries aside."""
        action, geometry = self.local_action(self.couplings), self.geometry
        if (
            np.ndim(action.site) > 1
            and np.ptp(action.site.reshape(math.prod(self.extents), -1), axis=0).any()
        ):
            return False
        return geometry.repeats(action.strength)

    def symmetries(self) -> list[Symmetry]:
        interactions, states = self.interactions(Target.of(self)), np.arange(self.space.q)
        relabellings = {"flip": states[::-1].copy()}
        if self.space.q > 2:
            relabellings["cycle"] = np.roll(states, 1)
        found = [
            Symmetry(name, partial(self._relabel, order), interactions.invariant_under(order))
            for name, order in relabellings.items()
        ]
        return found + shifts(self.geometry, self._opposite(interactions)) if self.homogeneous else found

    def _opposite(self, interactions: Interactions) -> Callable[[Tensor], Tensor] | None:
        """The relabelling that changes the sign of a bond's energy, and keeps the sites' terms."""
        states, pair = np.arange(self.space.q), interactions.pair
        for order in (states[::-1].copy(), np.roll(states, len(states) // 2)):
            if np.allclose(pair[order], -pair) and interactions.invariant_under(order):
                return partial(self._relabel, order)
        return None

    def _relabel(self, order: np.ndarray, x: Tensor) -> Tensor:
        if (np.diff(order) == -1).all():
            # Looking each state up would take many times as long.
            return self.space.values[0] + self.space.values[-1] - x.to(torch.int8)
        return self.space.from_states(resident(order, x.device)[self.space.states(x).long()])

    def site_entropy(self, x: Tensor, target: Target) -> float:
        local, states = self.interactions(target), self.space.states(x).flatten(1).cpu().numpy()
        by_site = np.ascontiguousarray(states.T, np.intp)
        planes = zip(local.site.T, local.pair, strict=True)
        costs = np.stack([own[:, None] + local.links @ pair[by_site] for own, pair in planes])
        return float(torch.special.entr(torch.from_numpy(-costs).softmax(0)).sum(0).mean())

    def check_local_action(self) -> None:
        x = self.trial_states()
        target = Target.of(self)
        local, states = self.interactions(target), self.space.states(x).flatten(1).numpy()
        links = local.links.tocoo()
        summed = np.take_along_axis(local.site, states.T.astype(int), 1).sum(0)
        summed += local.pair[states[:, links.row], states[:, links.col]] @ links.data / 2
        if not np.array_equal(local.pair, local.pair.T):
            raise InputError(f"The pair matrix of {type(self).__name__}.local_action must be symmetric.")
        self.require_action(x, torch.from_numpy(summed))
