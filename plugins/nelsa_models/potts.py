"""The Potts model."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from nelsa import Couplings, LocalAction, Named
from nelsa_models.common.settings import Beta, Boundary, Exchange, Shape, Tiling, grid
from nelsa_models.common.spins import SpinModel, bond_total, count


def _equal(first: Tensor, second: Tensor) -> Tensor:
    return first == second


class Potts(SpinModel):
    """H = -J sum delta(s_i, s_j), with s = 0, ..., q - 1 and S = beta H.

    The magnetisation is (q max_a n_a / V - 1) / (q - 1), where n_a sites are in state a.
    """

    reweightable = ("beta", "J")

    def __init__(
        self,
        *,
        shape: Shape,
        beta: Beta,
        q: Annotated[int, Field(ge=2, le=64, description="The number of states")],
        J: Exchange = 1.0,
        boundary: Boundary = "periodic",
        geometry: Tiling = "square",
    ) -> None:
        super().__init__(grid(shape, boundary, geometry), tuple(range(q)), {"beta": beta, "J": J})

    def terms(self, x: Tensor) -> Named:
        return {"equal_bonds": bond_total(self.geometry, x, _equal)}

    def hamiltonian(self, terms: Named, at: Couplings) -> Tensor:
        return -at["J"] * terms["equal_bonds"]

    def magnetization(self, x: Tensor, terms: Named) -> Tensor:
        q, sites = self.space.q, x.flatten(1)
        most = torch.stack([count(sites.clone().eq_(state), 1) for state in range(q)]).amax(0)
        return (q * most / self.geometry.volume - 1) / (q - 1)

    def local_action(self, at: Couplings) -> LocalAction:
        return LocalAction(np.zeros(self.space.q), -np.eye(self.space.q), at["beta"] * at["J"])
