"""The Ising model."""

import numpy as np
from torch import Tensor

from nelsa import Couplings, Geometry, Named
from nelsa_models.common import settings as shared
from nelsa_models.common.counting import BondSums, count, product
from nelsa_models.common.disorder import Disorder
from nelsa_models.common.spins import SpinModel, potentials
from nelsa_models.ising_exact import solve

SPINS = np.array([-1.0, 1.0])


class IsingSpins(SpinModel):
    """Spins of +-1 in a field h."""

    def __init__(self, geometry: Geometry, couplings: Couplings, disorder: Disorder) -> None:
        super().__init__(geometry, (-1, 1), couplings, disorder)

    def bond_sum(self, x: Tensor, bonds: BondSums) -> Tensor:
        return bonds.of_spins(product, x)

    def bond_table(self) -> np.ndarray:
        return np.outer(SPINS, SPINS)

    def spin_components(self, x: Tensor) -> list[Tensor]:
        return [x.flatten(1)]

    def terms(self, x: Tensor) -> Named:
        return super().terms(x) | {"spin_sum": count(self.without_vacancies(x.flatten(1)), 1)}

    def total_energy(self, terms: Named, at: Couplings) -> Tensor:
        return super().total_energy(terms, at) - at["h"] * terms["spin_sum"]

    def site_energies(self, at: Couplings) -> np.ndarray:
        fields = at["h"] if self.occupied is None else at["h"] * self.occupied
        return super().site_energies(at) - np.multiply.outer(fields, SPINS)

    def magnetization(self, components: list[Tensor], terms: Named) -> Named:
        return {"magnetization": terms["spin_sum"] / self.geometry.volume}

    def exact(self, at: Couplings) -> dict[str, float]:
        return {} if np.any(self.site_energies(at)) else {"magnetization": 0.0}


class Ising(IsingSpins):
    """H = -J sum s_i s_j - h sum s_i, with s = +-1 and S = beta H.

    Exact values are known on chains, and on square lattices with no open boundary and no field.
    """

    def __init__(
        self,
        *,
        shape: shared.Shape,
        beta: shared.Beta,
        J: shared.Exchange = 1.0,
        h: shared.MagneticField = 0.0,
        boundary: shared.Boundary = "periodic",
        geometry: shared.Tiling = "square",
        J2: shared.Second = None,
        J3: shared.Third = None,
        dilution: shared.Dilution = 0.0,
        diluted: shared.Diluted = "sites",
        random_field: shared.RandomField = None,
        field_distribution: shared.FieldDistribution = "gaussian",
        seed: shared.Seed = 0,
        wavevectors: shared.Wavevectors = None,
        correlator: shared.Correlator = False,
    ) -> None:
        at = shared.given(beta=beta, J=J, h=h, J2=J2, J3=J3, random_field=random_field)
        disorder = Disorder(seed, dilution, diluted, field_distribution)
        super().__init__(shared.grid(shape, boundary, geometry, at), at, disorder)
        self.measure_order(wavevectors, correlator)

    def exact(self, at: Couplings) -> dict[str, float]:
        known = {} if self.has_disorder else solve(self.geometry, at["beta"], at["J"], at["h"])
        if known:
            known |= potentials(known["log_z"], known["energy"], at["beta"], self.geometry.volume)
        return known | super().exact(at)
