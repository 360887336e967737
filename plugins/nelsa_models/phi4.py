"""Scalar field theory with a quartic coupling."""

import math
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from nelsa import Cell, Couplings, FieldAction, InputError, Means, Named
from nelsa.lanes import summed
from nelsa_models.common import settings as shared
from nelsa_models.common.counting import scalar_product
from nelsa_models.common.fields import VectorModel
from nelsa_models.common.order import Order, magnetic_observables

Bounded = Annotated[float, Field(ge=-1e4, le=1e4)]
Mu2 = Annotated[Bounded | None, Field(description="For S = sum (d phi)^2/2 + mu2/2 phi^2 + lam/24 phi^4")]
M2 = Annotated[Bounded | None, Field(description="Or for S = sum (d phi)^2 + m2 phi^2 + lam phi^4")]
Kappa = Annotated[
    Annotated[float, Field(ge=0, le=100)] | None,
    Field(description="Or for S = sum -2 kappa phi phi' + (1 - 2 lam) phi^2 + lam phi^4"),
]
Lam = Annotated[float, Field(ge=0, le=1e5, description="The quartic coupling, in the form chosen")]
Closed = Literal["periodic", "antiperiodic"]
Boundary = Annotated[Closed | list[Closed], shared.BY_AXIS]
Components = Annotated[int, Field(ge=1, le=32, description="N, of the O(N) model")]


def _powers(v: Tensor) -> Tensor:
    squares = scalar_product(v, v)
    return torch.cat([squares, squares.square()], 1)


class Phi4(VectorModel):
    """A real field of N components, on a grid. With several, phi^4 means (phi . phi)^2.

    Give `lam` and one of `mu2`, `m2` and `kappa`, which chooses the form of the action. The field and
    ln Z are reported in that form. At lam = 0 the exact values are known on a periodic cubic lattice.
    """

    featured = "field_squared"

    def __init__(
        self,
        *,
        shape: shared.Shape,
        lam: Lam,
        mu2: Mu2 = None,
        m2: M2 = None,
        kappa: Kappa = None,
        components: Components = 1,
        boundary: Boundary = "periodic",
        geometry: shared.Tiling = "square",
    ) -> None:
        given = shared.given(mu2=mu2, m2=m2, kappa=kappa)
        if len(given) != 1:
            raise InputError(
                "'phi4' takes exactly one of mu2, m2 and kappa, which chooses the form of its action. "
                "`nelsa describe phi4` shows the three."
            )
        super().__init__(shared.grid(shape, boundary, geometry), given | {"lam": lam}, components)
        self.order, self._bonds_per_site = (
            Order(self.geometry, {"J": 1}, correlator=True),
            self._count_bonds(),
        )
        self.reweightable = tuple(self.couplings)
        self.check(self.couplings)
        self.spread = self._mean_field_spread()

    def _count_bonds(self) -> float:
        """Half the summed strength of a site's bonds. On a cubic lattice it is the number of dimensions."""
        geometry = self.geometry
        ends, strengths = (
            np.array([bond[:2] for bond in geometry.pattern]),
            [b.strength for b in geometry.pattern],
        )
        sums = np.bincount(ends.ravel(), np.repeat(strengths, 2), geometry.cell_size)
        if (
            min(strengths) < 0
            or np.ptp(sums) > 1e-9
            or (1 in geometry.extents and np.ptp(geometry.adjacency()[1]))
        ):
            raise InputError(
                "'phi4' needs bonds of positive strength, which add up to the same on every site. Choose "
                "another unit cell, or extents above 1."
            )
        return float(sums[0] / 2)

    def local_action(self, at: Couplings) -> FieldAction:
        dimensions, lam = self._bonds_per_site, at["lam"]
        if "mu2" in at:
            return FieldAction(1.0, at["mu2"] / 2 + dimensions, lam / 24)
        if "m2" in at:
            return FieldAction(2.0, at["m2"] + 2 * dimensions, lam)
        return FieldAction(2 * at["kappa"], 1 - 2 * lam, lam)

    def check(self, at: Couplings) -> None:
        hopping, quadratic, quartic = self.local_action(at)
        if hopping < 0:
            raise InputError(f"kappa = {at['kappa']:g} is negative. Choose kappa >= 0.")
        if quartic < 0 or (quartic == 0 and quadratic <= self._bonds_per_site * hopping):
            couplings = ", ".join(f"{name} = {value:g}" for name, value in at.items())
            free = f"kappa < {0.5 / self._bonds_per_site:g}" if "kappa" in at else f"{next(iter(at))} > 0"
            raise InputError(
                f"At {couplings} the action has no lower bound or a flat direction, so exp(-S) cannot be "
                f"normalised. Choose lam > 0, or lam = 0 with {free}."
            )

    def _mean_field_spread(self) -> float:
        """The root mean square of a component, if each neighbour were 0.6 times the site's own value."""
        local, squares = self.local_action(self.couplings), np.geomspace(1e-9, 1e9, 4000)
        action = local.potential(squares, squares**2) - 0.6 * self._bonds_per_site * local.hopping * squares
        weights = squares ** (self.components / 2) * np.exp(action.min() - action)
        return math.sqrt(np.average(squares, weights=weights) / self.components)

    def terms(self, x: Tensor) -> Named:
        v, geometry = self.vectors(x), self.geometry
        squares, quartics = summed(_powers, v, torch.arange(geometry.volume, device=v.device)[:, None])
        return {"bond_sum": self.bonds.of(scalar_product, v), "square_sum": squares, "quartic_sum": quartics}

    def action(self, terms: Named, at: Couplings) -> Tensor:
        return self.local_action(at).total(terms["bond_sum"], terms["square_sum"], terms["quartic_sum"])

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        return super().measure(x, terms, at) | {"field_squared": terms["square_sum"] / self.geometry.volume}

    def averaged(self, measured: Named, terms: Named, at: Couplings) -> Named:
        return super().averaged(measured, terms, at) | {"field_squared": measured["field_squared"]}

    def derive(self, means: Means, at: Couplings) -> Means:
        plain = {name: means[name] for name in ("field_squared", "log_z") if name in means}
        return magnetic_observables(means, self.geometry.volume) | plain | self.order.derive(means)

    def exact(self, at: Couplings) -> dict[str, float]:
        hopping, quadratic, quartic = self.local_action(at)
        if quartic or self.bonds.weighted or self.geometry.cell is not Cell.cubic(len(self.extents)):
            return {"magnetization": 0.0}
        # Each Fourier mode of each component is normal, with this variance.
        cosines = np.ix_(*(np.cos(2 * np.pi * np.arange(extent) / extent) for extent in self.extents))
        variances = 1 / (2 * (quadratic - hopping * np.asarray(sum(cosines))))
        count, along_time = self.components, variances.reshape(len(variances), -1)[:, 0]
        squared = count * along_time[0] / self.geometry.volume
        gamma_ratio = math.exp(math.lgamma((count + 1) / 2) - math.lgamma(count / 2))
        means = {
            "m": 0,
            "abs_m": math.sqrt(2 * squared / count) * gamma_ratio,
            "m2": squared,
            "m4": (1 + 2 / count) * squared**2,
            "field_squared": count * variances.mean(),
            "log_z": count * np.log(math.tau * variances).sum() / 2,
            "correlator": count * np.fft.ifft(along_time).real[: len(along_time) // 2 + 1],
        }
        with np.errstate(all="ignore"):
            known = self.derive({name: np.asarray(mean) for name, mean in means.items()}, at)
        if hopping and "effective_mass" in known:
            # At large distances the correlator is lost in rounding, so the mass comes from its closed form.
            known["effective_mass"][:] = math.acosh(quadratic / hopping - len(self.extents) + 1)
        # Results name the entries of an array by index, as in "correlator[2]".
        entries = ((name, *entry) for name, values in known.items() for entry in np.ndenumerate(values))
        return {f"{name}{list(i) or ''}": float(value) for name, i, value in entries if math.isfinite(value)}
