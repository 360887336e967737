"""Families of one-site distributions for real and angular variables.

Each component of a site's vector is one copy. The networks give `vectors` outputs that rotate with the field,
then `scalars` invariant ones, joined as (site, vectors * copies + scalars, sample).
"""

import math
from abc import abstractmethod
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from nelsa import ScalarField
from nelsa.lanes import Noise
from nelsa_samplers.autoregressive.conditionals import Conditional
from nelsa_samplers.chains.conditionals import von_mises, von_mises_fisher
from nelsa_samplers.invariance import is_isotropic

LOG_TAU = math.log(math.tau)
# Keeps the length of a zero vector differentiable.
TINY = 1e-12
# Two thirds of the proposals for an angle are accepted, so this many all fail once in 1e18 draws.
MOST_PROPOSALS = 40
# This gives the log density of a unit vector to 1e-8.
SERIES_DEGREE = 16


class Mixture(Conditional):
    """Values are (site, component, sample), in units of `unit`.

    The first `modes` vectors are the modes' means, which are initialised as a sum over the nearest sites.
    """

    def __init__(
        self, copies: int, modes: int, vectors: int, scalars: int, biased: bool, unit: float
    ) -> None:
        self.copies, self.modes, self.biased, self.unit = copies, modes, biased, unit
        self.vectors, self.scalars, self.outputs = vectors, scalars, vectors + scalars

    @abstractmethod
    def initial_scalars(self) -> Tensor: ...

    def by_component(self, features: Tensor) -> Tensor:
        return features.view(len(features), self.copies, -1)

    def encode(self, states: Tensor) -> Tensor:
        return (states / self.unit).reshape(len(states), 1, -1)

    def decode(self, features: Tensor) -> Tensor:
        return self.by_component(features) * self.unit

    def _pick(self, scores: Tensor, noise: Noise) -> Tensor:
        return pick(scores, noise.uniform(len(scores), 1, scores.shape[2]))

    def _split(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        vectors, scalars = logits.split([self.vectors * self.copies, self.scalars], 1)
        return vectors.unflatten(1, (self.vectors, self.copies)), scalars


def pick(scores: Tensor, uniform: Tensor) -> Tensor:
    """Draws a mode as (site, 1, sample), with the probabilities softmax(scores)."""
    passed = (scores.softmax(1).cumsum(1) < uniform).sum(1, keepdim=True, dtype=torch.int64)
    return passed.clamp(max=scores.shape[1] - 1)


def log_mixed(scores: Tensor, log_densities: Tensor) -> Tensor:
    """The sum over sites of the log of the mixtures' densities."""
    return (scores.log_softmax(1) + log_densities).logsumexp(1).sum(0)


class GaussianPairs(Mixture):
    """For one real number: pairs of Gaussians, which the sign flip exchanges. `modes` counts the pairs."""

    def __init__(self, pairs: int, biased: bool, unit: float) -> None:
        super().__init__(1, pairs, 3 * pairs, 3 * pairs, biased, unit)

    def initial_scalars(self) -> Tensor:
        pairs = self.modes
        return torch.tensor([*np.linspace(0.5, 0.1, pairs), *[-0.5] * pairs, *[0] * pairs]).float()

    def _modes(self, logits: Tensor) -> tuple[Tensor, ...]:
        """Means, log widths and scores, each as (site, mode, sample)."""
        odd, even = logits.view(len(logits), 2, 3, -1, logits.shape[2]).unbind(1)
        mirrored = even - odd
        return torch.cat([even + odd, torch.cat([-mirrored[:, :1], mirrored[:, 1:]], 1)], 2).unbind(1)

    def draw(self, logits: Tensor, noise: Noise, features: Tensor, explored: Tensor | None = None) -> None:
        means, log_widths, scores = self._modes(logits)
        mode = self._pick(scores, noise)
        features.copy_(means.gather(1, mode) + log_widths.gather(1, mode).exp_() * noise.normal(*mode.shape))

    def log_prob(self, logits: Tensor, features: Tensor) -> Tensor:
        means, log_widths, scores = self._modes(logits)
        z = (features - means) * (-log_widths).exp()
        constant = len(features) * (LOG_TAU / 2 + math.log(self.unit))
        return log_mixed(scores, -0.5 * z * z - log_widths).double() - constant


class WarpedGaussians(Mixture):
    """For a real vector v: v sqrt(1 + c v^2) is a mixture of isotropic Gaussians. c flattens their peaks."""

    def __init__(self, copies: int, modes: int, biased: bool, unit: float) -> None:
        super().__init__(copies, modes, modes, 2 * modes + 1, biased, unit)

    def initial_scalars(self) -> Tensor:
        return torch.tensor([*np.linspace(-0.2, 0.2, self.modes), *[0] * self.modes, 0.3]).float()

    def _modes(self, logits: Tensor) -> tuple[Tensor, ...]:
        means, scalars = self._split(logits)
        log_widths, scores, root = scalars.split(self.modes, 1)
        warp = root.square() / self.copies
        # The stretch makes the warp leave a vector of typical length unchanged.
        stretch = (1 + root.square()).log() / 2
        return means * stretch.exp().unsqueeze(2), log_widths + stretch, scores, warp

    def draw(self, logits: Tensor, noise: Noise, features: Tensor, explored: Tensor | None = None) -> None:
        means, log_widths, scores, warp = self._modes(logits)
        mode = self._pick(scores, noise)
        mean = means.gather(1, mode.unsqueeze(2).expand(-1, 1, self.copies, -1))[:, 0]
        y = mean + log_widths.gather(1, mode).exp_() * noise.normal(*mean.shape)
        root = (1 + 4 * warp * y.square().sum(1, keepdim=True)).sqrt_()
        torch.mul(y, (2 / (1 + root)).sqrt_(), out=self.by_component(features))

    def log_prob(self, logits: Tensor, features: Tensor) -> Tensor:
        means, log_widths, scores, warp = self._modes(logits)
        v, count = self.by_component(features), self.copies
        growth = warp * v.square().sum(1, keepdim=True)
        distances = ((v * (1 + growth).sqrt()).unsqueeze(1) - means).square().sum(2)
        log_jacobian = (count / 2 - 1) * growth.log1p() + (2 * growth).log1p()
        log_densities = log_jacobian - count * log_widths - distances * (-2 * log_widths).exp() / 2
        constant = len(v) * count * (LOG_TAU / 2 + math.log(self.unit))
        return log_mixed(scores, log_densities).double() - constant


class DirectionMixture(Mixture):
    """For a unit vector: each mode is proportional to exp(pull . v)."""

    def __init__(self, copies: int, modes: int, biased: bool) -> None:
        super().__init__(copies, modes, modes, 2 * modes, biased, unit=1.0)

    def initial_scalars(self) -> Tensor:
        return torch.tensor([*np.linspace(0.5, 1.5, self.modes), *[0] * self.modes]).float()

    def draw_towards(self, pull: Tensor, noise: Noise) -> Tensor:
        """One mode's unit vectors. Both are (site, component, sample)."""
        return _transposed(von_mises_fisher(_transposed(pull), noise, MOST_PROPOSALS))

    def log_density(self, pull: Tensor, v: Tensor) -> Tensor:
        return log_von_mises_fisher(pull, v)

    def _modes(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        vectors, scalars = self._split(logits)
        log_gains, scores = scalars.chunk(2, 1)
        return vectors * log_gains.exp().unsqueeze(2), scores

    def draw(self, logits: Tensor, noise: Noise, features: Tensor, explored: Tensor | None = None) -> None:
        pulls, scores = self._modes(logits)
        pull = pulls.gather(1, self._pick(scores, noise).unsqueeze(2).expand(-1, 1, self.copies, -1))[:, 0]
        self.by_component(features).copy_(self.draw_towards(pull, noise))

    def log_prob(self, logits: Tensor, features: Tensor) -> Tensor:
        pulls, scores = self._modes(logits)
        return log_mixed(scores, self.log_density(pulls, self.by_component(features).unsqueeze(1)))


class VonMisesMixture(DirectionMixture):
    """For an angle, held as its cosine and sine."""

    def __init__(self, modes: int, biased: bool) -> None:
        super().__init__(2, modes, biased)

    def encode(self, states: Tensor) -> Tensor:
        return torch.cat([states.cos(), states.sin()], 1).view(len(states), 1, -1)

    def decode(self, features: Tensor) -> Tensor:
        cosine, sine = self.by_component(features).split(1, 1)
        return torch.atan2(sine, cosine)

    def draw_towards(self, pull: Tensor, noise: Noise) -> Tensor:
        return _transposed(von_mises(_transposed(pull), noise, MOST_PROPOSALS))

    def log_density(self, pull: Tensor, v: Tensor) -> Tensor:
        return log_von_mises(pull, v)


def _transposed(values: Tensor) -> Tensor:
    """With its first two axes exchanged."""
    return torch.cat([each.unsqueeze(0) for each in values.unbind(1)], 0)


def log_von_mises(pull: Tensor, v: Tensor) -> Tensor:
    strength = (pull.square().sum(-2) + TINY).sqrt()
    return (pull * v).sum(-2) - strength - (math.tau * torch.special.i0e(strength)).log()


@cache
def _normaliser_series(components: int) -> tuple[float, list[float]]:
    """a, and the Chebyshev series of ln C - r + (N - 1) / 2 ln r in 2 a / r - 1, with r^2 = pull^2 + a^2.

    C is the integral of exp(pull . v) over the sphere. It is a Bessel function, which torch lacks for most N.
    """
    order, reach = components / 2 - 1, components / 4 + 3

    def remainder(place: Any) -> Any:
        radius = 2 * reach / (place + 1)
        strength = np.sqrt(radius**2 - reach**2)
        log_bessel = np.log(special.ive(order, strength)) - order * np.log(strength)
        return (
            components / 2 * LOG_TAU + log_bessel + strength - radius + (components - 1) / 2 * np.log(radius)
        )

    return reach, np.polynomial.chebyshev.chebinterpolate(remainder, SERIES_DEGREE).tolist()


def log_von_mises_fisher(pull: Tensor, v: Tensor) -> Tensor:
    reach, series = _normaliser_series(components := pull.shape[-2])
    radius = (pull.square().sum(-2) + reach**2).sqrt()
    place = 2 * reach / radius - 1
    # Clenshaw's recurrence.
    later, latest = series[-2] + 2 * place * series[-1], 0 * place + series[-1]
    for coefficient in series[-3:0:-1]:
        later, latest = coefficient + 2 * place * later - latest, later
    remainder = series[0] + place * later - latest
    return (pull * v).sum(-2) - radius + (components - 1) / 2 * radius.log() - remainder


def mixture_for(lattice: ScalarField, modes: int, symmetric: bool) -> Mixture:
    biased = not (symmetric and is_isotropic(lattice))
    if lattice.angular:
        return VonMisesMixture(modes, biased)
    if lattice.space.compact:
        return DirectionMixture(lattice.components, modes, biased)
    if lattice.components > 1:
        return WarpedGaussians(lattice.components, modes, biased, lattice.spread)
    return GaussianPairs(math.ceil(modes / 2), biased, lattice.spread)
