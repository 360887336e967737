"""Things that draw configurations."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from nelsa.interfaces.lattice import Lattice, Target


class Draw(NamedTuple):
    """Configurations, and the float64 log of the density that they were drawn from."""

    x: Tensor
    log_density: Tensor


class Sampler(nn.Module, ABC):
    """Draws configurations x, each with a log density. Their weight is exp(-S(x) - log density).

    For population methods, that is whatever makes the weights right. `abilities` has optional methods.
    """

    #: Whether the samples of one call depend on each other, as in a population. Calls are independent.
    correlated = False
    #: Whether the mean weight is Z, so that ln Z is known.
    normalised = True
    #: Whether several threads may use it at once. On a CPU that is faster than splitting each operation.
    concurrent = False
    #: Whether only its arguments and the contents of its tensors decide its work, and no Python attribute
    #: that changes. A GPU may then replay the work as a CUDA graph.
    replayable = False
    #: Whether its work is in kernels with threads of their own. torch then keeps to one during training.
    threaded_kernels = False
    #: Whether it gets a trial when nelsa chooses the method. A model's own defaults always do.
    contends = True
    #: The least training batch that two threads finish sooner than one; small ones wait on Python's lock.
    smallest_shared_batch = 128

    @abstractmethod
    def sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        """Draw `n` configurations, taking all randomness from `rng`."""

    def defaults(self) -> dict[str, Any]:
        """A fragment of a recipe: how this sampler is best trained and estimated."""
        return {"estimate": {"estimator": "importance"}}

    def check(self, target: Target) -> None:
        """Raise InputError for a target that this sampler cannot draw from."""

    @torch.no_grad()
    def inherit(self, other: Self) -> None:
        """Start from the weights of `other`, which may belong to another size of lattice."""
        theirs = dict(other.named_parameters())
        for name, weight in self.named_parameters():
            if name in theirs and theirs[name].shape == weight.shape:
                weight.copy_(theirs[name])


class Density(Sampler):
    """A sampler of independent draws whose density q is exact and normalised."""

    #: Whether it has `differentiable_sample`.
    reparameterizable = False

    @classmethod
    def learns(cls, lattice: Lattice) -> bool:
        """Whether it has weights to train on this lattice. One that has none is tried at once in a race."""
        return True

    @abstractmethod
    def log_prob(self, x: Tensor, target: Target) -> Tensor:
        """log q(x) in float64, differentiable in the parameters, and in x if it is `reparameterizable`."""

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | {"train": {"gradient": "reinforce", "steps": 1000}}

    def training_sample(self, n: int, target: Target, rng: torch.Generator, explore: float = 0.0) -> Draw:
        """Draws with a differentiable log q.

        With `explore` > 0, a sampler may push about that share of them off course, so that training
        also sees what q neglects. The log density returned is still that of q.
        """
        with torch.no_grad():
            x = self.sample(n, target, rng).x
        return Draw(x, self.log_prob(x, target))

    def differentiable_sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        """Draws, and their log q, as differentiable functions of the parameters at fixed noise."""
        raise NotImplementedError


class Bijection(nn.Module, ABC):
    """An invertible map of configurations. Each direction also returns ln|det| of its own Jacobian."""

    @abstractmethod
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]: ...

    @abstractmethod
    def inverse(self, y: Tensor) -> tuple[Tensor, Tensor]: ...
