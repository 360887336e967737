"""The XY model."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa import Couplings, Means, Named
from nelsa.lanes import summed
from nelsa.toolkit import resident
from nelsa_models.common import settings as shared
from nelsa_models.common.closed_angles import ClosedAngles
from nelsa_models.common.counting import cosine
from nelsa_models.common.disorder import Disorder
from nelsa_models.common.fields import Magnet
from nelsa_models.common.spins import potentials


def _sine(first: Tensor, second: Tensor) -> Tensor:
    return (first.double() - second.double()).sin()


class XY(Magnet):
    """Angles with S = beta H and H = -J sum cos(a_i - a_j).

    The helicity modulus is the free energy's curvature, per unit of volume, under a uniform twist along one
    direction. It is averaged over the directions. Exact values are known on a ring.
    """

    def __init__(
        self,
        *,
        shape: shared.Shape,
        beta: shared.Beta,
        J: shared.Exchange = 1.0,
        boundary: shared.Boundary = "periodic",
        geometry: shared.Tiling = "square",
        J2: shared.Second = None,
        J3: shared.Third = None,
        dilution: shared.Dilution = 0.0,
        diluted: shared.Diluted = "sites",
        seed: shared.Seed = 0,
        wavevectors: shared.Wavevectors = None,
    ) -> None:
        exchanges, disorder = shared.given(J=J, J2=J2, J3=J3), Disorder(seed, dilution, diluted)
        grid = shared.grid(shape, boundary, geometry, exchanges)
        super().__init__(grid, beta, exchanges, disorder, wavevectors, angular=True)

    def terms(self, x: Tensor) -> Named:
        return {"bond_sum": self.bonds.of(cosine, self.geometry.by_site(x)[:, None])}

    @cached_property
    def _displacements(self) -> np.ndarray:
        """Of each bond of the pattern."""
        assert self.geometry.cell is not None
        return np.array([self.geometry.cell.displacement(bond) for bond in self.geometry.pattern])

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        geometry, found = self.geometry, super().measure(x, terms, at)
        if not all(geometry.boundaries):
            return found
        angles = geometry.by_site(x)[:, None]
        bonds, strengths, steps = (
            resident(each, x.device) for each in (geometry.bonds, geometry.strengths, self._displacements)
        )

        def by_direction(formula: Any) -> Tensor:
            return torch.cat(
                [summed(formula, angles, bonds[rows], strengths[rows]) for rows in geometry.rows]
            )

        found["current_squared"] = (steps.T @ by_direction(_sine)).square().mean(0) / geometry.volume
        # If all bonds have the length 1, this is minus the energy.
        if not np.allclose(np.square(self._displacements).sum(1), 1):
            found["bond_stiffness"] = steps.square().sum(1) @ by_direction(cosine) / geometry.volume
        return found

    def averaged(self, measured: Named, terms: Named, at: Couplings) -> Named:
        own = {name: measured[name] for name in ("current_squared", "bond_stiffness") if name in measured}
        return super().averaged(measured, terms, at) | own

    def stiffness(self, means: Means, beta: float) -> Means:
        geometry = self.geometry
        if geometry.cell is None or "current_squared" not in means:
            return {}
        per_site = (
            means.get("bond_stiffness", -means["energy"]) / len(self.extents)
            - beta * means["current_squared"]
        )
        return {"helicity_modulus": per_site * geometry.cell_size / abs(np.linalg.det(geometry.cell.basis))}

    def exact(self, at: Couplings) -> dict[str, float]:
        geometry, beta = self.geometry, at["beta"]
        if geometry.directions != ((1,),) or not geometry.periodic[0] or self.bonds.weighted:
            return super().exact(at)
        bonds = ClosedAngles(geometry.volume, beta)
        log_z, energy = geometry.volume * math.log(2 * np.pi) + bonds.log_sum, -bonds.mean_cosine()
        return super().exact(at) | {"energy": energy, **potentials(log_z, energy, beta, geometry.volume)}
