"""Metropolis, hybrid Monte Carlo and parallel tempering."""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from nelsa import Continuous, GaugeField, InputError, Lattice, Local, LocalField, MarkovChain, Target, Update
from nelsa.toolkit import Choice, build
from nelsa_samplers.chains.field_updates import AngleUpdate, MatterUpdate, VectorUpdate
from nelsa_samplers.chains.general import GeneralMetropolis, depth_for
from nelsa_samplers.chains.hybrid import HybridUpdate, has_compiled_force
from nelsa_samplers.chains.spin_updates import SpinUpdate

# The cost of changing one site, at most, in the hottest replica: well into the disordered phase.
HOTTEST_FLIP_COST = 2.0
HOTTEST_FIELD = 0.5
# What Python adds to a trajectory by autograd, and to one evaluation of the action, in spins drawn.
AUTOGRAD_OVERHEAD, ACTION_OVERHEAD = 360_000, 25_000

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
Updates = Annotated[
    Choice | None,
    Field(description="Each replica's chain; metropolis, or hmc for a continuous model with no local action"),
]
Hottest = Annotated[
    float | None, Field(gt=0, le=1, description="The hottest replica's beta over the model's")
]
Replicas = Annotated[
    int | None, Field(ge=2, le=1024, description="By default, enough for frequent exchanges")
]


class BundledChain(MarkovChain):
    """Makes its updates with `make`. `cost` was measured on lattices of 16 to 1,024 sites."""

    def __init__(
        self, make: Callable[[int], Update], thermalization: int | None, cost: float, overhead: float = 0.0
    ) -> None:
        super().__init__()
        self._make, self.thermalization, self.cost, self.overhead = make, thermalization, cost, overhead
        # Python's overhead comes with its lock, for which two chains would only wait.
        self.concurrent = self.compiled = not overhead

    def update(self, replicas: int) -> Update:
        return self._make(replicas)

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | ({} if self.compiled else {"sample": {"n": 20_000}})

    def check(self, target: Target) -> None:
        if target.bias is not None:
            raise InputError(
                "Cluster updates and replica exchange need a local action, which a multicanonical bias is "
                "not. Use 'metropolis', on a discrete model."
            )


def _bond_factor(lattice: Local) -> float:
    return max(1, len(lattice.geometry.bonds) / lattice.space.size / 3)


class Metropolis(BundledChain):
    """Metropolis updates of one variable at a time. A continuous one's step is tuned during thermalisation.

    After each sample's sweeps, a global change such as the spin flip is proposed too, so that an ordered
    model visits all of its phases. With fermions, groups of moves face a second test, on the determinant.
    A model with no local action pays its whole action for each move, which suits small lattices only.
    """

    def __init__(
        self, lattice: Lattice, *, sweeps: Sweeps = 1, thermalization: Thermalization = None
    ) -> None:
        make: Any
        space, cost, calls = lattice.space, 1.5, 0.0
        match lattice:
            case Local():
                make, cost = partial(SpinUpdate, lattice, {}), cost * _bond_factor(lattice)
            case LocalField(angular=False):
                make = partial(VectorUpdate, lattice)
            case LocalField() | GaugeField(quenched=True):
                make = partial(AngleUpdate, lattice)
            case GaugeField():
                # Each group of moves evaluates the whole action.
                make, cost, calls = partial(MatterUpdate, lattice), space.size / 2, space.work / 250
            case _:
                make, cost = partial(GeneralMetropolis, lattice), math.prod(space.sites) / 2
                calls = 1 + math.prod(space.sites) / depth_for(space.size)
        overhead = calls * ACTION_OVERHEAD / space.work
        super().__init__(partial(make, sweeps=sweeps), thermalization, sweeps * cost, sweeps * overhead)
        # The determinant releases Python's lock.
        self.concurrent |= isinstance(lattice, GaugeField)

    def check(self, target: Target) -> None:
        if not target.lattice.space.countable:
            super().check(target)


class HybridMonteCarlo(BundledChain):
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
        self.length = length or (1.5 if lattice.space.compact else 3 * lattice.spread)
        make = partial(HybridUpdate, lattice, trajectories, self.length, step_size)
        cost, overhead = 5, 0.0
        if not has_compiled_force(lattice):
            cost = 200 if isinstance(lattice, GaugeField) else 10
            overhead = AUTOGRAD_OVERHEAD / lattice.space.work
        super().__init__(make, thermalization, trajectories * cost, trajectories * overhead)


class Tempering(BundledChain):
    """Parallel tempering (Hukushima and Nemoto, cond-mat/9512035), on a geometric ladder of temperatures.

    Only the replica at the model's own temperature is recorded.
    """

    def __init__(
        self,
        lattice: Lattice,
        *,
        updates: Updates = None,
        hottest: Hottest = None,
        replicas: Replicas = None,
        thermalization: Thermalization = None,
    ) -> None:
        smooth = isinstance(lattice, Continuous) and not isinstance(lattice, LocalField | GaugeField)
        updates = updates or Choice(name="hmc" if smooth else "metropolis")
        chain, filled = build("sampler", updates, lattice=lattice)
        if not isinstance(chain, MarkovChain) or len(chain.ladder) > 1:
            raise InputError(
                f"'tempering' cannot run '{filled.name}' in its replicas. Use a Markov chain of one replica, "
                "such as metropolis, wolff or hmc."
            )
        if isinstance(lattice, Local):
            cost = lattice.interactions(Target.of(lattice)).flip_cost
            hottest = hottest or HOTTEST_FLIP_COST / max(cost, HOTTEST_FLIP_COST / 0.8)
        hottest = hottest or HOTTEST_FIELD
        # Neighbours overlap when ln(beta) differs by about 1 / sqrt(V C), with the specific heat C near 1/2.
        replicas = replicas or min(1024, 2 + int(-math.log(hottest) * math.sqrt(lattice.space.size / 2)))
        super().__init__(chain.update, thermalization, chain.cost, chain.overhead)
        self.updates, self.hottest, self.replicas = filled, hottest, replicas
        self.ladder, self.concurrent = np.geomspace(1, hottest, replicas).tolist(), chain.concurrent
