"""The base class of fields with a hopping term and a quartic potential, which have compiled updates."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nelsa.interfaces.continuous import ScalarField
from nelsa.interfaces.lattice import Couplings, Symmetry, shifts
from nelsa.spaces.geometry import Geometry
from nelsa.spaces.manifolds import wrap


class FieldAction(NamedTuple):
    """S = -hopping sum_bonds v_i . v_j + sum_sites (quadratic v_i^2 + quartic v_i^4), for the vectors v.

    Each bond's product is multiplied by its entry of the geometry's `strengths`.
    """

    hopping: float
    quadratic: float = 0.0
    quartic: float = 0.0

    def potential(self, square: Any, fourth_power: Any) -> Any:
        """The potential, given v^2 and v^4 as numbers, arrays or tensors.

        It is linear in both, so their sums, changes or derivatives give those of the potential.
        """
        return self.quadratic * square + self.quartic * fourth_power

    def total(self, bond_sum: Tensor, square_sum: Tensor, quartic_sum: Tensor) -> Tensor:
        return self.potential(square_sum, quartic_sum) - self.hopping * bond_sum

    def on_sites(self, geometry: Geometry, scale: float = 1.0) -> FieldAction:
        """Times `scale`, with the bonds from a site to itself, as at an extent of 1, in the potential."""
        hopping, quadratic, quartic = (float(scale * each) for each in self)
        return FieldAction(hopping, quadratic - hopping * float(geometry.adjacency()[1].mean()), quartic)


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
            found.append(Symmetry("rotate", lambda x: x.roll(1, -1 if self.space.element else 1)))
        if self.homogeneous:
            opposite = (lambda x: wrap(x + math.pi)) if self.angular else torch.neg
            found += shifts(self.geometry, opposite, len(self.space.element))
        return found + super().symmetries()

    def check_local_action(self) -> None:
        x, (first, second) = self.trial_states(), self.geometry.bonds.T
        v = self.vectors(x)
        squares = v.square().sum(1)
        products = torch.from_numpy(self.geometry.strengths) @ (v[first] * v[second]).sum(1)
        sums = products, squares.sum(0), squares.square().sum(0)
        self.require_action(x, self.local_action(self.couplings).total(*sums))
