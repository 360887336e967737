"""How a few features u(x) change under a dynamics that keeps p: heat bath, or Langevin.

If L is the generator of that dynamics, then <L f> = 0 under p for every function f. These are Callen's
identities for discrete variables, and the Schwinger-Dyson equations for continuous ones. For a quadratic
function of the features, L f = f_k drift_k + f_kl diffusion_kl / 2 holds exactly in both cases.
"""

import math
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa.analysis.imports.moves import SiteMoves, differences
from nelsa.interfaces.continuous import Continuous
from nelsa.interfaces.lattice import Couplings, Lattice, Target
from nelsa.interfaces.local import Local
from nelsa.runtime.errors import InputError
from nelsa.runtime.streams import generator
from nelsa.spaces.discrete import Discrete

# The step of the finite differences that give Laplacians, in units of the lattice's `spread`.
STEP = 3e-3
POWER_ITERATIONS = 100


class Motion(NamedTuple):
    """The features of a batch, and how the dynamics changes them. The sample index is last."""

    #: Of shape (features, n).
    values: Tensor
    #: The rate of change of each feature, L u_k.
    drift: Tensor
    #: The rate at which products of changes add up, of shape (features, features, n).
    diffusion: Tensor
    #: The change of each feature in each move, of shape (features, moves, n). Langevin dynamics has none.
    jumps: Tensor


class Dynamics(ABC):
    """The features are the action, its independent responses to the couplings, and an order parameter.

    The order parameter is the slow mode near a transition. Without it, local identities would be several
    times less sensitive to a wrong coupling than the energy is.
    """

    def __init__(self, target: Target) -> None:
        self.lattice, self.at, self.rng = target.lattice, target.at, generator(0)
        space = self.lattice.space
        # A large lattice gets fewer states, one at a time.
        counts = [64] if space.size <= 2**14 else [1] * (4 + 2 * len(self.at))
        parts = [self.lattice.terms(space.random(count, self.rng)) for count in counts]
        terms = {name: torch.cat([each[name] for each in parts]) for name in parts[0]}
        action = self.lattice.action(terms, self.at)
        columns, responses = [action - action.mean()], {}
        #: Each later feature is the action at these couplings, less the first.
        self.shifted: list[Couplings] = []
        for name, value in self.at.items():
            # A lattice refuses a coupling that is fixed inside its terms.
            with suppress(InputError):
                at = {**self.at, name: value + max(abs(value), 1) / 8}
                response = self.lattice.action(terms, at) - action
                if not response.std() > 0:
                    continue
                response = responses[name] = response - response.mean()
                explained = torch.stack(columns, 1) @ _coefficients(columns, response)
                if (response - explained).norm() > 1e-6 * response.norm():
                    columns.append(response)
                    self.shifted.append(at)
        #: For each coupling, the combination of the first features that it multiplies in the action.
        self.conjugates = {name: _coefficients(columns, each).numpy() for name, each in responses.items()}

    @abstractmethod
    def motion(self, x: Tensor, at: Couplings) -> Motion:
        """The motion of `x` under the dynamics that keeps the distribution at the couplings `at`."""


def _coefficients(columns: list[Tensor], response: Tensor) -> Tensor:
    return torch.linalg.pinv(torch.stack(columns, 1)) @ response


def dynamics_of(target: Target) -> Dynamics | None:
    if isinstance(target.lattice.space, Discrete):
        return HeatBath(target)
    return Langevin(target) if isinstance(target.lattice, Continuous) else None


class HeatBath(Dynamics):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._moves = SiteMoves(self.lattice, [self.at, *self.shifted])
        self._signs = torch.from_numpy(_ordering_pattern(target)).float()

    def motion(self, x: Tensor, at: Couplings) -> Motion:
        moves = self._moves if at == self.at else SiteMoves(self.lattice, [self.at, *self.shifted, at])
        sites, states, occupied, actions, changes = moves(x, self.rng)
        costs, count = changes[0 if at == self.at else -1], 1 + len(self.shifted)
        least = costs.amin(0).clamp_(max=0)
        # The floor keeps denormal numbers out, which are slow.
        rates = (least - costs).clamp_(min=-40).exp_()
        rates /= rates.sum(0) + least.clamp_(min=-40).exp_()

        # The order parameter is the length of the vector of signed counts of each state.
        counts = self._signs @ occupied
        squared = (counts - counts.mean(0)).square().sum(0)
        jumps = torch.empty(count + 2, *costs.shape)
        jumps[0], jumps[1:count] = changes[0], changes[1:count] - changes[0]
        count_changes = differences((counts[1:] - counts[0])[:, None], states)
        jumps[-2] = count_changes.mul_(2 * self._signs[sites, None]).add_(2)
        jumps[-1] = jumps[-2] / ((squared + 1 + jumps[-2]).clamp_(min=1).sqrt_() + (squared + 1).sqrt())
        values = [actions[0], *(actions[1:count] - actions[0]), squared, (squared + 1).sqrt()]

        jumps = jumps.flatten(1, 2)
        flows = jumps * rates.flatten(0, 1)
        diffusion = torch.empty(len(jumps), len(jumps), len(x), dtype=torch.float64)
        for k, m in zip(*np.triu_indices(len(jumps)), strict=True):
            diffusion[k, m] = diffusion[m, k] = (flows[k] * jumps[m]).sum(0)
        return Motion(torch.stack([v.double() for v in values]), flows.sum(1).double(), diffusion, jumps)


def _ordering_pattern(target: Target) -> np.ndarray:
    """A sign for each site, from the mode that the bonds favour most: uniform, or staggered, or a glass's."""
    lattice: Lattice = target.lattice
    pattern = np.ones(lattice.space.size)
    if isinstance(lattice, Local):
        local = lattice.interactions(target)
        attraction = local.links * np.sign(local.pair.mean() - local.pair.diagonal().mean())
        if (attraction.data < 0).any():
            pattern, shift = np.random.default_rng(0).normal(size=len(pattern)), abs(attraction).sum(1).max()
            for _ in range(POWER_ITERATIONS):
                pattern = pattern + attraction @ pattern / shift
                pattern /= abs(pattern).max()
    return np.where(pattern < 0, -1.0, 1.0)


class Langevin(Dynamics):
    lattice: Continuous

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        # A Laplacian is the mean second difference along vectors of random signs. Flipping the signs on
        # every other site, and on every other component, cancels the noise from neighbouring variables.
        space, places = self.lattice.space, np.indices(self.lattice.space.shape)
        shape, grid = space.shape, range(len(space.sites) - len(self.lattice.extents), len(space.sites))
        parities = [places[grid].sum(0), *np.delete(places, grid, 0)[:1]]
        self._patterns = [torch.ones(shape, dtype=torch.float64)]
        for parity in parities:
            self._patterns += [each * torch.from_numpy(1 - 2 * (parity % 2)) for each in self._patterns]

    def _features(self, x: Tensor, at: Couplings) -> list[Tensor]:
        """The features, and then the action at `at`."""
        lattice, terms = self.lattice, self.lattice.terms(x)
        action = lattice.action(terms, self.at)
        found = [action, *(lattice.action(terms, each) - action for each in self.shifted)]
        if (total := lattice.total_vector(x)) is not None:
            squared = total.square().sum(0)
            found += [squared, (squared + math.prod(lattice.extents) * lattice.spread**2).sqrt()]
        return found if at == self.at else [*found, lattice.action(terms, at)]

    def _slope(self, feature: Tensor, x: Tensor) -> Tensor:
        if not feature.requires_grad:
            return torch.zeros_like(x)
        (gradient,) = torch.autograd.grad(feature.sum(), x, retain_graph=True)
        return self.lattice.space.tangent(x.detach(), gradient)

    def motion(self, x: Tensor, at: Couplings) -> Motion:
        space = self.lattice.space
        with torch.enable_grad():
            x = space.canonical(x.double()).clone().requires_grad_()
            features = self._features(x, at)
            slopes = torch.stack([self._slope(each, x).flatten(1) for each in features], 1)
        x, force = x.detach(), -slopes[:, 0 if at == self.at else -1]
        count = len(features) - (at != self.at)
        values, slopes = torch.stack(features[:count]).detach(), slopes[:, :count]
        size = STEP * self.lattice.spread
        steps = size * (2 * torch.randint(2, x.shape, generator=self.rng).double() - 1)
        laplacian = torch.zeros_like(values)
        for pattern in self._patterns:
            step = space.tangent(x, steps * pattern)
            linear = values + torch.einsum("nkv,nv->kn", slopes, step.flatten(1))
            laplacian += torch.stack(self._features(space.geodesic(x, step)[0], self.at)) - linear
        laplacian *= 2 / (size**2 * len(self._patterns))
        drift = laplacian + torch.einsum("nkv,nv->kn", slopes, force)
        diffusion = 2 * torch.einsum("nkv,nlv->kln", slopes, slopes)
        return Motion(values, drift, diffusion, torch.empty(count, 0, len(x)))
