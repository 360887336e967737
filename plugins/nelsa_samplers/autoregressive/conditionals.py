"""Families of one-site distributions, and the symmetry that each builds in.

Sites are held as features of shape (site, feature, lane). A sample fills `copies` lanes, one for each
relabelling of the states under which the same network is applied.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from nelsa import Local, Target
from nelsa.toolkit import draw_seed

# The spacing of float32 numbers below 1; it keeps the noise finite.
SMALLEST_UNIFORM = 2.0**-24


def uniform(shape: tuple[int, ...], rng: torch.Generator) -> Tensor:
    """Uniform numbers from 0 to 1, both included. On a CPU, torch's own generator takes twice as long."""
    if rng.device.type != "cpu":
        return torch.rand(shape, generator=rng, device=rng.device)
    count = math.prod(shape)
    words = np.random.SFC64(draw_seed(rng)).random_raw((count + 1) // 2).view(np.int32)[:count]
    return torch.from_numpy(words).float().mul_(2.0**-32).add_(0.5).view(shape)


class Conditional(ABC):
    features: int = 1
    outputs: int = 1
    copies: int = 1
    #: Whether the network needs a constant input. Without one it is an odd function.
    biased: bool = True

    @abstractmethod
    def encode(self, states: Tensor) -> Tensor:
        """Float features, from states of shape (site, ..., sample)."""

    @abstractmethod
    def decode(self, features: Tensor) -> Tensor: ...

    @abstractmethod
    def noise(self, sites: int, n: int, rng: torch.Generator) -> Tensor:
        """The random numbers that `choose` needs, as (site, any, sample)."""

    @abstractmethod
    def choose(self, logits: Tensor, noise: Tensor, features: Tensor) -> None:
        """Draws the sites, and writes them into `features`."""

    @abstractmethod
    def log_prob(self, logits: Tensor, features: Tensor) -> Tensor:
        """The log probability of these sites, summed for each sample."""


class StateConditional(Conditional):
    """A distribution of a discrete site. Scaling its noise up makes all states equally likely."""

    def logits(self, outputs: Tensor) -> Tensor:
        """Combines the network's outputs for all copies."""
        return outputs

    @abstractmethod
    def heat_bath(self, pull: Tensor, total: Tensor, site: Tensor, pair: Tensor) -> Tensor:
        """The exact logits, from the neighbours' features summed with weights that add up to `total`."""


class Binary(StateConditional):
    """Two states, held as -1 and +1, with one logit."""

    def __init__(self, biased: bool) -> None:
        self.biased = biased
        self._one = torch.ones(())

    def encode(self, states: Tensor) -> Tensor:
        return (2 * states - 1).float().unsqueeze(1)

    def decode(self, features: Tensor) -> Tensor:
        return features[:, 0].to(torch.int8).clamp_(min=0)

    def noise(self, sites: int, n: int, rng: torch.Generator) -> Tensor:
        return uniform((sites, 1, n), rng).logit_(SMALLEST_UNIFORM)

    def choose(self, logits: Tensor, noise: Tensor, features: Tensor) -> None:
        torch.copysign(self._one, torch.sub(logits, noise, out=features), out=features)

    def log_prob(self, logits: Tensor, features: Tensor) -> Tensor:
        return softplus(logits * features, beta=-1).flatten(0, 1).sum(0)

    def heat_bath(self, pull: Tensor, total: Tensor, site: Tensor, pair: Tensor) -> Tensor:
        gain = pair[0] - pair[1]
        constant = site[:, 0] - site[:, 1] + total * gain.mean()
        return pull.mul_((gain[1] - gain[0]) / 2).add_(constant[:, None, None])


class Categorical(StateConditional):
    """Any number of states, held one-hot, with a logit for each."""

    def __init__(self, q: int) -> None:
        self.q = self.features = self.outputs = q

    def one_hot(self, features: Tensor) -> Tensor:
        """The view (site, state, sample) of the first copy."""
        return features

    def encode(self, states: Tensor) -> Tensor:
        lanes = self.copies * states.shape[1]
        features = torch.empty(len(states), self.features, lanes, device=states.device)
        self._fill(features, states.float())
        return features

    def _numbers(self, like: Tensor) -> Tensor:
        return torch.arange(self.q, dtype=like.dtype, device=like.device)

    def _fill(self, features: Tensor, states: Tensor) -> None:
        distance = (states.unsqueeze(1) - self._numbers(states)[:, None]).abs_()
        torch.clamp(distance.neg_().add_(1), min=0, out=self.one_hot(features))

    def decode(self, features: Tensor) -> Tensor:
        return (self.one_hot(features) * self._numbers(features)[:, None]).sum(1).to(torch.int8)

    def noise(self, sites: int, n: int, rng: torch.Generator) -> Tensor:
        numbers = uniform((sites, self.q, n), rng).clamp_(SMALLEST_UNIFORM, 1 - SMALLEST_UNIFORM)
        return numbers.log_().neg_().log_()

    def choose(self, logits: Tensor, noise: Tensor, features: Tensor) -> None:
        # The Gumbel-max trick. Arithmetic on floats is many times faster here than argmax and comparisons.
        scores = logits - noise
        best = scores.sub_(scores.amax(1, keepdim=True)).sign_().add_(1)
        self._fill(features, best.mul_(self._numbers(best)[:, None]).amax(1))

    def log_prob(self, logits: Tensor, features: Tensor) -> Tensor:
        return (logits.log_softmax(1) * self.one_hot(features)).flatten(0, 1).sum(0)

    def heat_bath(self, pull: Tensor, total: Tensor, site: Tensor, pair: Tensor) -> Tensor:
        return -(pair @ self.one_hot(pull) + site[:, :, None])


class Mirrored(Categorical):
    """States whose order can be reversed, as in spin 1: the network sees both orders, and is averaged."""

    copies = 2

    def one_hot(self, features: Tensor) -> Tensor:
        return features.chunk(2, 2)[0]

    def _fill(self, features: Tensor, states: Tensor) -> None:
        super()._fill(features, states)
        direct, mirrored = features.chunk(2, 2)
        mirrored.copy_(direct.flip(1))

    def logits(self, outputs: Tensor) -> Tensor:
        direct, mirrored = outputs.chunk(2, 2)
        return direct + mirrored.flip(1)


class Interchangeable(Categorical):
    """States that any permutation may relabel, as in Potts models: one network scores each in turn."""

    def __init__(self, q: int) -> None:
        self.q = self.copies = q

    def one_hot(self, features: Tensor) -> Tensor:
        return features.view(len(features), self.q, -1)

    def logits(self, outputs: Tensor) -> Tensor:
        return self.one_hot(outputs)


def conditional_for(lattice: Local, symmetric: bool) -> StateConditional:
    """The family with as much of the action's symmetry as it can hold."""
    interactions, states = lattice.interactions(Target.of(lattice)), np.arange(lattice.space.q)
    mirrored = symmetric and interactions.invariant_under(states[::-1])
    if len(states) == 2:
        return Binary(biased=not mirrored)
    swap = np.array([1, 0, *states[2:]])
    if symmetric and interactions.invariant_under(swap) and interactions.invariant_under(np.roll(states, 1)):
        return Interchangeable(len(states))
    return Mirrored(len(states)) if mirrored else Categorical(len(states))
