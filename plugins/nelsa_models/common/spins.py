"""The base class of the spin models, with their thermodynamics."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nelsa import Couplings, Geometry, Local, Means, Named
from nelsa.lanes import summed

# The sum of this many values from -1 to 1 fits in an int8.
BYTE_BLOCK = 64


def count(values: Tensor, axis: int) -> Tensor:
    """The exact sum of values from -1 to 1. Blocks are summed as int8 first, which saves widening them."""
    rows = values.movedim(axis, 0)
    whole = len(rows) - len(rows) % BYTE_BLOCK
    if rows.stride(0) == 1:
        # torch vectorises a sum only across long contiguous runs, so these blocks interleave.
        parts = rows[:whole].movedim(0, -1).unflatten(-1, (BYTE_BLOCK // 4, -1))
        blocks = parts.sum(-2, dtype=torch.int8).movedim(-1, 0)
    else:
        blocks = rows[:whole].unflatten(0, (-1, BYTE_BLOCK)).sum(1, dtype=torch.int8)
    return (blocks.sum(0, dtype=torch.int32) + rows[whole:].sum(0, dtype=torch.int32)).double()


def bond_total(geometry: Geometry, x: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """The sum over the bonds of `combine(one end, the other)`, which is -1, 0 or 1."""
    if not (x.is_contiguous() and geometry.directions and all(geometry.periodic)):
        return summed(combine, geometry.by_site(x)[:, None], geometry.bonds)[0]
    # A chain's samples lie one after the other, and rolling them is cheaper than sorting them by site.
    x, totals = x.view(len(x), *geometry.shape), []
    for step in geometry.directions:
        axes = [axis for axis, length in enumerate(step) if length]
        behind = x.roll([step[axis] for axis in axes], [1 + axis for axis in axes])
        totals.append(count(combine(behind, x).to(torch.int8).flatten(1), 1))
    return torch.stack(totals).sum(0)


def potentials(log_z: Any, energy: Any, beta: float, volume: int) -> dict[str, Any]:
    """The free energy and entropy, from ln Z and the energy per site. At beta = 0 there is no free energy."""
    per_site = log_z / volume
    free_energy = {"free_energy": -per_site / beta} if beta else {}
    return {**free_energy, "entropy": per_site + beta * energy, "log_z": log_z}


class SpinModel(Local):
    """A model with S = beta H and an order parameter m. All that it reports is per site, except log_z."""

    has_energy = True

    @abstractmethod
    def hamiltonian(self, terms: Named, at: Couplings) -> Tensor: ...

    @abstractmethod
    def magnetization(self, x: Tensor, terms: Named) -> Tensor: ...

    def total_energy(self, terms: Named, at: Couplings) -> Tensor:
        return self.hamiltonian(terms, at)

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
