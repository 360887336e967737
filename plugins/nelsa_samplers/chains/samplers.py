"""Metropolis, Wolff and parallel tempering."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from torch import Tensor

from nelsa import Choice, InputError, Local, MarkovChain, Target, Walker, build
from nelsa_samplers.chains.walker import CompiledWalker

# The cost of changing one site, at most, in the hottest replica: well into the disordered phase.
HOTTEST_FLIP_COST = 2.0

Sweeps = Annotated[int, Field(ge=1, le=10**6, description="Sweeps of the lattice between samples")]
Thermalization = Annotated[
    int | None,
    Field(ge=0, le=10**9, description="Samples discarded; by default 100 autocorrelation times or more"),
]
Updates = Annotated[Choice, Field(description="The chain that each replica runs: metropolis or wolff")]
Hottest = Annotated[
    float | None, Field(gt=0, le=1, description="The hottest replica's beta over the model's")
]
Replicas = Annotated[
    int | None, Field(ge=2, le=1024, description="By default, enough for frequent exchanges")
]


class CompiledChain(MarkovChain):
    concurrent = True

    def __init__(self, lattice: Local, thermalization: int | None, **updates: Any) -> None:
        super().__init__()
        self.thermalization, self.space, self.walker_settings = thermalization, lattice.space, updates

    def walker(self, start: Tensor) -> Walker:
        return CompiledWalker(self.space, start, **self.walker_settings)

    def check(self, target: Target) -> None:
        if target.bias is not None:
            raise InputError(
                "Cluster updates and replica exchange need a local action, which a multicanonical bias is "
                "not. Use 'metropolis'."
            )


class Metropolis(CompiledChain):
    """Single-site Metropolis sweeps.

    After each sample's sweeps, a relabelling of all the states, such as the spin flip, is proposed too,
    so that an ordered model visits all of its phases.
    """

    def __init__(self, lattice: Local, *, sweeps: Sweeps = 1, thermalization: Thermalization = None) -> None:
        super().__init__(lattice, thermalization, sweeps=sweeps)

    def check(self, target: Target) -> None:
        """Every target will do."""


class Wolff(CompiledChain):
    """Single-cluster updates (Wolff, Phys. Rev. Lett. 62, 361). A field enters through a Metropolis test.

    The number of clusters in a sweep is fixed during thermalisation. With frustrated bonds the updates
    are right, but slow to mix.
    """

    def __init__(self, lattice: Local, *, sweeps: Sweeps = 1, thermalization: Thermalization = None) -> None:
        super().__init__(lattice, thermalization, cluster_sweeps=sweeps)
        pair = lattice.interactions(Target.of(lattice)).pair
        if not np.array_equal(pair, np.where(np.eye(len(pair)), pair[0, 0], pair[0, 1])):
            raise InputError(
                "'wolff' needs bond energies that depend only on whether two states are equal, as in the "
                "Ising and Potts models. These would fit: metropolis, tempering."
            )


class Tempering(CompiledChain):
    """Parallel tempering (Hukushima and Nemoto, cond-mat/9512035), on a geometric ladder of temperatures.

    Only the replica at the model's own temperature is recorded.
    """

    def __init__(
        self,
        lattice: Local,
        *,
        updates: Updates = Choice(name="metropolis"),  # noqa: B008
        hottest: Hottest = None,
        replicas: Replicas = None,
        thermalization: Thermalization = None,
    ) -> None:
        chain, filled = build("sampler", updates, lattice=lattice)
        if not isinstance(chain, Metropolis | Wolff):
            raise InputError(
                f"'tempering' cannot run '{filled.name}' in its replicas. Use metropolis or wolff."
            )
        cost = lattice.interactions(Target.of(lattice)).flip_cost
        hottest = hottest or HOTTEST_FLIP_COST / max(cost, HOTTEST_FLIP_COST / 0.8)
        # Neighbours overlap when ln(beta) differs by about 1 / sqrt(V C), with the specific heat C near 1/2.
        replicas = replicas or min(1024, 2 + int(-math.log(hottest) * math.sqrt(lattice.space.size / 2)))
        super().__init__(
            lattice, thermalization, **chain.walker_settings, ladder=np.geomspace(1, hottest, replicas)
        )
        self.updates, self.hottest, self.replicas = filled, hottest, replicas
