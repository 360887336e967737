"""Models of real or angular variables."""

import math
from abc import abstractmethod
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa.errors import InputError
from nelsa.interfaces.geometry import Geometry
from nelsa.interfaces.lattice import Couplings, Lattice, Symmetry, shifts
from nelsa.interfaces.space import Circle, Real, wrap


class Continuous(Lattice):
    """A lattice whose `terms` torch can differentiate, for float32 and float64 configurations alike."""

    space: Real | Circle
    #: A typical size of one variable, which sets the samplers' units.
    spread: float = 1.0


class ScalarField(Continuous):
    """An angle, or a vector of `components` real numbers, on each site of a grid.

    A configuration has the grid's shape, after an axis of components if there are several.
    """

    def __init__(
        self, geometry: Geometry, couplings: Couplings, components: int = 1, angular: bool = False
    ) -> None:
        if angular and components > 1:
            raise InputError("A field of angles has one component. Leave `components` away.")
        shape = geometry.shape if components == 1 else (components, *geometry.shape)
        super().__init__(Circle(shape) if angular else Real(shape), couplings)
        self.geometry, self.components, self.angular = geometry, components, angular

    @property
    def extents(self) -> tuple[int, ...]:
        return self.geometry.shape

    def vectors(self, x: Tensor) -> Tensor:
        """The field as (site, component, sample), with an angle as its cosine and sine."""
        by_site = x.reshape(len(x), self.components, -1).permute(2, 1, 0).contiguous()
        return torch.cat([by_site.cos(), by_site.sin()], 1) if self.angular else by_site

    def symmetries(self) -> list[Symmetry]:
        """A planar field can wind round each periodic axis, which local updates seldom change."""
        if not self.angular and self.components != 2:
            return []
        axes = zip(self.geometry.shape, self.geometry.periodic, strict=True)
        return [
            Symmetry(f"twist{axis}", partial(self._twisted, axis), exact=False)
            for axis, (extent, wraps) in enumerate(axes)
            if wraps and extent > 2
        ]

    def _twisted(self, axis: int, x: Tensor) -> Tensor:
        extent, later_axes = self.extents[axis], len(self.extents) - axis - 1
        angles = (math.tau * torch.arange(extent, dtype=torch.float64) / extent).to(x)
        angles = angles.view(extent, *[1] * later_axes)
        if self.angular:
            return wrap(x + angles)
        (first, second), cos, sin = x.unbind(1), angles.cos(), angles.sin()
        return torch.stack([cos * first - sin * second, sin * first + cos * second], 1)


class FieldAction(NamedTuple):
    """S = -hopping sum_bonds v_i . v_j + sum_sites (quadratic v_i^2 + quartic v_i^4), for the vectors v."""

    hopping: float
    quadratic: float = 0.0
    quartic: float = 0.0


class LocalField(ScalarField):
    """A field with a `FieldAction`. Rotating or reflecting all of its vectors keeps the action."""

    @abstractmethod
    def local_action(self, at: Couplings) -> FieldAction:
        """The same S as `action`, up to a constant."""

    def symmetries(self) -> list[Symmetry]:
        found = [Symmetry("flip", torch.neg)]
        if self.angular:
            found.append(Symmetry("rotate", lambda x: wrap(x + 2 * math.tau / 5)))
        elif self.components > 1:
            found.append(Symmetry("rotate", lambda x: x.roll(1, 1)))
        return found + shifts(self.geometry) + super().symmetries()

    def check_local_action(self) -> None:
        x = self.trial_states(self.spread)
        hopping, quadratic, quartic = self.local_action(self.couplings)
        v = self.vectors(x)
        first, second = self.geometry.bonds.T
        squares = v.square().sum(1)
        summed = (squares * (quadratic + quartic * squares)).sum(0)
        self.require_action(x, summed - hopping * (v[first] * v[second]).sum((0, 1)))


class GaugeField(Continuous):
    """U(1) links on a two-dimensional torus, as angles of shape (2, T, L), with a gauge-invariant action.

    The plaquette at x is theta_0(x) + theta_1(x + 0) - theta_0(x + 1) - theta_1(x).
    """

    SIGNS = (1.0, 1.0, -1.0, -1.0)

    def __init__(self, geometry: Geometry, couplings: Couplings) -> None:
        if len(geometry.shape) != 2 or not all(geometry.periodic):
            raise InputError(f"Gauge fields need two periodic extents, not the shape {list(geometry.shape)}.")
        super().__init__(Circle((2, *geometry.shape)), couplings)
        self.geometry = geometry
        time, space = np.arange(self.space.size).reshape(self.space.shape)
        #: For each of `SIGNS`, that link of every plaquette, as its place in a flattened configuration.
        self.sides = np.stack([time, np.roll(space, -1, 0), np.roll(time, -1, 1), space]).reshape(4, -1)

    @property
    def extents(self) -> tuple[int, ...]:
        return self.geometry.shape

    @abstractmethod
    def plaquette_coupling(self, at: Couplings) -> float: ...

    @cached_property
    def quenched(self) -> bool:
        """Whether S is -`plaquette_coupling` sum cos P, and nothing more. A subclass may set it."""
        return self._is_plaquette_action()

    def _is_plaquette_action(self) -> bool:
        x = self.trial_states()
        return self.is_action(x, -self.plaquette_coupling(self.couplings) * self.plaquettes(x).cos().sum(0))

    def check_local_action(self) -> None:
        if self.quenched and not self._is_plaquette_action():
            raise InputError(
                f"{type(self).__name__} is taken to be quenched, but at these couplings its action is more "
                "than -plaquette_coupling * sum cos P. Set quenched = False in the class."
            )

    def plaquettes(self, x: Tensor) -> Tensor:
        """The angles P, not wrapped, as (site, sample)."""
        sides = x.flatten(1).T.contiguous().index_select(0, torch.from_numpy(self.sides).to(x.device).ravel())
        return (x.new_tensor(self.SIGNS) @ sides.view(4, -1)).view(-1, len(x))

    def symmetries(self) -> list[Symmetry]:
        time, space = self.extents
        # Links whose flux is the same in every plaquette, and adds up to one turn.
        instanton = torch.zeros(self.space.shape)
        instanton[0, -1] = -math.tau * torch.arange(space) / space
        instanton[1] = math.tau * torch.arange(time)[:, None] / (time * space)
        charging = Symmetry("instanton", lambda x: wrap(x + instanton.to(x)), exact=False)
        return [Symmetry("conjugate", torch.neg), charging, *shifts(self.geometry)]
