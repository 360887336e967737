"""Metropolis, the heat bath, hybrid Monte Carlo and parallel tempering."""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from nelsa import Continuous, InputError, Lattice, LinkField, Local, LocalField, MarkovChain, Target, Update
from nelsa.toolkit import Choice, build
from nelsa_samplers.chains.general import GeneralMetropolis, depth_for
from nelsa_samplers.chains.hybrid import HybridUpdate, has_compiled_force
from nelsa_samplers.chains.ladder import default_hottest, default_replicas
from nelsa_samplers.chains.link_hybrid import LinkHybrid, usual_steps
from nelsa_samplers.chains.link_sizes import fills_lanes, sample_defaults
from nelsa_samplers.chains.link_sweeps import LinkSweeps
from nelsa_samplers.chains.matter import MatterUpdate
from nelsa_samplers.chains.sweeps import FieldSweeps, Schedule, SpinSweeps

# What Python adds to a trajectory by autograd, and to one evaluation of the action, in spins drawn.
AUTOGRAD_OVERHEAD, ACTION_OVERHEAD = 360_000, 25_000
# The same, for a trajectory of SU(N) links.
TILING_OVERHEAD = 150_000
# In lanes, measuring and storing a sample takes about as long as so many sweeps of one replica.
LONGEST_SPACING = 8
# Replicas that fill the lanes cost about so many times less than `cost`.
LANE_GAIN = 5
# By default, a run that keeps all its temperatures has at most about so many bytes of configurations.
MOST_KEPT_BYTES = 2e9

Sweeps = Annotated[int, Field(ge=1, le=10**6, description="Sweeps of the lattice between samples")]
LocalSweeps = Annotated[
    int | None,
    Field(ge=1, le=10**6, description="Sweeps between samples; by default 2 tau, from 1 to 8"),
]
Overrelaxation = Annotated[
    int | None,
    Field(
        ge=0,
        le=1000,
        description="Such sweeps after each sweep; by default 2; 1 for a real scalar, 4 for SU(N)",
    ),
]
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
KeepAll = Annotated[bool, Field(description="Also store the samples of the hotter replicas")]


class BundledChain(MarkovChain):
    """Makes its updates with `make`. `cost` was measured on lattices of 16 to 1,024 sites."""

    def __init__(
        self, make: Callable[[int], Update], thermalization: int | None, cost: float, overhead: float = 0.0
    ) -> None:
        super().__init__()
        self._make, self.thermalization, self.cost, self.overhead = make, thermalization, cost, overhead
        # Python's overhead comes with its lock, for which two chains would only wait.
        self.concurrent = self.compiled = not overhead
        self._sample: dict[str, Any] = {}

    def update(self, replicas: int) -> Update:
        return self._make(replicas)

    def defaults(self) -> dict[str, Any]:
        sample = self._sample or ({} if self.compiled else {"n": 20_000})
        return super().defaults() | ({"sample": sample} if sample else {})

    def check(self, target: Target) -> None:
        if target.bias is not None:
            raise InputError(
                "Cluster updates and replica exchange need a local action, which a multicanonical bias is "
                "not. Use 'metropolis', on a discrete model."
            )


def _bond_factor(lattice: Local) -> float:
    return max(1, len(lattice.geometry.bonds) / lattice.space.size / 3)


class LocalChain(BundledChain):
    """Sweeps of a model with a local action, with the replicas in lanes. `cost` is that of a lone replica."""

    def _in_lanes(
        self,
        lattice: Local | LocalField | LinkField,
        heat_bath: bool,
        sweeps: int | None,
        overrelaxation: int | None,
        thermalization: int | None,
    ) -> None:
        update: Any
        if isinstance(lattice, Local):
            _refuse_overrelaxation(overrelaxation)
            update, cost = SpinSweeps, (lattice.space.q if heat_bath else 1.5) * _bond_factor(lattice)
        elif isinstance(lattice, LinkField) and lattice.space.element:
            self.overrelaxation = overrelaxation = 4 if overrelaxation is None else overrelaxation
            update, cost = LinkSweeps, 0.5 * (2 + overrelaxation)
        else:
            # Over-relaxation of a direction needs no test. That of one real number does, and costs more.
            turns = lattice.space.compact or lattice.space.size > lattice.geometry.volume
            self.overrelaxation = overrelaxation = 1 + turns if overrelaxation is None else overrelaxation
            update, cost = FieldSweeps, (4 if heat_bath else 1) + overrelaxation * (0.25 if turns else 3)
        make = partial(update, lattice, Schedule(heat_bath, sweeps or 1, overrelaxation or 0), {})
        super().__init__(make, thermalization, (sweeps or 1) * cost)
        self.in_lanes, self.longest_spacing = True, 1 if sweeps else LONGEST_SPACING
        if update is LinkSweeps:
            self._fit_to_links(lattice, 1 + self.overrelaxation, spaced=not sweeps)  # type: ignore[arg-type]
        self._sample = sample_defaults(lattice, self.cost * max(2, self.shortest_spacing) / LANE_GAIN)

    def _fit_to_links(self, lattice: LinkField, sweeps: int, spaced: bool) -> None:
        self.fills_lanes = fills_lanes(lattice)
        if spaced:
            # The moves between two samples take at least half as long as a measurement.
            self.shortest_spacing = math.ceil(lattice.measuring_sweeps / sweeps / 2)
            self.longest_spacing = max(self.longest_spacing, self.shortest_spacing)

    def check(self, target: Target) -> None:
        if not target.lattice.space.countable:
            super().check(target)


def _refuse_overrelaxation(count: int | None) -> None:
    if count:
        raise InputError(
            "Over-relaxation needs continuous variables with a local action, as in phi4, xy and u1. "
            "Omit `overrelaxation`."
        )


class Metropolis(LocalChain):
    """Metropolis updates of one variable at a time. A continuous one's step is tuned during thermalisation.

    After each sample's sweeps, a global change such as the spin flip is proposed too, so that an ordered
    model visits all of its phases. With fermions, groups of moves face a second test, on the determinant.
    A model with no local action pays its whole action for each move, which suits small lattices only.
    """

    def __init__(
        self,
        lattice: Lattice,
        *,
        sweeps: LocalSweeps = None,
        overrelaxation: Overrelaxation = None,
        thermalization: Thermalization = None,
    ) -> None:
        if isinstance(lattice, Local | LocalField) or (isinstance(lattice, LinkField) and lattice.quenched):
            self._in_lanes(lattice, False, sweeps, overrelaxation, thermalization)
            return
        _refuse_overrelaxation(overrelaxation)
        make: Any
        space, sweeps = lattice.space, sweeps or 1
        if isinstance(lattice, LinkField) and not lattice.space.element:
            # Each group of moves evaluates the whole action.
            make, cost, calls = partial(MatterUpdate, lattice, sweeps, {}), space.size / 2, space.work / 250
        else:
            make, cost = partial(GeneralMetropolis, lattice, sweeps=sweeps), math.prod(space.sites) / 2
            calls = 1 + math.prod(space.sites) / depth_for(space.size)
        super().__init__(make, thermalization, sweeps * cost, sweeps * calls * ACTION_OVERHEAD / space.work)
        self.sweeps = sweeps
        # The determinant releases Python's lock.
        self.concurrent |= isinstance(lattice, LinkField)


class HeatBath(LocalChain):
    """Draws one variable at a time from its distribution given all others, and so has no step to tune.

    After each sample's sweeps, a global change such as the spin flip is proposed too.
    """

    def __init__(
        self,
        lattice: Local | LocalField | LinkField,
        *,
        sweeps: LocalSweeps = None,
        overrelaxation: Overrelaxation = None,
        thermalization: Thermalization = None,
    ) -> None:
        if isinstance(lattice, LinkField) and not lattice.quenched:
            raise InputError(
                "'heat-bath' needs a local action, which a gauge field with fermions lacks. These would fit: "
                "hmc, metropolis, tempering."
            )
        self._in_lanes(lattice, True, sweeps, overrelaxation, thermalization)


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
        update: Any = HybridUpdate
        cost, overhead = 5.0, 0.0
        if not has_compiled_force(lattice):
            cost = 200 if isinstance(lattice, LinkField) else 10
            overhead = AUTOGRAD_OVERHEAD / lattice.space.work
        elif isinstance(lattice, LinkField) and lattice.space.element:
            update, cost = LinkHybrid, usual_steps(lattice) / 5
            overhead = TILING_OVERHEAD / lattice.space.work
        make = partial(update, lattice, trajectories, self.length, step_size)
        super().__init__(make, thermalization, trajectories * cost, trajectories * overhead)
        self.concurrent |= update is LinkHybrid and overhead < cost
        self._sample = sample_defaults(lattice, self.sample_cost)


def replica_chain(driver: str, lattice: Lattice, updates: Choice | None) -> tuple[MarkovChain, Choice]:
    """The chain that moves the replicas of the sampler `driver`, and its choice with every default."""
    smooth = isinstance(lattice, Continuous) and not isinstance(lattice, LocalField | LinkField)
    chain, filled = build(
        "sampler", updates or Choice(name="hmc" if smooth else "metropolis"), lattice=lattice
    )
    if not isinstance(chain, MarkovChain) or len(chain.ladder) > 1:
        raise InputError(
            f"'{driver}' cannot run '{filled.name}' in its replicas. Use a Markov chain of one replica, "
            "such as metropolis, wolff or hmc."
        )
    return chain, filled


class Tempering(BundledChain):
    """Parallel tempering (Hukushima and Nemoto, cond-mat/9512035), on a geometric ladder of temperatures.

    The run's samples are those at the model's own temperature. With `keep_all`, those of the others are
    stored too, and an estimate at another beta starts from the nearest.
    """

    def __init__(
        self,
        lattice: Lattice,
        *,
        updates: Updates = None,
        hottest: Hottest = None,
        replicas: Replicas = None,
        keep_all: KeepAll = False,
        thermalization: Thermalization = None,
    ) -> None:
        chain, filled = replica_chain("tempering", lattice, updates)
        hottest = hottest or default_hottest(lattice)
        replicas = replicas or default_replicas(lattice, hottest)
        super().__init__(chain.update, thermalization, chain.cost, chain.overhead)
        self.updates, self.hottest, self.replicas = filled, hottest, replicas
        self.ladder, self.concurrent = np.geomspace(1, hottest, replicas).tolist(), chain.concurrent
        self.keep_all, self.in_lanes = keep_all, chain.in_lanes
        # One measurement serves the whole ladder, unless all of it is kept.
        share = 1 if keep_all else min(1, LONGEST_SPACING / replicas)
        self.longest_spacing = math.ceil(share * chain.longest_spacing)
        self._sample = sample_defaults(lattice, self.sample_cost / (LANE_GAIN if self.in_lanes else 1))
        stored = replicas * lattice.space.size * (1 if lattice.space.countable else 4)
        self._most_kept = 10 ** max(3, int(math.log10(MOST_KEPT_BYTES / stored)))

    def defaults(self) -> dict[str, Any]:
        usual = super().defaults()
        if self.keep_all:
            n = min(usual.get("sample", {}).get("n", 10**5), self._most_kept)
            return usual | {"sample": usual.get("sample", {}) | {"n": n}}
        return usual
