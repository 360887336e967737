"""The XY model."""

import math

import numpy as np
import torch
from torch import Tensor

from nelsa import Couplings, FieldAction, Geometry, Means, Named
from nelsa.lanes import summed
from nelsa_models.common.closed_angles import ClosedAngles
from nelsa_models.common.fields import VectorModel
from nelsa_models.common.settings import Beta, Shape
from nelsa_models.common.spins import potentials


def _cosine(first: Tensor, second: Tensor) -> Tensor:
    return (first.double() - second.double()).cos()


def _sine(first: Tensor, second: Tensor) -> Tensor:
    return (first.double() - second.double()).sin()


class XY(VectorModel):
    """Angles with S = beta H and H = -sum cos(a_i - a_j), on a periodic grid.

    The helicity modulus is the free energy's curvature, per site, under a twist of every bond of one
    direction. It is averaged over the directions. Exact values are known on a ring.
    """

    reweightable = ("beta",)

    def __init__(self, *, shape: Shape, beta: Beta) -> None:
        super().__init__(Geometry.grid(shape), {"beta": beta}, angular=True)

    def local_action(self, at: Couplings) -> FieldAction:
        return FieldAction(at["beta"])

    def terms(self, x: Tensor) -> Named:
        return {"bond_sum": summed(_cosine, self.geometry.by_site(x)[:, None], self.geometry.bonds)[0]}

    def action(self, terms: Named, at: Couplings) -> Tensor:
        return -at["beta"] * terms["bond_sum"]

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        volume, angles = self.geometry.volume, self.geometry.by_site(x)[:, None]
        currents = torch.cat(
            [summed(_sine, angles, axis) for axis in self.geometry.bonds.reshape(-1, volume, 2)]
        )
        own = {"energy": -terms["bond_sum"] / volume, "current_squared": currents.square().mean(0) / volume}
        return super().measure(x, terms, at) | own

    def averaged(self, measured: Named, terms: Named, at: Couplings) -> Named:
        energy = measured["energy"]
        own = {"energy": energy, "e2": energy.square(), "current_squared": measured["current_squared"]}
        return super().averaged(measured, terms, at) | own

    def derive(self, means: Means, at: Couplings) -> Means:
        beta, volume, energy = at["beta"], self.geometry.volume, means["energy"]
        return {
            "energy": energy,
            "specific_heat": beta**2 * volume * (means["e2"] - energy**2),
            **(potentials(means["log_z"], energy, beta, volume) if "log_z" in means else {}),
            "helicity_modulus": -energy / len(self.extents) - beta * means["current_squared"],
            **self.magnetic_observables(means, beta),
            **self.correlator_observables(means["correlator"]),
        }

    def exact(self, at: Couplings) -> dict[str, float]:
        if len(self.extents) > 1:
            return {"magnetization": 0.0}
        volume, beta = self.geometry.volume, at["beta"]
        bonds = ClosedAngles(volume, beta)
        log_z, energy = volume * math.log(2 * np.pi) + bonds.log_sum, -bonds.mean_cosine()
        return {"magnetization": 0.0, "energy": energy, **potentials(log_z, energy, beta, volume)}
