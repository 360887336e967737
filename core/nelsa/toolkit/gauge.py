"""The base class of two-dimensional U(1) gauge theories."""

import math
from abc import abstractmethod
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.continuous import Continuous
from nelsa.interfaces.lattice import Couplings, Symmetry, shifts
from nelsa.runtime.devices import resident
from nelsa.runtime.errors import InputError
from nelsa.spaces.geometry import Geometry
from nelsa.spaces.manifolds import Circle, wrap
from nelsa.spaces.space import Picture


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
        self._signs = np.array(self.SIGNS)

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
        sides = x.flatten(1).T.contiguous().index_select(0, resident(self.sides, x.device).ravel())
        return (resident(self._signs, x.device).to(x.dtype) @ sides.view(4, -1)).view(-1, len(x))

    def picture(self, x: Tensor) -> Picture:
        angles = wrap(self.plaquettes(x)).T.reshape(len(x), *self.extents)
        return self.space.picture(angles)._replace(label="plaquette angle")

    def symmetries(self) -> list[Symmetry]:
        time, space = self.extents
        # Links whose flux is the same in every plaquette, and adds up to one turn.
        instanton = torch.zeros(self.space.shape)
        instanton[0, -1] = -math.tau * torch.arange(space) / space
        instanton[1] = math.tau * torch.arange(time)[:, None] / (time * space)
        charging = Symmetry("instanton", lambda x: wrap(x + instanton.to(x)), exact=False)
        return [Symmetry("conjugate", torch.neg), charging, *shifts(self.geometry)]
