"""What the spin models share: their settings and their thermodynamics."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from nelsa import Couplings, Geometry, Local, Means, Named

BYTE_RUN = 64

Shape = Annotated[
    list[Annotated[int, Field(ge=1)]],
    Field(min_length=1, max_length=3, description="Extents, such as [16, 16]"),
]
Beta = Annotated[float, Field(ge=0, le=1000, description="Inverse temperature")]
Exchange = Annotated[float, Field(ge=-1000, le=1000, description="Coupling; negative for an antiferromagnet")]
MagneticField = Annotated[float, Field(ge=-1000, le=1000, description="Magnetic field")]
Boundary = Annotated[
    Literal["periodic", "open"] | list[Literal["periodic", "open"]],
    Field(description="For all axes, or a list with one for each"),
]
Tiling = Annotated[Literal["square", "triangular"], Field(description="square also means chain or cubic")]


def grid(shape: Sequence[int], boundary: str | Sequence[str], tiling: str = "square") -> Geometry:
    periodic = boundary == "periodic" if isinstance(boundary, str) else [b == "periodic" for b in boundary]
    return Geometry.grid(shape, periodic, tiling == "triangular")


def count(values: Tensor, axis: int) -> Tensor:
    """The exact sum of values from -1 to 1. Runs are summed as bytes first, which saves widening them all."""
    rows = values.movedim(axis, 0)
    whole = len(rows) - len(rows) % BYTE_RUN
    runs = rows[:whole].unflatten(0, (-1, BYTE_RUN)).sum(1, dtype=torch.int8)
    return (runs.sum(0, dtype=torch.int32) + rows[whole:].sum(0, dtype=torch.int32)).double()


def potentials(log_z: Any, energy: Any, beta: float, volume: int) -> dict[str, Any]:
    """What follows from ln Z and the energy per site. At beta = 0 there is no free energy."""
    per_site = log_z / volume
    free_energy = {"free_energy": -per_site / beta} if beta else {}
    return {**free_energy, "entropy": per_site + beta * energy, "log_z": log_z}


class SpinModel(Local):
    """A model with S = beta H and an order parameter m. All that it reports is per site, except log_z."""

    @abstractmethod
    def hamiltonian(self, terms: Named, at: Couplings) -> Tensor: ...

    @abstractmethod
    def magnetization(self, x: Tensor, terms: Named) -> Tensor: ...

    def action(self, terms: Named, at: Couplings) -> Tensor:
        return at["beta"] * self.hamiltonian(terms, at)

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        energy = self.hamiltonian(terms, at) / self.geometry.volume
        return {"energy": energy, "magnetization": self.magnetization(x, terms)}

    def averaged(self, measured: Named, terms: Named, at: Couplings) -> Named:
        energy, m = self.hamiltonian(terms, at) / self.geometry.volume, measured["magnetization"]
        return {"e": energy, "e2": energy**2, "m": m, "abs_m": m.abs(), "m2": m**2, "m4": (m**2) ** 2}

    def derive(self, means: Means, at: Couplings) -> Means:
        beta, volume = at["beta"], self.geometry.volume
        return {
            "energy": means["e"],
            "specific_heat": beta**2 * volume * (means["e2"] - means["e"] ** 2),
            **(potentials(means["log_z"], means["e"], beta, volume) if "log_z" in means else {}),
            "magnetization": means["m"],
            "abs_magnetization": means["abs_m"],
            "susceptibility": beta * volume * (means["m2"] - means["abs_m"] ** 2),
            "binder": 1 - means["m4"] / (3 * means["m2"] ** 2),
        }

    def defaults(self) -> dict[str, Any]:
        ferromagnet = self.couplings["J"] > 0 and not self.couplings.get("h")
        return {"sampler": "multiscale", "chain": "wolff" if ferromagnet else "tempering"}
