"""What shapes training: the gradient, and strategies around it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nelsa.interfaces.lattice import Named, Target
from nelsa.interfaces.sampler import Sampler


@dataclass
class Context:
    """Where training stands. `progress` runs from 0 to 1, in steps or in seconds."""

    sampler: Sampler
    rng: torch.Generator
    step: int = 0
    progress: float = 0.0


class Batch(NamedTuple):
    """What one training step saw, detached."""

    terms: Named
    log_w: Tensor


class GradientEstimator(ABC):
    #: Whether two threads may each take half of a batch, and add their gradients.
    concurrent = False

    @abstractmethod
    def backward(self, target: Target, n: int, context: Context) -> Batch:
        """Add the gradient from `n` configurations to the sampler's `.grad`."""


class Strategy(nn.Module):
    """Changes what is trained, or towards what. Its buffers are saved with the run."""

    def __init__(self) -> None:
        super().__init__()

    def wrap(self, sampler: Sampler) -> Sampler:
        """The sampler that is trained and drawn from in place of `sampler`."""
        return sampler

    def target(self, base: Target, context: Context) -> Target:
        """The target of one training step."""
        return self.final_target(base)

    def update(self, batch: Batch, target: Target, context: Context) -> None:
        """Called after each step."""

    def final_target(self, base: Target) -> Target:
        """The target that is drawn from after training, when `base` is asked for."""
        return base
