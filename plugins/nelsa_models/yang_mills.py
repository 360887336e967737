"""SU(2) and SU(3) gauge theory with Wilson's action."""

import copy
import math
from functools import reduce
from typing import Annotated, Any, Self

import torch
from pydantic import Field
from torch import Tensor

from nelsa import Couplings, Geometry, InputError, Means, Named, NonAbelianField
from nelsa.toolkit import LinkTiles, require_memory
from nelsa_models.common.characters import Characters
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
from nelsa_models.common.wilson_flow import WilsonFlow

# At its peak, a run holds about so many float32 configurations.
COPIES = 90
# With its share of the measurements, a stage of the flow takes about as long as so many sweeps.
SWEEPS_PER_STAGE = 1.5

Colours = Annotated[int, Field(ge=2, le=3, description="The gauge group is SU(N)")]
FlowTime = Annotated[
    Annotated[float, Field(ge=0.01, le=100)] | None,
    Field(description="In four dimensions, measure the charge and t0 along a Wilson flow to this t / a^2"),
]


class YangMills(NonAbelianField):
    """S = -(beta / N) sum Re tr P, with SU(N) links under the normalised Haar measure.

    It is solved exactly in two dimensions.
    """

    reweightable = ("beta",)
    featured = "plaquette"
    quenched = True

    def __init__(
        self,
        *,
        shape: Torus,
        N: Colours,
        beta: Beta,
        wilson_loops: WilsonLoops = None,
        flow_time: FlowTime = None,
    ) -> None:
        if flow_time and len(shape) != 4:
            raise InputError(f"The Wilson flow needs four extents, not the shape {shape}. Omit `flow_time`.")
        loops = chosen_loops(wilson_loops, CREUTZ_LOOPS, shape)
        copies = COPIES + 2 * len({side for loop in loops for side in loop})
        size = 8 * N * N * len(shape) * math.prod(shape)
        require_memory(copies * size, f"SU({N}) on {shape}", "Choose a smaller shape.")
        super().__init__(Geometry.grid(shape), N, {"beta": beta})
        self.wilson_loops = loops
        self.flow = WilsonFlow(flow_time) if flow_time else None
        if self.flow:
            self.sectors = ("charge_sector",)
            self.measuring_sweeps = SWEEPS_PER_STAGE * len(self.flow.stages) * len(self.flow.times[1:])

    def plaquette_coupling(self, at: Couplings) -> float:
        return at["beta"]

    def terms(self, x: Tensor) -> Named:
        return {"plaquette_sum": self.traces(x).sum(0)}

    def action(self, terms: Named, at: Couplings) -> Tensor:
        return -at["beta"] * terms["plaquette_sum"]

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        measured = {"plaquette": terms["plaquette_sum"] / self.links.plaquette_count}
        tiles = LinkTiles.of(self.links, self.N)
        if self.wilson_loops:
            means = tiles.wilson_loops(tiles.tiled(x), self.wilson_loops)
            for sides, mean in zip(self.wilson_loops, means, strict=True):
                measured[loop_name(*sides)] = mean[: len(x)].to(x.device)
        return measured | self._polyakov_loops(x) | (self.flow.measure(tiles, x) if self.flow else {})

    def lightened(self) -> Self:
        unflowed = copy.copy(self)
        unflowed.flow = None
        return unflowed

    def _polyakov_loops(self, x: Tensor) -> Named:
        winding = reduce(torch.matmul, self.space.matrices(x)[:, 0].unbind(1))
        loops = winding.diagonal(0, -2, -1).mean(-1).to(torch.complex128)
        mean, axes = loops.flatten(1).mean(1), range(1, loops.ndim)
        pairs = torch.stack([(loops * loops.roll(1, axis).conj()).real for axis in axes], 1)
        return {
            "polyakov_loop": mean.real,
            "abs_polyakov_loop": mean.abs(),
            "polyakov_pair": pairs.flatten(1).mean(1),
        }

    def averaged(self, measured: Named, terms: Named, at: Couplings) -> Named:
        if "charge" not in measured:
            return measured
        charge = measured["charge"]
        return measured | {"charge_squared": charge.square(), "charge_sector": charge.round()}

    def derive(self, means: Means, at: Couplings) -> Means:
        derived: Means = {name: means[name] for name in ("log_z", "plaquette") if name in means}
        if self.flow:
            derived["t0"] = self.flow.scale(means["flowed_energy"], self.N)
            derived |= {name: means[name] for name in ("charge", "charge_squared")}
            derived["topological_susceptibility"] = means["charge_squared"] / self.links.volume
        return derived | creutz_ratios(self.wilson_loops, means) | means

    def exact(self, at: Couplings) -> dict[str, float]:
        known = dict.fromkeys(["polyakov_loop", *["charge"] * bool(self.flow)], 0.0)
        if self.links.dimensions > 2:
            return known
        solved = Characters(self.N, self.links.volume, at["beta"])
        known |= {loop_name(a, b): solved.wilson_loop(a * b) for a, b in self.wilson_loops}
        known |= {
            "log_z": solved.log_z,
            "plaquette": solved.wilson_loop(1),
            "polyakov_pair": solved.polyakov_pair(self.extents[0]),
        }
        return with_exact_ratios(self.wilson_loops, known)

    def defaults(self) -> dict[str, Any]:
        # On a small lattice, `plaquette` refuses an SU(3) field that is colder than this.
        warm = self.N == 2 or self.couplings["beta"] <= 100 * self.links.volume**0.4
        return {
            "sampler": "plaquette" if self.links.dimensions == 2 and warm else "heat-bath",
            "chain": "heat-bath",
        }
