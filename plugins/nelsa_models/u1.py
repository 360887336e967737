"""Two-dimensional U(1) gauge theory."""

import math
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from nelsa import Couplings, GaugeField, Geometry, InputError, Means, Named
from nelsa.toolkit import wrap
from nelsa_models.common.closed_angles import ClosedAngles

DEFAULT_LOOPS = [[2, 1], [2, 2], [3, 3]]

Pair = Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=2, max_length=2)]
Shape = Annotated[Pair, Field(description="The extents [T, L]; time comes first")]
Beta = Annotated[float, Field(ge=0, le=1000, description="The plaquette coupling")]
Loops = Annotated[list[Pair], Field(max_length=256)]
WilsonLoops = Annotated[Loops | None, Field(description="Sides of the loops to measure, such as [[2, 1]]")]


class WilsonGauge(GaugeField):
    """Links with the action -beta sum cos P, and their observables."""

    reweightable = ("beta",)
    sectors = ("charge",)
    featured = "plaquette"

    def __init__(self, shape: list[int], couplings: Couplings, loops: list[list[int]] | None) -> None:
        super().__init__(Geometry.grid(shape), couplings)
        self.wilson_loops = [each for each in DEFAULT_LOOPS if _fits(each, shape)] if loops is None else loops
        for loop in self.wilson_loops:
            if not _fits(loop, shape):
                raise InputError(f"The Wilson loop {loop} does not fit the shape {shape}. Omit it.")
        self._loops = {f"wilson_{a}x{b}": (a, b) for a, b in self.wilson_loops}

    def plaquette_coupling(self, at: Couplings) -> float:
        return at["beta"]

    def terms(self, x: Tensor) -> Named:
        return {"plaquette_sum": self.plaquettes(x.double()).cos().sum(0)}

    def action(self, terms: Named, at: Couplings) -> Tensor:
        return -at["beta"] * terms["plaquette_sum"]

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        links = x.double()
        flux = wrap(self.plaquettes(links))
        measured = {
            "plaquette": terms["plaquette_sum"] / self.geometry.volume,
            "charge": (flux.sum(0) / math.tau).round(),
        }
        grid = flux.float().view(*self.extents, -1)
        for name, (height, width) in self._loops.items():
            enclosed = _window_sums(_window_sums(grid, height, 0), width, 1)
            measured[name] = enclosed.cos().flatten(0, 1).mean(0, dtype=torch.float64)
        winding = links[:, 0].sum(1).T
        measured["polyakov_loop"] = winding.cos().mean(0)
        # Only adjacent Polyakov loops are paired: more distant ones give nothing but noise.
        return measured | {"polyakov_pair": (winding - winding.roll(1, 0)).cos().mean(0)}

    def averaged(self, measured: Named, terms: Named, at: Couplings) -> Named:
        return measured | {"charge_squared": measured["charge"].square()}

    def derive(self, means: Means, at: Couplings) -> Means:
        leading = ("log_z", "plaquette", "charge", "charge_squared")
        first = {name: means[name] for name in leading if name in means}
        return first | {"topological_susceptibility": means["charge_squared"] / self.geometry.volume} | means

    def exact(self, at: Couplings) -> dict[str, float]:
        return {"charge": 0.0}

    def defaults(self) -> dict[str, Any]:
        return {"sampler": "plaquette", "chain": "hmc"}


class U1(WilsonGauge):
    """S = -beta sum cos P, with links stored as angles of shape (2, T, L). It is solved exactly."""

    def __init__(self, *, shape: Shape, beta: Beta, wilson_loops: WilsonLoops = None) -> None:
        super().__init__(shape, {"beta": beta}, wilson_loops)

    def exact(self, at: Couplings) -> dict[str, float]:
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
        return super().exact(at) | known


def _fits(loop: list[int], shape: list[int]) -> bool:
    return bool(np.less(loop, shape).all())


def _window_sums(grid: Tensor, length: int, axis: int) -> Tensor:
    return sum((grid.roll(-step, axis) for step in range(1, length)), grid)
