import math

import torch
from torch import Tensor

from nelsa import Continuous, Couplings, Geometry, Manifold, Named, Symmetry


class Sphere(Manifold):
    """A unit vector in three dimensions on each site."""

    description = "unit vectors"

    def __init__(self, sites: tuple[int, ...]) -> None:
        super().__init__(sites, element=(3,))
        self.log_volume = math.prod(sites) * math.log(4 * math.pi)

    def random(self, n: int, rng: torch.Generator) -> Tensor:
        return self.canonical(torch.randn(n, *self.shape, generator=rng, device=rng.device))

    def canonical(self, x: Tensor) -> Tensor:
        return x / x.norm(dim=-1, keepdim=True)

    def tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return v - x * (x * v).sum(-1, keepdim=True)

    def geodesic(self, x: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        angle = v.norm(dim=-1, keepdim=True)
        cos, sin_over_angle = angle.cos(), (angle / math.pi).sinc()
        return cos * x + sin_over_angle * v, cos * v - angle**2 * sin_over_angle * x


class Magnet(Continuous):
    """S = -beta sum s_i . s_j, on a periodic grid."""

    reweightable = ("beta",)

    def __init__(self, *, shape: list[int], beta: float) -> None:
        geometry = Geometry.grid(shape)
        super().__init__(Sphere(geometry.shape), {"beta": beta})
        self.geometry = geometry

    def terms(self, x: Tensor) -> Named:
        first, second = self.geometry.bond_ends(x.double())
        return {"bond_sum": (first * second).sum((0, 1))}

    def action(self, terms: Named, at: Couplings) -> Tensor:
        return -at["beta"] * terms["bond_sum"]

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        m = x.double().reshape(len(x), -1, 3).mean(1)
        return {
            "energy": -terms["bond_sum"] / self.geometry.volume,
            "magnetization_squared": m.square().sum(1),
        }

    def symmetries(self) -> list[Symmetry]:
        return [Symmetry("flip", torch.neg), Symmetry("rotate", lambda x: x.roll(1, -1))]

    def defaults(self) -> dict[str, str]:
        return {"sampler": "hmc"}
