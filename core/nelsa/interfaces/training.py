"""What shapes training: the gradient, and strategies around it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nelsa.interfaces.lattice import Named, Target
from nelsa.interfaces.resumable import Resumable
from nelsa.interfaces.sampler import Sampler


@dataclass
class Context:
    """Where training stands. `progress` runs from 0 to 1, in steps or in seconds."""

    sampler: Sampler
    rng: torch.Generator
    step: int = 0
    progress: float = 0.0
    #: When threads or processes share a batch in equal parts: which this is, and what joins their tensors.
    part: int = 0
    join: Callable[[Tensor], Tensor] = torch.clone


class Batch(NamedTuple):
    """What one training step saw, detached."""

    terms: Named
    log_w: Tensor
    #: Whether the configurations follow the target, rather than the sampler.
    from_target: bool = False

    def ess(self) -> float:
        return float(self.ess_tensor())

    def ess_tensor(self) -> Tensor:
        """The ESS, left on the device."""
        n, log_w = len(self.log_w), self.log_w
        if self.from_target:
            return n**2 * (-log_w.logsumexp(0) - (-log_w).logsumexp(0)).exp()
        shares = log_w.softmax(0)
        return (shares.dot(shares) * n).reciprocal()


class GradientEstimator(Resumable, ABC):
    #: Whether two threads may each take half of a batch, and add their gradients.
    concurrent = False
    #: Whether it learns from samples of the target, and so needs none of the sampler's default strategies.
    supervised = False
    #: As for a sampler. It must not read the context's `step` or `progress` either.
    replayable = False

    @abstractmethod
    def backward(self, target: Target, n: int, context: Context) -> Batch:
        """Add the mean gradient of `n` configurations to the sampler's `.grad`."""


class Optimizer(Resumable, ABC):
    """Its constructor takes `parameters`, a list of the tensors to train."""

    @abstractmethod
    def step(self, learning_rate: float) -> None:
        """Move the parameters along their `.grad`, which has unit length overall. Some may have none."""


class Strategy(nn.Module, Resumable):
    """Changes what is trained, or towards what. Its buffers are saved with the run.

    Every process of a group has one, and gives it the whole batch and the same random stream.
    """

    #: Whether it builds in the symmetry that its setting `symmetry` names, and so can restore a lost mode.
    restores_symmetry = False
    #: Whether it acts on a step only through the target and the contents of tensors, and `update` can bear
    #: a batch that is not finite. A GPU may then replay the step, and check it later.
    replayable = False

    def __init__(self) -> None:
        super().__init__()

    def adjust_defaults(self, train: dict[str, Any], sample: dict[str, Any]) -> None:
        """Change the default [train] and [sample] tables."""

    def wrap(self, sampler: Sampler) -> Sampler:
        """The sampler that is trained and drawn from in place of `sampler`."""
        return sampler

    def target(self, base: Target, context: Context) -> Target:
        """The target of one training step."""
        return self.final_target(base)

    def update(self, batch: Batch, target: Target, context: Context) -> None:
        """Called after each step."""

    def finish(self, base: Target, context: Context) -> None:
        """Called once, after the last step."""

    def final_target(self, base: Target) -> Target:
        """The target that is drawn from after training, when `base` is asked for."""
        return base
