"""The base class of `van` and `made`, which cache their activations while they draw."""

import math
from abc import abstractmethod
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from nelsa import Draw, Local, Target
from nelsa.lanes import TensorNoise
from nelsa_samplers.autoregressive.base import Autoregressive
from nelsa_samplers.autoregressive.conditionals import StateConditional, blurred, conditional_for

Depth = Annotated[int, Field(ge=1, le=32, description="Layers, the output layer included")]
Width = Annotated[int, Field(ge=1, le=1024, description="Hidden channels for each site")]

# The activation is GAIN * (sigmoid - 1/2): odd, of slope 1, and many times cheaper than tanh on some CPUs.
GAIN = 4.0
# A small last layer makes a new network draw nearly uniformly.
LAST_LAYER_SCALE = 0.1
FEWEST_AT_ONCE = 256


class Raster(Autoregressive):
    """Has two forms of one network: all sites in parallel to score, and one site at a time to draw."""

    # `multiscale` takes the same models, and is far quicker.
    contends = False

    smallest_shared_batch = 1024
    family: StateConditional
    layers: Any

    def __init__(self, lattice: Local, depth: int, width: int, symmetric: bool) -> None:
        super().__init__(lattice, conditional_for(lattice, symmetric))
        #: The channels of each site, from the input to the output, and the hidden ones in total.
        self.sizes = [self.family.features, *[width] * (depth - 1), self.family.outputs]
        self.channels = width * (depth - 1)

    @abstractmethod
    def outputs(self, field: Tensor) -> Tensor:
        """The network's outputs for all sites, as (site, output, lane)."""

    @abstractmethod
    def fill(self, field: Tensor, noise: Tensor) -> Tensor:
        """Draws every site into `field`, computing each activation once. Returns the logits."""

    def draw(self, n: int, target: Target, rng: torch.Generator, explore: float) -> Draw:
        size, family = self.space.size, self.family
        floats = 2**25 if rng.device.type == "cpu" else 2**30
        most = max(FEWEST_AT_ONCE, floats // (size * family.copies * (self.channels + family.features)))
        states, log_q, even = [], [], math.ceil(n / math.ceil(n / most))
        for count in (min(even, n - done) for done in range(0, n, even)):
            field = self.empty_field(count, rng.device)
            noise = family.thresholds(size, count, TensorNoise(rng))
            if explore:
                rows = torch.arange(size, device=rng.device).view(-1, 1, 1)
                noise = blurred(noise, rows == self.explored_rows(size, count, rng, explore))
            with torch.no_grad():
                logits = self.fill(field, noise)
            states.append(family.decode(field[:-2]))
            log_q.append(self._score(field, None if torch.is_grad_enabled() else logits))
        return Draw(self.configurations(torch.cat(states, 1)), torch.cat(log_q))

    def log_prob(self, x: Tensor, target: Target) -> Tensor:
        parts = self.states(x).split(FEWEST_AT_ONCE if x.is_cpu else len(x), 1)
        return torch.cat([self._score(self.field_of(part.contiguous())) for part in parts])

    def _score(self, field: Tensor, logits: Tensor | None = None) -> Tensor:
        logits = self.family.logits(self.outputs(field)) if logits is None else logits
        return self.family.log_prob(logits, field[:-2]).double()
