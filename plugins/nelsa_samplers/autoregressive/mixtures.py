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
from nelsa_samplers.autoregressive.conditionals import Conditional
from nelsa_samplers.invariance import is_isotropic

LOG_TAU = math.log(math.tau)
# Keeps the length of a zero vector differentiable.
TINY = 1e-12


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

    def noise(self, sites: int, n: int, rng: torch.Generator) -> Tensor:
        """Normal numbers: one that picks the mode, and one for each component."""
        return torch.randn(sites, 1 + self.copies, n, generator=rng, device=rng.device)

    def _split(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        vectors, scalars = logits.split([self.vectors * self.copies, self.scalars], 1)
        return vectors.unflatten(1, (self.vectors, self.copies)), scalars


def pick(scores: Tensor, normal: Tensor) -> Tensor:
    """Draws a mode as (site, 1, sample), with the probabilities softmax(scores), from normal noise."""
    below = scores.softmax(1)[:, :-1].cumsum(1).sub_(torch.special.ndtr(normal))
    return below.sign_().clamp_(max=0).sum(1, keepdim=True).neg_().nan_to_num_().long()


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
        parity = logits.new_tensor([-1, 1, 1]).view(3, 1, 1)
        return torch.cat([even + odd, parity * (even - odd)], 2).unbind(1)

    def choose(self, logits: Tensor, noise: Tensor, features: Tensor) -> None:
        means, log_widths, scores = self._modes(logits)
        mode = pick(scores, noise[:, :1])
        torch.addcmul(means.gather(1, mode), log_widths.gather(1, mode).exp_(), noise[:, 1:], out=features)

    def log_prob(self, logits: Tensor, features: Tensor) -> Tensor:
        means, log_widths, scores = self._modes(logits)
        z = (features - means) / log_widths.exp()
        constant = len(features) * (LOG_TAU / 2 + math.log(self.unit))
        return log_mixed(scores, torch.addcmul(-log_widths, z, z, value=-0.5)).double() - constant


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

    def choose(self, logits: Tensor, noise: Tensor, features: Tensor) -> None:
        means, log_widths, scores, warp = self._modes(logits)
        mode = pick(scores, noise[:, :1])
        mean = means.gather(1, mode.unsqueeze(2).expand(-1, 1, self.copies, -1))[:, 0]
        y = mean.addcmul_(log_widths.gather(1, mode).exp_(), noise[:, 1:])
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

    def choose(self, logits: Tensor, noise: Tensor, features: Tensor) -> None:
        pulls, scores = self._modes(logits)
        pull = pulls.gather(1, pick(scores, noise[:, :1]).unsqueeze(2).expand(-1, 1, 2, -1))[:, 0]
        # A rejection sampler uses an unknown amount of randomness, so the rest of the noise seeds it.
        seed = noise[0, 1:, :4].cpu().numpy().view(np.uint32).ravel()
        features.copy_(self.encode(draw_von_mises(pull, np.random.default_rng(seed))))

    def log_prob(self, logits: Tensor, features: Tensor) -> Tensor:
        pulls, scores = self._modes(logits)
        return log_mixed(scores, log_von_mises(pulls, self.by_component(features).unsqueeze(1)))


def draw_von_mises(pull: Tensor, rng: np.random.Generator) -> Tensor:
    """Draws an angle for each vector along the second-to-last axis, which is kept with length 1."""
    x, y = pull.split(1, -2)
    centre, strength = (each.cpu().numpy() for each in (torch.atan2(y, x), torch.hypot(x, y)))
    return torch.from_numpy(rng.vonmises(centre, strength)).to(pull)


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
