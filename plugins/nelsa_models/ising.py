"""The Ising model."""

import numpy as np
from torch import Tensor

from nelsa import Couplings, LocalAction, Named
from nelsa_models.ising_exact import solve
from nelsa_models.spins import Beta, Boundary, Exchange, MagneticField, Shape, SpinModel, count, grid

SPINS = np.array([-1.0, 1.0])


class Ising(SpinModel):
    """H = -J sum s_i s_j - h sum s_i, with s = +-1 and S = beta H.

    Exact values are known on chains, and in two dimensions with periodic boundaries and no field.
    """

    reweightable = ("beta", "J", "h")

    def __init__(
        self,
        *,
        shape: Shape,
        beta: Beta,
        J: Exchange = 1.0,
        h: MagneticField = 0.0,
        boundary: Boundary = "periodic",
    ) -> None:
        super().__init__(grid(shape, boundary), (-1, 1), {"beta": beta, "J": J, "h": h})

    def terms(self, x: Tensor) -> Named:
        first, second = self.geometry.bond_ends(x)
        return {"bond_sum": count(first.mul_(second), 0), "spin_sum": count(x.flatten(1), 1)}

    def hamiltonian(self, terms: Named, at: Couplings) -> Tensor:
        return -at["J"] * terms["bond_sum"] - at["h"] * terms["spin_sum"]

    def magnetization(self, x: Tensor, terms: Named) -> Tensor:
        return terms["spin_sum"] / self.geometry.volume

    def local_action(self, at: Couplings) -> LocalAction:
        return LocalAction(-at["beta"] * at["h"] * SPINS, -np.outer(SPINS, SPINS), at["beta"] * at["J"])

    def exact(self, at: Couplings) -> dict[str, float]:
        known = solve(self.geometry, at["beta"], at["J"], at["h"])
        if known:
            known |= self.potentials(known["log_z"], known["energy"], at["beta"])
        return known | ({"magnetization": 0.0} if at["h"] == 0 else {})
