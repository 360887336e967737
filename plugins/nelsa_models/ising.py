"""The Ising model."""

import numpy as np
from torch import Tensor

from nelsa import Couplings, Geometry, LocalAction, Named
from nelsa_models.common.settings import Beta, Boundary, Exchange, MagneticField, Shape, Tiling, grid
from nelsa_models.common.spins import SpinModel, bond_total, count, potentials
from nelsa_models.ising_exact import solve

SPINS = np.array([-1.0, 1.0])


def product(first: Tensor, second: Tensor) -> Tensor:
    return first * second


class IsingSpins(SpinModel):
    """Spins of +-1 in a field. Every bond has the strength J, unless a subclass gives them their own."""

    reweightable = ("beta", "J", "h")

    def __init__(self, geometry: Geometry, beta: float, J: float, h: float) -> None:
        super().__init__(geometry, (-1, 1), {"beta": beta, "J": J, "h": h})

    def bond_strengths(self) -> np.ndarray | float:
        return 1.0

    def bond_sum(self, x: Tensor) -> Tensor:
        return bond_total(self.geometry, x, product)

    def site_fields(self, at: Couplings) -> np.ndarray | float:
        """The field on each spin, or one number if it is uniform."""
        return at["h"]

    def terms(self, x: Tensor) -> Named:
        return {"bond_sum": self.bond_sum(x), "spin_sum": count(x.flatten(1), 1)}

    def hamiltonian(self, terms: Named, at: Couplings) -> Tensor:
        return -at["J"] * terms["bond_sum"] - at["h"] * terms["spin_sum"]

    def magnetization(self, x: Tensor, terms: Named) -> Tensor:
        return terms["spin_sum"] / self.geometry.volume

    def local_action(self, at: Couplings) -> LocalAction:
        strength = at["beta"] * at["J"] * self.bond_strengths()
        site = np.multiply.outer(-at["beta"] * self.site_fields(at), SPINS)
        return LocalAction(site, -np.outer(SPINS, SPINS), strength)

    def exact(self, at: Couplings) -> dict[str, float]:
        return {} if np.any(self.site_fields(at)) else {"magnetization": 0.0}


class Ising(IsingSpins):
    """H = -J sum s_i s_j - h sum s_i, with s = +-1 and S = beta H.

    Exact values are known on chains, and on square lattices with periodic boundaries and no field.
    """

    def __init__(
        self,
        *,
        shape: Shape,
        beta: Beta,
        J: Exchange = 1.0,
        h: MagneticField = 0.0,
        boundary: Boundary = "periodic",
        geometry: Tiling = "square",
    ) -> None:
        super().__init__(grid(shape, boundary, geometry), beta, J, h)

    def exact(self, at: Couplings) -> dict[str, float]:
        known = solve(self.geometry, at["beta"], at["J"], at["h"])
        if known:
            known |= potentials(known["log_z"], known["energy"], at["beta"], self.geometry.volume)
        return known | super().exact(at)
