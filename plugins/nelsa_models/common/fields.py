"""The base classes of the scalar fields, with their magnetisation and their correlator."""

from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from nelsa import Couplings, FieldAction, Geometry, LocalField, Means, Named, Symmetry
from nelsa.toolkit import Picture, resident
from nelsa_models.common import settings as shared
from nelsa_models.common.counting import BondSums
from nelsa_models.common.disorder import Disorder
from nelsa_models.common.order import Order, magnetic_observables, moments
from nelsa_models.common.pictures import on_plane
from nelsa_models.common.spins import thermodynamics
from nelsa_models.common.turns import turns


class VectorModel(LocalField):
    """A field with the magnetisation m = sum v / V."""

    order: Order

    @cached_property
    def bonds(self) -> BondSums:
        return BondSums(self.geometry)

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        v = self.vectors(x)
        sums = self.order.sums(v.permute(1, 2, 0))
        if self.order.uniform:
            m = sums.sum((0, 1, 2)) / self.geometry.volume
        else:
            m = (v if self.occupied is None else v[resident(self.occupied, v.device)]).double().sum(0) / len(
                v
            )
        found = {"magnetization": m[0], "abs_magnetization": m.square().sum(0).sqrt()}
        return found | self.order.measure(sums, is_magnetization=True)

    def averaged(self, measured: Named, terms: Named, at: Couplings) -> Named:
        found = {"m": measured["magnetization"], **moments(measured["abs_magnetization"], "m")}
        return found | self.order.averaged(measured)

    def symmetries(self) -> list[Symmetry]:
        return super().symmetries() + self._turns

    @cached_property
    def _turns(self) -> list[Symmetry]:
        return turns(self, self.geometry) if len(self.order.peaks) > 1 and self.space.compact else []

    def picture(self, x: Tensor) -> Picture:
        return on_plane(super().picture(x), self.geometry, self.occupied)

    def defaults(self) -> dict[str, Any]:
        return {"sampler": "multiscale", "chain": "wolff"}


class Magnet(VectorModel):
    """Unit vectors or angles, with S = beta H. The couplings J are in the strengths of the geometry."""

    reweightable = ("beta",)

    def __init__(
        self,
        geometry: Geometry,
        beta: float,
        exchanges: Couplings,
        disorder: Disorder,
        wavevectors: list[list[float]] | None,
        **kind: Any,
    ) -> None:
        by_bond = [exchanges[shared.EXCHANGES[bond.shell]] for bond in geometry.pattern]
        counts = [rows.stop - rows.start for rows in geometry.rows]
        geometry, self.occupied = disorder.dilute(geometry.weighted(np.repeat(by_bond, counts)))
        super().__init__(geometry, {"beta": beta}, **kind)
        self.has_disorder = bool(disorder.dilution)
        self.order = Order(geometry, exchanges, wavevectors, self.occupied, correlator=True)
        self._attracts = all(
            J * bond.strength >= 0 for J, bond in zip(by_bond, geometry.pattern, strict=True)
        )

    def local_action(self, at: Couplings) -> FieldAction:
        return FieldAction(at["beta"])

    def action(self, terms: Named, at: Couplings) -> Tensor:
        return -at["beta"] * terms["bond_sum"]

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        return super().measure(x, terms, at) | {"energy": -terms["bond_sum"] / self.geometry.volume}

    def averaged(self, measured: Named, terms: Named, at: Couplings) -> Named:
        energy = measured["energy"]
        return super().averaged(measured, terms, at) | {"energy": energy, "e2": energy.square()}

    def derive(self, means: Means, at: Couplings) -> Means:
        beta = at["beta"]
        found = thermodynamics(self, means, means["energy"], beta) | self.stiffness(means, beta)
        return (
            found | magnetic_observables(means, beta * self.geometry.volume) | self.order.derive(means, beta)
        )

    def stiffness(self, means: Means, beta: float) -> Means:
        return {}

    def exact(self, at: Couplings) -> dict[str, float]:
        return {"magnetization": 0.0}

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | ({} if self._attracts else {"chain": "tempering"})
