"""Continuous variables: real numbers, angles, and the base class of curved spaces."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nelsa.spaces.space import Picture, Space


class Manifold(Space):
    """A smooth surface within the real numbers of its `element`, such as a sphere or a group of matrices.

    Its measure is the area of that surface. The methods here are those of a flat space; a curved one
    overrides `tangent`, `geodesic` and `canonical`, as in Byrne and Girolami (arXiv:1301.6064).
    """

    def tangent(self, x: Tensor, v: Tensor) -> Tensor:
        """The part of the vectors `v` that lies along the surface at `x`."""
        return v

    def geodesic(self, x: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """The position and the velocity after a unit time of free motion from `x`, with the tangent `v`."""
        return x + v, v

    def difference(self, y: Tensor, x: Tensor) -> Tensor:
        """The step from `x` to the nearby `y`."""
        return y - x

    def propose(self, x: Tensor, steps: Tensor, rng: torch.Generator) -> Tensor:
        v = self.tangent(x, torch.randn(x.shape, generator=rng, device=x.device, dtype=x.dtype))
        return self.geodesic(x, steps * v)[0]


class Real(Manifold):
    """Real numbers. `random` draws standard normal ones."""

    log_volume, description = math.inf, "finite numbers"

    def random(self, n: int, rng: torch.Generator) -> Tensor:
        return torch.randn(n, *self.shape, generator=rng, device=rng.device)

    def log_random(self, x: Tensor, spread: float | Tensor = 1.0) -> Tensor:
        log_width = torch.as_tensor(math.sqrt(math.tau) * spread, dtype=torch.float64).log()
        return -(x.double() / spread).square().flatten(1).sum(1) / 2 - self.size * log_width

    def ordered(self) -> Tensor:
        return torch.stack([torch.full(self.shape, value) for value in (-1.0, 0.0, 1.0)])


class Circle(Manifold):
    """Angles from -pi to pi, with the measure d(angle)."""

    description = "radians, from -pi to pi or from 0 to 2 pi"

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__(shape)
        self.log_volume = self.size * math.log(math.tau)

    def random(self, n: int, rng: torch.Generator) -> Tensor:
        return torch.empty(n, *self.shape, device=rng.device).uniform_(-math.pi, math.pi, generator=rng)

    def ordered(self) -> Tensor:
        return torch.zeros(1, *self.shape)

    def canonical(self, x: Tensor) -> Tensor:
        return wrap(x)

    def difference(self, y: Tensor, x: Tensor) -> Tensor:
        return wrap(y - x)

    def contains(self, values: np.ndarray) -> np.ndarray:
        return (values >= -math.pi - 1e-5) & (values <= math.tau + 1e-5)

    def picture(self, x: Tensor) -> Picture:
        return Picture(x, "twilight_shifted", (-math.pi, math.pi))


class Sphere(Manifold):
    """A unit vector of `components` numbers on each site. The measure is the sphere's area."""

    description = "unit vectors, with the components last"

    def __init__(self, sites: Sequence[int], components: int = 3) -> None:
        super().__init__(sites, (components,))
        log_area = math.log(2) + components / 2 * math.log(math.pi) - math.lgamma(components / 2)
        self.log_volume = math.prod(sites) * log_area

    def random(self, n: int, rng: torch.Generator) -> Tensor:
        return self.canonical(torch.randn(n, *self.shape, generator=rng, device=rng.device))

    def canonical(self, x: Tensor) -> Tensor:
        return x / x.square().sum(-1, keepdim=True).sqrt()

    def tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return v - x * (x * v).sum(-1, keepdim=True)

    def geodesic(self, x: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        angle = v.norm(dim=-1, keepdim=True)
        cos, sinc = angle.cos(), (angle / math.pi).sinc()
        return cos * x + sinc * v, cos * v - angle.square() * sinc * x


def wrap(angles: Tensor) -> Tensor:
    """The same angles from -pi to pi. Rounding may give either end, or pass it by a last digit."""
    return angles.sub((angles.detach() / math.tau).round_(), alpha=math.tau)
