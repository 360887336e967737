"""Models of real or angular variables."""

import math
from functools import partial

import torch
from torch import Tensor

from nelsa.interfaces.lattice import Couplings, Lattice, Symmetry, Target
from nelsa.lanes import row_major
from nelsa.runtime.errors import InputError
from nelsa.spaces.geometry import Geometry
from nelsa.spaces.manifolds import Circle, Manifold, Real, Sphere, wrap


class Continuous(Lattice):
    """A lattice whose `terms` torch can differentiate, for float32 and float64 configurations alike."""

    space: Manifold

    @torch.enable_grad()
    def gradient(self, x: Tensor, target: Target) -> tuple[Tensor, Tensor | None]:
        """The target's action, and its gradient along the space. That is None if `terms` leaves torch."""
        x = x.detach().double().requires_grad_()
        action = target.action(self.terms(x))
        if not action.requires_grad:
            return action, None
        return action.detach(), self.space.tangent(x.detach(), torch.autograd.grad(action.sum(), x)[0])

    def site_entropy(self, x: Tensor, target: Target) -> float:
        # A normal variable's entropy is minus the log of its root mean square force.
        force = self.gradient(x, target)[1]
        return math.nan if force is None else -float(force.square().mean().clamp(min=1e-300).log()) / 2

    def total_vector(self, x: Tensor) -> Tensor | None:
        """The sum of the field over all sites, as (component, sample), if that is an order parameter."""
        return x.reshape(len(x), -1, *self.space.element).sum(1).flatten(1).T if self.space.element else None


class ScalarField(Continuous):
    """An angle, or a vector of `components` real numbers, on each site of a grid.

    A configuration has the grid's shape, after an axis of components if there are several. Vectors of `unit`
    length have that axis last.
    """

    space: Real | Circle | Sphere

    def __init__(
        self,
        geometry: Geometry,
        couplings: Couplings,
        components: int = 1,
        angular: bool = False,
        unit: bool = False,
    ) -> None:
        if angular and (components > 1 or unit):
            raise InputError("A field of angles has one component. Omit `components` and `unit`.")
        shape = geometry.shape if components == 1 else (components, *geometry.shape)
        space = Sphere(geometry.shape, components) if unit else Circle(shape) if angular else Real(shape)
        super().__init__(space, couplings)
        self.geometry, self.components, self.angular = geometry, components, angular

    @property
    def extents(self) -> tuple[int, ...]:
        return self.geometry.extents

    @property
    def homogeneous(self) -> bool:
        """Whether translations keep the bonds, boundaries aside."""
        return self.geometry.repeats(self.geometry.strengths)

    def by_component(self, x: Tensor) -> Tensor:
        """The configurations as (sample, component, site)."""
        x = x.movedim(-1, 1) if self.space.element else x
        return x.reshape(len(x), self.components, self.geometry.volume)

    def from_components(self, v: Tensor) -> Tensor:
        """The inverse of `by_component`."""
        v = v.reshape(len(v), self.components, self.geometry.volume)
        return (v.mT if self.space.element else v).reshape(len(v), *self.space.shape)

    def vectors(self, x: Tensor) -> Tensor:
        """The field as (site, component, sample), with an angle as its cosine and sine."""
        by_site = self.by_component(x).permute(2, 1, 0)
        by_site = row_major(by_site.flatten(0, 1)).view(by_site.shape)
        return torch.cat([by_site.cos(), by_site.sin()], 1) if self.angular else by_site

    def total_vector(self, x: Tensor) -> Tensor | None:
        return self.vectors(x).sum(0) if self.geometry.volume > 1 else None

    def symmetries(self) -> list[Symmetry]:
        """A planar field can wind round each periodic axis, which local updates seldom change."""
        if not self.angular and self.components != 2:
            return []
        axes = zip(self.extents, self.geometry.boundaries, strict=True)
        return [
            Symmetry(f"twist{axis}", partial(self._twisted, axis), exact=False)
            for axis, (extent, closed) in enumerate(axes)
            if closed and extent > 2
        ]

    def _twisted(self, axis: int, x: Tensor) -> Tensor:
        turns = self.geometry.coordinates()[:, axis] / self.extents[axis]
        angles, v = torch.from_numpy(math.tau * turns).to(x), self.by_component(x)
        if self.angular:
            return self.from_components(wrap(v + angles))
        (first, second), cos, sin = v.unbind(1), angles.cos(), angles.sin()
        return self.from_components(torch.stack([cos * first - sin * second, sin * first + cos * second], 1))
