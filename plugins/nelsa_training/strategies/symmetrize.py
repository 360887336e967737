"""Builds a symmetry into any sampler."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from nelsa import Density, Draw, InputError, Lattice, Sampler, Strategy, Symmetry, Target
from nelsa.toolkit import spelling, suggest
from nelsa_training.gradients.pathwise import through_samples
from nelsa_training.strategies.wrapper import Wrapper

Name = Annotated[str, Field(description="One of the lattice's symmetries, such as flip")]


class Symmetrized(Wrapper):
    """The equal-weight mixture of `inner` and its images under the powers of a symmetry."""

    def __init__(self, inner: Density, symmetry: Symmetry, order: int) -> None:
        super().__init__(inner)
        self.inner, self.symmetry, self.order = inner, symmetry, order
        self.replayable = inner.replayable

    def _orbit(self, x: Tensor) -> list[Tensor]:
        images = [x]
        while len(images) < self.order:
            images.append(self.symmetry.apply(images[-1]))
        return images

    def _random_images(self, x: Tensor, rng: torch.Generator) -> Tensor:
        powers = torch.randint(self.order, (len(x),), generator=rng, device=rng.device)
        return torch.stack(self._orbit(x))[powers, torch.arange(len(x), device=x.device)]

    def log_prob(self, x: Tensor, target: Target) -> Tensor:
        each = [self.inner.log_prob(image, target) for image in self._orbit(x)]
        return torch.stack(each).logsumexp(0) - math.log(self.order)

    @torch.no_grad()
    def sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        x = self._random_images(self.inner.sample(n, target, rng).x, rng)
        return Draw(x, self.log_prob(x, target))

    def differentiable_sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        x = self._random_images(self.inner.differentiable_sample(n, target, rng).x, rng)
        return Draw(x, through_samples(self, x, target))


class Symmetrize(Strategy):
    """Applies a random power of a symmetry to each draw, so that no mode that it leads to can be lost.

    The density stays exact, at the cost of one evaluation for each power. A symmetry that a small field
    breaks will do too.
    """

    restores_symmetry = replayable = True

    def __init__(self, lattice: Lattice, sampler: Density, *, symmetry: Name = "flip") -> None:
        super().__init__()
        known = {each.name: each for each in lattice.symmetries()}
        if (name := spelling(symmetry, known)) not in known:
            raise InputError(f"This lattice has no symmetry '{symmetry}'. {suggest(symmetry, known)}")
        self.chosen = known[name]
        self.order = known[name].order(lattice.space.random(2, torch.Generator().manual_seed(0)))

    def wrap(self, sampler: Sampler) -> Sampler:
        assert isinstance(sampler, Density)
        return Symmetrized(sampler, self.chosen, self.order)
