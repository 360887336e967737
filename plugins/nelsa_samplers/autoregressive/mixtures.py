"""Families of one-site distributions for real and angular variables.

Each component of a site's vector is one copy. The networks give `vectors` outputs that rotate with the field,
then `scalars` invariant ones, joined as (site, vectors * copies + scalars, sample).
"""

import math
from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from nelsa import ScalarField
from nelsa.lanes import Noise
from nelsa_samplers.autoregressive.conditionals import Conditional
from nelsa_samplers.invariance import is_isotropic

LOG_TAU = math.log(math.tau)
# Keeps the length of a zero vector differentiable.
TINY = 1e-12
# Two thirds of the proposals for an angle are accepted, so this many all fail once in 1e18 draws.
MOST_PROPOSALS = 40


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


class VonMisesMixture(Mixture):
    """For an angle, held as its cosine and sine: each mode is proportional to exp(pull . v)."""

    def __init__(self, modes: int, biased: bool) -> None:
        super().__init__(2, modes, modes, 2 * modes, biased, unit=1.0)

    def initial_scalars(self) -> Tensor:
        return torch.tensor([*np.linspace(0.5, 1.5, self.modes), *[0] * self.modes]).float()

    def encode(self, states: Tensor) -> Tensor:
        return torch.cat([states.cos(), states.sin()], 1).view(len(states), 1, -1)

    def decode(self, features: Tensor) -> Tensor:
        cosine, sine = self.by_component(features).split(1, 1)
        return torch.atan2(sine, cosine)

    def _modes(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        vectors, scalars = self._split(logits)
        log_gains, scores = scalars.chunk(2, 1)
        return vectors * log_gains.exp().unsqueeze(2), scores

    def draw(self, logits: Tensor, noise: Noise, features: Tensor, explored: Tensor | None = None) -> None:
        pulls, scores = self._modes(logits)
        pull = pulls.gather(1, self._pick(scores, noise).unsqueeze(2).expand(-1, 1, 2, -1))[:, 0]
        self.by_component(features).copy_(draw_von_mises(pull, noise))

    def log_prob(self, logits: Tensor, features: Tensor) -> Tensor:
        pulls, scores = self._modes(logits)
        return log_mixed(scores, log_von_mises(pulls, self.by_component(features).unsqueeze(1)))


def draw_von_mises(pull: Tensor, noise: Noise) -> Tensor:
    """Draws a unit vector for each pull. Both are (site, 2, sample).

    The envelope is a wrapped Cauchy distribution (Best and Fisher, 1979), in a form that no strength of the
    pull makes unstable: with y = sin^2(angle / 2), it is proportional to 1 / (1 + a y).
    """
    # The shift gives a direction even to a pull of zero.
    x, y = (pull + TINY).split(1, 1)
    strength = (x * x + y * y).sqrt()
    least = 0.5 + 0.5 / (2 * strength + (1 + 4 * strength * strength).sqrt())
    narrowing = (1 + 2 * strength / least).rsqrt()

    def propose() -> tuple[Tensor, Tensor]:
        half = noise.signed(*x.shape) * (math.pi / 2)
        sine, cosine = half.sin() * narrowing, half.cos()
        scale = 2 / (sine * sine + cosine * cosine)
        fall = sine * sine * scale
        ratio = least + strength * fall
        rejected = ratio * (1 - ratio).exp() < noise.uniform(*x.shape)
        return torch.cat([1 - fall, sine * cosine * scale], 1), ~rejected

    along, across = noise.accepted(propose, MOST_PROPOSALS).split(1, 1)
    return torch.cat([x * along - y * across, y * along + x * across], 1) / strength


def log_von_mises(pull: Tensor, v: Tensor) -> Tensor:
    strength = (pull.square().sum(-2) + TINY).sqrt()
    return (pull * v).sum(-2) - strength - (math.tau * torch.special.i0e(strength)).log()


def mixture_for(lattice: ScalarField, modes: int, symmetric: bool) -> Mixture:
    biased = not (symmetric and is_isotropic(lattice))
    if lattice.angular:
        return VonMisesMixture(modes, biased)
    if lattice.components > 1:
        return WarpedGaussians(lattice.components, modes, biased, lattice.spread)
    return GaussianPairs(math.ceil(modes / 2), biased, lattice.spread)
