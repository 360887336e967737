"""The base class of fields with a hopping term and a quartic potential, which have compiled updates."""

import math
from abc import abstractmethod
from typing import NamedTuple

import torch

from nelsa.interfaces.continuous import ScalarField
from nelsa.interfaces.lattice import Couplings, Symmetry, shifts
from nelsa.spaces.space import wrap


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
