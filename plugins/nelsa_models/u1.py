"""U(1) gauge theory."""

import math
from typing import Any

import torch
from torch import Tensor

from nelsa import Couplings, GaugeField, Geometry, Means, Named
from nelsa.toolkit import wrap
from nelsa_models.common.closed_angles import ClosedAngles
from nelsa_models.common.loops import (
    CREUTZ_LOOPS,
    Beta,
    Torus,
    WilsonLoops,
    chosen_loops,
    creutz_ratios,
    loop_name,
    with_exact_ratios,
)

PLANAR_LOOPS = [[2, 1], [2, 2], [3, 3]]


class WilsonGauge(GaugeField):
    """Links with the action -beta sum cos P, and their observables."""

    reweightable = ("beta",)
    featured = "plaquette"

    def __init__(self, shape: list[int], couplings: Couplings, loops: list[list[int]] | None) -> None:
        super().__init__(Geometry.grid(shape), couplings)
        self.planar = len(shape) == 2
        self.sectors = ("charge",) if self.planar else ()
        self.wilson_loops = chosen_loops(loops, PLANAR_LOOPS if self.planar else CREUTZ_LOOPS, shape)
        self._loops = {loop_name(a, b): (a, b) for a, b in self.wilson_loops}

    def plaquette_coupling(self, at: Couplings) -> float:
        return at["beta"]

    def terms(self, x: Tensor) -> Named:
        return {"plaquette_sum": self.plaquettes(x.double()).cos().sum(0)}

    def action(self, terms: Named, at: Couplings) -> Tensor:
        return -at["beta"] * terms["plaquette_sum"]

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        links = x.double()
        # The planes that contain the time axis come first.
        axes = range(1, self.links.dimensions)
        flux = wrap(self.plaquettes(links)[: len(axes) * self.links.volume])
        measured = {"plaquette": terms["plaquette_sum"] / self.links.plaquette_count}
        if self.planar:
            measured["charge"] = (flux.sum(0) / math.tau).round()
        grids = flux.float().view(len(axes), *self.extents, -1)
        for name, (height, width) in self._loops.items():
            enclosed = (_window_sums(_window_sums(grids[k - 1], height, 0), width, k) for k in axes)
            measured[name] = torch.stack([_mean(each.cos()) for each in enclosed]).mean(0)
        winding = links[:, 0].sum(1).movedim(0, -1)
        measured["polyakov_loop"] = _mean(winding.cos())
        if not self.planar:
            measured["abs_polyakov_loop"] = measured["polyakov_loop"].hypot(_mean(winding.sin()))
        # Only adjacent Polyakov loops are paired: more distant ones give nothing but noise.
        pairs = [_mean((winding - winding.roll(1, k - 1)).cos()) for k in axes]
        return measured | {"polyakov_pair": torch.stack(pairs).mean(0)}

    def averaged(self, measured: Named, terms: Named, at: Couplings) -> Named:
        return measured | {"charge_squared": measured["charge"].square()} if self.planar else measured

    def derive(self, means: Means, at: Couplings) -> Means:
        leading = ("log_z", "plaquette", "charge", "charge_squared")
        first = {name: means[name] for name in leading if name in means}
        if self.planar:
            first["topological_susceptibility"] = means["charge_squared"] / self.geometry.volume
        return first | creutz_ratios(self.wilson_loops, means) | means

    def exact(self, at: Couplings) -> dict[str, float]:
        return {"charge": 0.0} if self.planar else {"polyakov_loop": 0.0}

    def defaults(self) -> dict[str, Any]:
        return (
            {"sampler": "plaquette", "chain": "hmc"}
            if self.planar
            else dict.fromkeys(("sampler", "chain"), "heat-bath")
        )


class U1(WilsonGauge):
    """S = -beta sum cos P, with links as angles of shape (axis, *shape). It is solved in two dimensions."""

    def __init__(self, *, shape: Torus, beta: Beta, wilson_loops: WilsonLoops = None) -> None:
        super().__init__(shape, {"beta": beta}, wilson_loops)

    def exact(self, at: Couplings) -> dict[str, float]:
        if not self.planar:
            return super().exact(at)
        volume = self.geometry.volume
        plaquettes = ClosedAngles(volume, at["beta"])
        known = {name: plaquettes.mean_cosine(a * b) for name, (a, b) in self._loops.items()}
        known |= {
            "log_z": self.space.log_volume + plaquettes.log_sum,
            "plaquette": plaquettes.mean_cosine(),
            "polyakov_loop": 0.0,
            "polyakov_pair": plaquettes.mean_cosine(self.extents[0]),
        }
        if (squared := plaquettes.turns_squared()) is not None:
            known |= {"charge_squared": squared, "topological_susceptibility": squared / volume}
        return super().exact(at) | with_exact_ratios(self.wilson_loops, known)


def _mean(values: Tensor) -> Tensor:
    return values.flatten(0, -2).mean(0, dtype=torch.float64)


def _window_sums(grid: Tensor, length: int, axis: int) -> Tensor:
    return sum((grid.roll(-step, axis) for step in range(1, length)), grid)
