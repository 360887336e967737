"""The base class of the autoregressive samplers."""

from abc import abstractmethod
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from nelsa import Density, Discrete, Draw, Local, ScalarField, Target
from nelsa_samplers.autoregressive.conditionals import Conditional

Symmetric = Annotated[bool, Field(description="Build in the action's symmetry between states")]


class Autoregressive(Density):
    """Draws one site after another into a buffer, the *field*, of shape (row, feature, lane).

    After the sites' rows come a row of ones, for biases, and a row of zeros, for padding.
    """

    concurrent = replayable = True

    def __init__(self, lattice: Local | ScalarField, family: Conditional) -> None:
        super().__init__()
        self.space, self.volume, self.family = lattice.space, lattice.geometry.volume, family

    @abstractmethod
    def draw(self, n: int, target: Target, rng: torch.Generator, explore: float) -> Draw:
        """As `training_sample`, with a gradient only if gradients are enabled."""

    @torch.no_grad()
    def sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        return self.draw(n, target, rng, 0.0)

    def training_sample(self, n: int, target: Target, rng: torch.Generator, explore: float = 0.0) -> Draw:
        return self.draw(n, target, rng, explore)

    def defaults(self) -> dict[str, Any]:
        defaults = super().defaults()
        defaults["train"] |= {"strategies": ["anneal"]} | self.default_training()
        return defaults

    @abstractmethod
    def default_training(self) -> dict[str, Any]: ...

    def empty_field(self, n: int, device: torch.device) -> Tensor:
        field = torch.empty(self.volume + 2, self.family.features, self.family.copies * n, device=device)
        field[-2], field[-1] = 1, 0
        return field

    def field_of(self, states: Tensor) -> Tensor:
        """The field that holds these states, which have the shape (row, ..., sample)."""
        field = self.empty_field(states.shape[-1], states.device)
        field[:-2] = self.family.encode(states)
        return field

    def states(self, x: Tensor) -> Tensor:
        """The states of `x` as (site, sample), or as (site, component, sample) if they are continuous."""
        if isinstance(self.space, Discrete):
            return self.space.states(x).flatten(1).T
        if self.space.element:
            return x.reshape(len(x), self.volume, -1).permute(1, 2, 0)
        return x.reshape(len(x), -1, self.volume).permute(2, 1, 0)

    def configurations(self, states: Tensor) -> Tensor:
        if isinstance(self.space, Discrete):
            return self.space.from_states(states).T.unflatten(1, self.space.shape)
        return states.permute((2, 0, 1) if self.space.element else (2, 1, 0)).reshape(-1, *self.space.shape)

    def explored_rows(self, rows: int, n: int, rng: torch.Generator, explore: float) -> Tensor:
        """For the share `explore` of the samples a discrete site, often an early one, and for the rest -1."""
        explored = torch.full((n,), -1, dtype=torch.int32, device=rng.device)
        if explore and rows and self.space.countable:
            spread = torch.rand(round(explore * n), generator=rng, device=rng.device)
            explored[: len(spread)] = (4 * (1 + rows / 4) ** spread - 4).clamp_(max=rows - 1)
        return explored
