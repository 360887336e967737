"""Metropolis, Wolff, hybrid Monte Carlo and parallel tempering."""

import math
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from torch import Tensor

from nelsa import (
    Circle,
    Continuous,
    GaugeField,
    InputError,
    Lattice,
    Local,
    LocalField,
    MarkovChain,
    Target,
    Walker,
)
from nelsa.toolkit import Choice, build
from nelsa_samplers.chains.exchange import ExchangeWalker, compiles
from nelsa_samplers.chains.field_walkers import AngleWalker, MatterWalker, VectorWalker
from nelsa_samplers.chains.hybrid import HybridWalker
from nelsa_samplers.chains.walker import CompiledWalker

# The cost of changing one site, at most, in the hottest replica: well into the disordered phase.
HOTTEST_FLIP_COST = 2.0
HOTTEST_FIELD = 0.5
# About a second's work, in sites drawn by a network.
WORK_AT_ONCE = 2**25
# Smaller lattices take no less time.
SMALLEST_SIZE = 64
# What Python adds to a trajectory by autograd, and to any replica that it steps, in sites drawn.
AUTOGRAD_OVERHEAD, REPLICA_OVERHEAD = 45_000, 2000

Sweeps = Annotated[int, Field(ge=1, le=10**6, description="Sweeps of the lattice between samples")]
Thermalization = Annotated[
    int | None,
    Field(ge=0, le=10**9, description="Samples discarded; by default 50 autocorrelation times or more"),
]
Trajectories = Annotated[int, Field(ge=1, le=10**6, description="Trajectories between samples")]
Span = Annotated[float, Field(gt=0, le=1e6)]
Length = Annotated[
    Span | None, Field(description="A trajectory's mean length; by default set by the field's size")
]
StepSize = Annotated[
    Span | None, Field(description="By default tuned, so that 3 in 4 trajectories are accepted")
]
Updates = Annotated[Choice, Field(description="The chain that each replica runs: metropolis, wolff or hmc")]
Hottest = Annotated[
    float | None, Field(gt=0, le=1, description="The hottest replica's beta over the model's")
]
Replicas = Annotated[
    int | None, Field(ge=2, le=1024, description="By default, enough for frequent exchanges")
]


def _sweep_cost(lattice: Lattice, kind: type[Walker], compiled: bool, clusters: bool) -> float:
    """In draws of a network, as measured on lattices of 16 to 1,024 sites."""
    size = max(SMALLEST_SIZE, lattice.space.size)
    if isinstance(lattice, Local):
        bonds_per_site = len(lattice.geometry.bonds) / lattice.space.size
        return (3 if clusters else 1.5) * max(1, bonds_per_site / 3)
    if kind is MatterWalker:
        # Each group of moves evaluates the whole action.
        return 100 + size / 2
    if kind is not HybridWalker:
        return 1.5
    return 5 if compiled else AUTOGRAD_OVERHEAD / size + (200 if isinstance(lattice, GaugeField) else 10)


class Chain(MarkovChain):
    """Makes walkers of one `kind`, with its `settings`."""

    concurrent = True

    def __init__(self, lattice: Lattice, thermalization: int | None, kind: Any, **settings: Any) -> None:
        super().__init__()
        # In a tuple, so that the lattice is not saved with the sampler.
        self._lattice = (lattice,)
        self.thermalization = thermalization
        self.kind = kind
        self.settings = settings | ({"cache": {}} if kind is CompiledWalker else {})
        self.compiled = isinstance(lattice, Local | LocalField) or getattr(lattice, "quenched", False)
        sweeps = max(settings.get("sweeps", 1), settings.get("cluster_sweeps", 1))
        self.cost = sweeps * _sweep_cost(lattice, kind, self.compiled, "cluster_sweeps" in settings)

    def walker(self, start: Tensor) -> Walker:
        return self.kind(self._lattice[0], start, **self.settings)

    def batch_limit(self) -> int:
        lattice = self._lattice[0]
        sites = max(SMALLEST_SIZE, lattice.space.size) * (1 if isinstance(lattice, Local) else 8)
        return max(1, int(WORK_AT_ONCE / (self.cost * sites)))

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | ({} if self.compiled else {"sample": {"n": 20_000}})

    def check(self, target: Target) -> None:
        if target.bias is not None:
            raise InputError(
                "Cluster updates and replica exchange need a local action, which a multicanonical bias is "
                "not. Use 'metropolis', on a discrete model."
            )


class Metropolis(Chain):
    """Metropolis updates of one variable at a time. A continuous one's step is tuned during thermalisation.

    After each sample's sweeps, a global change such as the spin flip is proposed too, so that an ordered
    model visits all of its phases. With fermions, groups of moves face a second test, on the determinant.
    """

    def __init__(
        self,
        lattice: Local | LocalField | GaugeField,
        *,
        sweeps: Sweeps = 1,
        thermalization: Thermalization = None,
    ) -> None:
        kind: type[Walker] = CompiledWalker
        if isinstance(lattice, GaugeField):
            kind = AngleWalker if lattice.quenched else MatterWalker
        elif isinstance(lattice, LocalField):
            kind = AngleWalker if lattice.angular else VectorWalker
        super().__init__(lattice, thermalization, kind, sweeps=sweeps)

    def check(self, target: Target) -> None:
        if self.kind is not CompiledWalker:
            super().check(target)


class Wolff(Chain):
    """Single-cluster updates (Wolff, Phys. Rev. Lett. 62, 361). A field enters through a Metropolis test.

    The number of clusters in a sweep is fixed during thermalisation. With frustrated bonds the updates
    are right, but slow to mix. Continuous fields are reflected along a random axis, and real ones also
    get Metropolis sweeps (Brower and Tamayo, Phys. Rev. Lett. 62, 1087).
    """

    def __init__(
        self, lattice: Local | LocalField, *, sweeps: Sweeps = 1, thermalization: Thermalization = None
    ) -> None:
        if isinstance(lattice, LocalField):
            super().__init__(lattice, thermalization, VectorWalker, sweeps=sweeps, cluster_sweeps=sweeps)
            return
        super().__init__(lattice, thermalization, CompiledWalker, cluster_sweeps=sweeps)
        pair = lattice.interactions(Target.of(lattice)).pair
        if not np.array_equal(pair, np.where(np.eye(len(pair)), pair[0, 0], pair[0, 1])):
            raise InputError(
                "'wolff' needs bond energies that depend only on whether two states are equal, as in the "
                "Ising and Potts models. These would fit: metropolis, tempering."
            )


class HybridMonteCarlo(Chain):
    """Leapfrog trajectories with a Metropolis test (Duane et al., Phys. Lett. B 195, 216).

    Lengths vary by half and steps by a fifth, at random. Fermions enter through their exact determinant.
    """

    def __init__(
        self,
        lattice: Continuous,
        *,
        length: Length = None,
        step_size: StepSize = None,
        trajectories: Trajectories = 1,
        thermalization: Thermalization = None,
    ) -> None:
        length = length or (1.5 if isinstance(lattice.space, Circle) else 3 * lattice.spread)
        super().__init__(
            lattice, thermalization, HybridWalker, sweeps=trajectories, length=length, step_size=step_size
        )
        self.length = length
        # Autograd holds Python's lock, for which two chains would only wait.
        self.concurrent = self.compiled


class Tempering(Chain):
    """Parallel tempering (Hukushima and Nemoto, cond-mat/9512035), on a geometric ladder of temperatures.

    Only the replica at the model's own temperature is recorded.
    """

    def __init__(
        self,
        lattice: Local | Continuous,
        *,
        updates: Updates = Choice(name="metropolis"),  # noqa: B008
        hottest: Hottest = None,
        replicas: Replicas = None,
        thermalization: Thermalization = None,
    ) -> None:
        chain, filled = build("sampler", updates, lattice=lattice)
        if not isinstance(chain, Metropolis | Wolff | HybridMonteCarlo):
            raise InputError(
                f"'tempering' cannot run '{filled.name}' in its replicas. Use metropolis, wolff or hmc."
            )
        if isinstance(lattice, Local):
            cost = lattice.interactions(Target.of(lattice)).flip_cost
            hottest = hottest or HOTTEST_FLIP_COST / max(cost, HOTTEST_FLIP_COST / 0.8)
        hottest = hottest or HOTTEST_FIELD
        # Neighbours overlap when ln(beta) differs by about 1 / sqrt(V C), with the specific heat C near 1/2.
        replicas = replicas or min(1024, 2 + int(-math.log(hottest) * math.sqrt(lattice.space.size / 2)))
        super().__init__(lattice, thermalization, chain.kind, **chain.settings)
        self.updates, self.hottest, self.replicas = filled, hottest, replicas
        self.ladder = np.geomspace(1, hottest, replicas)
        self.compiled = isinstance(lattice, Local) or compiles(chain.kind, isinstance(lattice.space, Circle))
        overhead = 0 if self.compiled else REPLICA_OVERHEAD / max(SMALLEST_SIZE, lattice.space.size)
        self.concurrent, self.cost = self.compiled, replicas * (chain.cost + overhead)

    def walker(self, start: Tensor) -> Walker:
        make = partial(self.kind, self._lattice[0], start, **self.settings)
        return (
            make(ladder=self.ladder)
            if self.kind is CompiledWalker
            else ExchangeWalker([make() for _ in self.ladder], self.ladder)
        )
