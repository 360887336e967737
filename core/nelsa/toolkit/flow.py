"""Normalizing flows."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from nelsa.interfaces.lattice import Target
from nelsa.interfaces.sampler import Bijection, Density, Draw
from nelsa.spaces.space import Space


class Noise(Density):
    """Independent variables: uniform ones on a compact space, or normal ones of width `spread`."""

    concurrent = reparameterizable = replayable = True
    spread: Tensor

    def __init__(self, space: Space, spread: float = 1.0) -> None:
        super().__init__()
        self.space = space
        self.register_buffer("spread", torch.tensor(spread))

    def sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        x = self.space.scaled(self.space.random(n, rng).to(self.spread.dtype), self.spread)
        return Draw(x, self.log_prob(x, target))

    def differentiable_sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        return self.sample(n, target, rng)

    def log_prob(self, x: Tensor, target: Target) -> Tensor:
        return self.space.log_random(x, self.spread.double())


class Flow(Density):
    """Draws from `prior`, and sends them through `layers`."""

    #: A batch is drawn in parts of this many samples, which should fit a CPU's cache or a GPU's memory.
    at_once, at_once_on_gpu = 256, 2**16

    def __init__(self, prior: Density, layers: Iterable[Bijection]) -> None:
        super().__init__()
        self.prior, self.listed = prior, list(layers)
        self.layers = nn.ModuleList(self.listed)
        self.concurrent, self.reparameterizable = prior.concurrent, prior.reparameterizable
        self.replayable = prior.replayable

    def defaults(self) -> dict[str, Any]:
        defaults = super().defaults()
        defaults["train"] |= {"gradient": "path" if self.reparameterizable else "reinforce"}
        defaults["train"] |= {"batch": 128, "learning_rate": 0.01}
        return defaults

    def _push(self, x: Tensor, log_q: Tensor) -> Draw:
        for layer in self.listed:
            x, log_det = layer(x)
            log_q = log_q - log_det
        return Draw(x, log_q)

    @torch.no_grad()
    def sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        size = self.at_once if rng.device.type == "cpu" else self.at_once_on_gpu
        parts = map(
            self._push, *(each.split(size) for each in self.prior.sample(n, target, rng)), strict=True
        )
        return Draw(*map(torch.cat, zip(*parts, strict=True)))

    def differentiable_sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        return self._push(*self.prior.differentiable_sample(n, target, rng))

    def log_prob(self, x: Tensor, target: Target) -> Tensor:
        total = x.new_zeros(len(x), dtype=torch.float64)
        for layer in reversed(self.listed):
            x, log_det = layer.inverse(x)
            total = total + log_det
        return total + self.prior.log_prob(x, target)
