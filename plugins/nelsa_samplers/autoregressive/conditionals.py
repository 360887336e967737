"""Families of one-site distributions, and the symmetry that each builds in.

Sites are held as features of shape (site, feature, lane). A sample fills `copies` lanes, one for each
relabelling of the states under which the same network is applied. The formulas serve torch tensors and, as
`Symbols`, compiled kernels.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from nelsa import Local, Target
from nelsa.lanes import Noise
from nelsa_samplers.invariance import cosine_factor

_ZERO, _ONE = torch.zeros(()), torch.ones(())


class Conditional(ABC):
    features: int = 1
    outputs: int = 1
    copies: int = 1
    #: Whether the network needs a constant input. Without one it is an odd function.
    biased: bool = True
    #: Whether the opposite of a variable has the negative features.
    is_odd: bool = True
    #: Whether its features are small whole numbers.
    fits_bytes: bool = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    @abstractmethod
    def encode(self, states: Tensor) -> Tensor:
        """Float features, from states of shape (site, ..., sample)."""

    @abstractmethod
    def decode(self, features: Tensor) -> Tensor: ...

    @abstractmethod
    def draw(self, logits: Tensor, noise: Noise, features: Tensor, explored: Tensor | None = None) -> None:
        """Draws the sites into `features`. Where `explored` holds, discrete states are equally likely."""

    @abstractmethod
    def log_prob(self, logits: Tensor, features: Tensor) -> Tensor:
        """The log probability of these sites, summed for each sample."""


def blurred(thresholds: Tensor, explored: Tensor | None) -> Tensor:
    """Where `explored` holds, the thresholds become so large that the logits no longer matter."""
    return thresholds if explored is None else torch.where(explored, 1e4 * thresholds, thresholds)


class StateConditional(Conditional):
    """A distribution of a discrete site. Its random numbers can be drawn ahead, for many sites at once."""

    fits_bytes = True

    @abstractmethod
    def thresholds(self, sites: int, n: int, noise: Noise) -> Tensor:
        """The random numbers that `choose` compares with the logits, as (site, any, sample)."""

    @abstractmethod
    def choose(self, logits: Tensor, thresholds: Tensor, features: Tensor) -> None: ...

    def draw(self, logits: Tensor, noise: Noise, features: Tensor, explored: Tensor | None = None) -> None:
        self.choose(logits, blurred(self.thresholds(len(logits), logits.shape[2], noise), explored), features)

    def logits(self, outputs: Tensor) -> Tensor:
        """Combines the network's outputs for all copies."""
        return outputs

    @abstractmethod
    def exact_map(self, total: np.ndarray, site: np.ndarray, pair: np.ndarray) -> tuple[np.ndarray, ...]:
        """What `exact_logits` takes for each site, and for all. A site's bonds add up to `total`."""

    def exact_logits(self, pull: Tensor, own: Tensor, common: Tensor) -> Tensor:
        """The exact logits, from the neighbours' features, each times the strength of its bond."""
        return pull * common + own


class Binary(StateConditional):
    """Two states, held as -1 and +1, with one logit."""

    def __init__(self, biased: bool) -> None:
        self.biased = biased

    def encode(self, states: Tensor) -> Tensor:
        return (2 * states - 1).float().unsqueeze(1)

    def decode(self, features: Tensor) -> Tensor:
        return features[:, 0].to(torch.int8).clamp(min=0)

    def thresholds(self, sites: int, n: int, noise: Noise) -> Tensor:
        return noise.logistic(sites, 1, n)

    def choose(self, logits: Tensor, thresholds: Tensor, features: Tensor) -> None:
        torch.copysign(_ONE, torch.sub(logits, thresholds, out=features), out=features)

    def draw(self, logits: Tensor, noise: Noise, features: Tensor, explored: Tensor | None = None) -> None:
        # A kernel shares these odds of the rarer state with `log_prob`, and needs no logarithm for the noise.
        odds = (-logits.abs()).exp()
        odds = odds if explored is None else torch.where(explored, 1.0, odds)
        rarer = noise.uniform(*logits.shape) * (1 + odds) < odds
        torch.copysign(_ONE, torch.where(rarer, -logits, logits), out=features)

    def log_prob(self, logits: Tensor, features: Tensor) -> Tensor:
        return (logsigmoid(logits.abs()) + torch.minimum(logits * features, _ZERO)).flatten(0, 1).sum(0)

    def exact_map(self, total: np.ndarray, site: np.ndarray, pair: np.ndarray) -> tuple[np.ndarray, ...]:
        gain = pair[0] - pair[1]
        return (site[:, 0] - site[:, 1] + total * gain.mean())[:, None], np.diff(gain)[:, None] / 2


class Categorical(StateConditional):
    """Any number of states, held one-hot, with a logit for each."""

    is_odd = False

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
        numbered = self.one_hot(features) * self._numbers(features)[:, None]
        return numbered.sum(1, dtype=features.dtype).to(torch.int8)

    def thresholds(self, sites: int, n: int, noise: Noise) -> Tensor:
        return noise.exponential(sites, self.q, n).log_()

    def choose(self, logits: Tensor, thresholds: Tensor, features: Tensor) -> None:
        # The Gumbel-max trick. Arithmetic on floats is many times faster here than argmax and comparisons.
        scores = logits - thresholds
        best = scores.sub_(scores.amax(1, keepdim=True)).sign_().add_(1)
        self._fill(features, best.mul_(self._numbers(best)[:, None]).amax(1))

    def log_prob(self, logits: Tensor, features: Tensor) -> Tensor:
        return (logits.log_softmax(1) * self.one_hot(features)).flatten(0, 1).sum(0)

    def exact_map(self, total: np.ndarray, site: np.ndarray, pair: np.ndarray) -> tuple[np.ndarray, ...]:
        return -site, -pair

    def exact_logits(self, pull: Tensor, own: Tensor, common: Tensor) -> Tensor:
        return common @ self.one_hot(pull) + own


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

    def exact_map(self, total: np.ndarray, site: np.ndarray, pair: np.ndarray) -> tuple[np.ndarray, ...]:
        # Only the difference between equal and unequal neighbours matters.
        return -site, pair[:1, 1:2] - pair[:1, :1]

    def exact_logits(self, pull: Tensor, own: Tensor, common: Tensor) -> Tensor:
        return self.one_hot(pull) * common + own


class Cyclic(Interchangeable):
    """Directions on a circle, as in clock models: one network scores each, from the angles relative to it."""

    features, is_odd, fits_bytes = 2, True, False

    def _fill(self, features: Tensor, states: Tensor) -> None:
        angles = (states.unsqueeze(1) - self._numbers(states)[:, None]) * (math.tau / self.q)
        features.copy_(torch.cat([angles.cos(), angles.sin()], 1).view(len(states), 2, -1))

    def _cosines(self, features: Tensor) -> Tensor:
        return features[:, 0].view(len(features), self.q, -1)

    def one_hot(self, features: Tensor) -> Tensor:
        return (self._cosines(features) > math.cos(math.pi / self.q)).float()

    def logits(self, outputs: Tensor) -> Tensor:
        return outputs.view(len(outputs), self.q, -1)

    def exact_map(self, total: np.ndarray, site: np.ndarray, pair: np.ndarray) -> tuple[np.ndarray, ...]:
        return -site, np.full((1, 1), cosine_factor(pair))

    def exact_logits(self, pull: Tensor, own: Tensor, common: Tensor) -> Tensor:
        return self._cosines(pull) * common + own


def conditional_for(lattice: Local, symmetric: bool) -> StateConditional:
    """The family with as much of the action's symmetry as it can hold."""
    interactions, states = lattice.interactions(Target.of(lattice)), np.arange(lattice.space.q)
    mirrored = symmetric and interactions.invariant_under(states[::-1])
    if len(states) == 2:
        return Binary(biased=not mirrored)
    swap = np.array([1, 0, *states[2:]])
    if symmetric and interactions.invariant_under(np.roll(states, 1)):
        if interactions.invariant_under(swap):
            return Interchangeable(len(states))
        if cosine_factor(interactions.pair) is not None:
            return Cyclic(len(states))
    return Mirrored(len(states)) if mirrored else Categorical(len(states))
