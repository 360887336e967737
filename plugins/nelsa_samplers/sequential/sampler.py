"""The sampler `sequential`."""

import copy
import itertools
import math
import threading
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

import nelsa
from nelsa import (
    Density,
    Draw,
    InputError,
    Lattice,
    LinkField,
    Local,
    NonAbelianField,
    Population,
    PopulationSampler,
    Target,
)
from nelsa.toolkit import (
    Choice,
    InputPath,
    LaneUpdate,
    PathSamples,
    Resumable,
    Snapshot,
    inverse_temperature,
    require_memory,
    single_threaded,
)
from nelsa_samplers.chains.samplers import Updates, replica_chain
from nelsa_samplers.sequential.annealing import Annealing
from nelsa_samplers.sequential.equilibrium import FromCoupling, FromOpenBoundary, opened
from nelsa_samplers.sequential.layers import trained_layers
from nelsa_samplers.sequential.paths import Bridge, FromNetwork, FromNoise, FromUniform, Path
from nelsa_samplers.sequential.plan import AIMED_FAMILIES, SEGMENTS, Plan, Planner
from nelsa_samplers.sequential.recombination import Search

# At the end of the path each member gives up to so many samples. They take half as many moves as the path.
SAMPLES_OF_A_MEMBER, FEWEST_MOVES_BETWEEN = 8, 4
USUAL_SAMPLES, MOST_STORED_NUMBERS = 2**16, 2**26
# On a bridge, each move computes the action and the update's tables anew, which takes as long as many sweeps.
SWEEPS_ON_A_BRIDGE = 4

Size = Annotated[int | None, Field(ge=2, le=2**24, description="Members; by default 8 families' worth")]
Moves = Annotated[
    int | None,
    Field(ge=SEGMENTS, le=10**7, description="Moves along the path; by default chosen by pilot populations"),
]
Start = Annotated[InputPath | None, Field(description="A run whose network draws the first members")]
FromBeta = Annotated[
    float | None, Field(gt=0, le=1e6, description="Start a gauge field in equilibrium at this beta")
]
Defect = Annotated[
    int | None, Field(ge=1, description="Start a gauge field with an open boundary, of so many sites a side")
]
Layers = Annotated[bool, Field(description="Smear SU(N) links between the moves, by trained layers")]
Generations = Annotated[
    int, Field(ge=0, le=10**6, description="Of a search for the ground state, after each population")
]
KeepAll = Annotated[bool, Field(description="Also store samples from along the path")]


class Sequential(PopulationSampler, Resumable):
    """Population annealing (Hukushima and Iba, AIP Conf. Proc. 690, 200), with any Markov update.

    Each population is cooled from infinite temperature, or from a network's draws, a little before each move.
    Members are copied or dropped by the weights that this gives them. The mean weight is Z, so ln Z is known
    along the whole path. With `from_beta` or `defect` it is a ratio of two Z, which `log_z_change` reports.
    """

    def __init__(
        self,
        lattice: Lattice,
        *,
        updates: Updates = None,
        population: Size = None,
        moves: Moves = None,
        start: Start = None,
        from_beta: FromBeta = None,
        defect: Defect = None,
        layers: Layers = False,
        keep_all: KeepAll = True,
        generations: Generations = 0,
    ) -> None:
        super().__init__()
        _check_gauge_settings(lattice, start, from_beta, defect, layers)
        if generations and not (isinstance(lattice, Local) and lattice.space.q == 2 and lattice.has_energy):
            raise InputError("The search for a ground state takes spins with two states. Omit `generations`.")
        self._generations = generations
        self.normalised = not (from_beta or defect)
        bridge: Any = None if lattice.space.compact or start else Bridge.of(lattice)
        if defect:
            bridge = opened(lattice, defect)  # type: ignore[arg-type]
            updates = updates or Choice.model_validate({"name": "heat-bath", "sweeps": SWEEPS_ON_A_BRIDGE})
        elif from_beta or (isinstance(lattice, NonAbelianField) and lattice.quenched):
            updates = updates or Choice(name="heat-bath")
        if isinstance(bridge, nelsa.LocalField):
            updates = updates or Choice.model_validate({"name": "metropolis", "sweeps": SWEEPS_ON_A_BRIDGE})
        chain, self.updates = replica_chain("sequential", bridge or lattice, updates)
        if layers and not isinstance(chain.update(1), LaneUpdate):
            raise InputError("The `layers` need the `updates` 'heat-bath' or 'metropolis'. Choose one.")
        # As plain attributes, these would put a second copy of the lattice into the run file.
        self._parts, self.concurrent = (chain, bridge), chain.concurrent
        self._population, self._moves, self._start = population, moves, start
        self._space, self._from_beta, self._layers = lattice.space, from_beta, layers
        on_path = keep_all and self.normalised and not bridge
        self.keeps_path = on_path and bool(inverse_temperature(Target.of(lattice)))
        self._anchor = nn.Buffer(torch.empty(0), persistent=False)
        #: By the couplings.
        self._paths: dict[str, Path] = {}
        self._plans: dict[str, Plan] = {}
        require_memory(32 * (population or 0) * lattice.space.size, "The population", "Choose a smaller one.")

    def defaults(self) -> dict[str, Any]:
        stored = self._space.size / (8 if self._space.countable else 1)
        return super().defaults() | {"sample": {"n": int(min(USUAL_SAMPLES, MOST_STORED_NUMBERS / stored))}}

    def check(self, target: Target) -> None:
        if target.bias is not None or target.scale != 1:
            raise InputError("'sequential' cools to the model itself. Omit train.strategies.")
        lattice = target.lattice
        if self._from_beta and isinstance(lattice, LinkField) and lattice.plaquette_coupling(target.at) <= 0:
            raise InputError("Annealing from `from_beta` needs a positive beta. Omit `from_beta`.")
        if self._start and not self._network_run.same_model(target.lattice):
            raise InputError(f"{self._start} is a run of another model. Only its couplings may differ.")

    @cached_property
    def _network_run(self) -> nelsa.Run:
        assert self._start is not None
        run = nelsa.open(self._start, str(self._anchor.device))
        if not isinstance(run.model.sampler, Density):
            raise InputError(
                f"{self._start} has no network to start from. Name a run of one, or omit `start`."
            )
        return run

    def _path(self, target: Target, rng: torch.Generator) -> Path:
        if self._start:
            run = self._network_run
            return FromNetwork(target, run.model.sampler, run.model.final_target(run.at), rng)  # type: ignore[arg-type]
        if self._from_beta:
            return FromCoupling(target, self._from_beta, rng)
        if (bridge := self._parts[1]) is None:
            return FromUniform(target)
        return FromNoise(target, bridge) if self.normalised else FromOpenBoundary(target, bridge, rng)

    @torch.no_grad()
    def _planned(self, target: Target) -> tuple[Path, Plan]:
        """The plan has a seed of its own. So it is the same for every draw, and needs no checkpoint."""
        key = repr(sorted(target.at.items()))
        with _planning, single_threaded():
            if key not in self._paths:
                self.check(target)
                path = self._path(target, rng := torch.Generator(self._anchor.device).manual_seed(0))
                if self._layers:
                    path.layers = trained_layers(path, self._parts[0], rng)
                if key not in self._plans:
                    self._plans[key] = Planner(path, self._parts[0], rng).plan(self._population, self._moves)
                self._paths[key] = path
        return self._paths[key], self._plans[key]

    def snapshot(self) -> Snapshot:
        """Its plans. The run that follows a trial takes them over, and needs no pilots."""
        return {key: plan._asdict() for key, plan in self._plans.items()}

    def restore(self, snapshot: Snapshot) -> None:
        self._plans |= {key: Plan(**plan) for key, plan in snapshot.items()}

    def samples_of_a_population(self, target: Target) -> int:
        return SAMPLES_OF_A_MEMBER * self._planned(target)[1].population

    def seconds_of_a_population(self, target: Target) -> float:
        plan = self._planned(target)[1]
        seconds = 1.5 * plan.moves * self._parts[0].seconds_of_a_move(self._space, plan.population)
        return seconds if plan.families > AIMED_FAMILIES / 2 else math.inf

    @torch.no_grad()
    def populate(self, n: int, target: Target, rng: torch.Generator) -> Population:
        path, plan = self._planned(target)
        update = self._parts[0].update(plan.population)
        annealing, kept = Annealing(path, update, plan.population, rng), []
        # The rungs take turns with the rows, from a random one on.
        turn = int(torch.randint(len(plan.rungs), (), generator=rng, device=rng.device))
        counts = np.bincount(plan.rungs[(turn + np.arange(n)) % len(plan.rungs)], minlength=plan.moves + 1)
        for done, stop in itertools.pairwise(plan.stops.tolist()):
            if self.keeps_path and counts[done]:
                kept.append(_path_samples(annealing, counts[done]))
            annealing.resample()
            if plan.tunings:
                update.restore(copy.deepcopy(plan.tunings[done * SEGMENTS // plan.moves]))
            annealing.advance(plan.positions[done + 1 : stop + 1])
        families = annealing.families()
        x = self._final_samples(annealing, n, plan)
        draw = Draw(x, -target.action(target.lattice.terms(x)) - annealing.log_z())
        on_path = PathSamples(*map(torch.cat, zip(*kept, strict=True))) if kept else None
        return Population(draw, families, self._lowest(annealing, target, rng), on_path)

    def _lowest(self, annealing: Annealing, target: Target, rng: torch.Generator) -> Tensor | None:
        if not self._generations or annealing.lowest is None:
            return annealing.lowest
        lattice = target.lattice
        assert isinstance(lattice, Local)
        states = torch.from_numpy(Search(lattice.interactions(target), rng).lowest(self._generations))
        found = lattice.space.from_states(states).view_as(annealing.lowest).to(annealing.lowest.device)
        both = torch.cat([annealing.lowest, found])
        return both[target.action(lattice.terms(both)).argmin()][None]

    def _final_samples(self, annealing: Annealing, n: int, plan: Plan) -> Tensor:
        annealing.resample(always=True)
        rounds = -(-n // plan.population)
        spacing, parts = max(FEWEST_MOVES_BETWEEN, plan.moves // (2 * max(rounds, SAMPLES_OF_A_MEMBER))), []
        for rows in np.array_split(np.arange(n), rounds):
            annealing.advance(np.ones(spacing))
            parts.append(annealing.members.configurations(annealing.pick(len(rows))))
        return torch.cat(parts)


_planning = threading.Lock()


def _check_gauge_settings(
    lattice: Lattice, start: object, from_beta: float | None, defect: int | None, layers: bool
) -> None:
    if sum(each is not None for each in (start, from_beta, defect)) > 1:
        raise InputError("`start`, `from_beta` and `defect` each say where annealing begins. Keep only one.")
    if (from_beta or defect or layers) and not (isinstance(lattice, LinkField) and lattice.quenched):
        raise InputError(
            "`from_beta`, `defect` and `layers` are for gauge fields without fermions. Omit them."
        )
    if layers and (defect or not isinstance(lattice, NonAbelianField)):
        raise InputError(
            "The `layers` smear SU(N) links while beta changes. Omit them for U(1) or a `defect`."
        )


def _path_samples(annealing: Annealing, count: int) -> PathSamples:
    x = annealing.members.configurations(annealing.pick(count))
    numbers = torch.tensor([annealing.position, annealing.log_z(), annealing.families()], dtype=torch.float64)
    return PathSamples(x, *numbers[:, None].expand(-1, count))
