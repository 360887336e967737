"""Paths of gauge fields that begin at a chain in equilibrium. Their mean weight is a ratio of two Z."""

import numpy as np
import torch
from torch import Tensor

from nelsa import InputError, LinkField, MarkovChain, RunError, Target
from nelsa.toolkit import Choice, LaneUpdate, TiledReplicas, WithDefect, build, check_interrupts
from nelsa_samplers.sequential.members import UPDATES_AT_ONCE
from nelsa_samplers.sequential.paths import SMALLEST_POPULATION, Path

# Ordered and random starts must agree within so many standard errors. Members then get a multiple of the
# moves that this took, which raises what is left of their start to that power.
AGREEMENT, SAFETY = 2.5, 3
FEWEST_MOVES, MOST_MOVES = 4, 2**13
# A population that is worth Python's overhead has so many variables, and fills the lanes.
USUAL_VARIABLES, LANES = 2**16, 16


class FromEquilibrium(Path):
    """Each member is the end of a heat-bath chain of its own, at the first position."""

    #: For messages: where it begins, and what to do if chains do not thermalise there.
    origin: str
    remedy: str

    def __init__(self, target: Target, rng: torch.Generator) -> None:
        super().__init__(target)
        tiles = USUAL_VARIABLES // target.lattice.space.size // LANES
        self.smallest_population = min(SMALLEST_POPULATION, LANES * max(1, tiles))
        self._start = self.at(self.first)
        self._chain: MarkovChain = build("sampler", Choice(name="heat-bath"), lattice=self._start.lattice)[0]
        self.thermalization = SAFETY * self._moves_to_agree(rng)

    def begin(self, n: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
        x = self._moved(self._ordered(n, rng), self.thermalization, rng)
        return x, x.new_zeros(n, dtype=torch.float64)

    def _ordered(self, n: int, rng: torch.Generator) -> Tensor:
        space = self.target.lattice.space
        return space.ordered().to(rng.device).expand(n, *space.shape)

    def _moved(self, x: Tensor, moves: int, rng: torch.Generator) -> Tensor:
        update, start = self._chain.update(len(x)), self._start
        assert isinstance(update, LaneUpdate)
        ones, most = np.ones(len(x)), max(1, UPDATES_AT_ONCE // x.numel())
        replicas, program = TiledReplicas(update.encode(x), ones, ones, len(x)), update.program(start)
        for done in range(0, moves, most):
            check_interrupts()
            replicas.cool(program, np.full(1 + min(most, moves - done), start.scale), ones, rng)
        return update.samples(update.decode(replicas.states()).to(rng.device), rng)

    def _moves_to_agree(self, rng: torch.Generator) -> int:
        count, done = 2 * self.smallest_population, 0
        x = torch.cat([self._ordered(count, rng), self.target.lattice.space.random(count, rng)])
        while done < MOST_MOVES:
            x, done = self._moved(x, more := max(FEWEST_MOVES, done // 2), rng), done + more
            cold, hot = self._witnesses(x).split(count, 1)
            errors = ((cold.var(1) + hot.var(1)) / count).sqrt()
            if ((cold - hot).mean(1).abs() <= AGREEMENT * errors).all():
                return done
        raise RunError(
            f"'sequential' cannot start from {self.origin}: after {done:,} moves there, chains from "
            f"ordered and from random links still disagree. {self.remedy}"
        )

    def _witnesses(self, x: Tensor) -> Tensor:
        """The action, the gap, and the size of each topological charge."""
        lattice, at = self.target.lattice, self.target.at
        found = [self.target.action(terms := lattice.terms(x)), self.gap(x)]
        if lattice.sectors:
            measured = lattice.averaged(lattice.measure(x, terms, at), terms, at)
            found += [measured[name].abs().double() for name in lattice.sectors]
        return torch.stack(found)


class FromCoupling(FromEquilibrium):
    """From another `beta`, which may be the larger one."""

    remedy = "Choose a smaller `from_beta`, or open the boundary with `defect`."

    def __init__(self, target: Target, beta: float, rng: torch.Generator) -> None:
        self.origin = f"beta = {beta:g}"
        assert isinstance(target.lattice, LinkField)
        self.first = beta / target.lattice.plaquette_coupling(target.at)
        super().__init__(target, rng)


class FromOpenBoundary(FromEquilibrium):
    """Closes an opening through which the charge changes freely (Bonanno et al., arXiv:2510.25704)."""

    cools, origin = False, "the open boundary"
    remedy = "Choose a larger `defect`, or a smaller beta."

    def __init__(self, target: Target, opened: WithDefect, rng: torch.Generator) -> None:
        self.opened = opened
        super().__init__(target, rng)

    def at(self, position: float) -> Target:
        return Target(self.opened, {**self.target.at, "defect": position})

    def gap(self, x: Tensor) -> Tensor:
        return -self.opened.plaquette_coupling(self.target.at) * self.opened.terms(x)["defect_sum"]


def opened(lattice: LinkField, side: int) -> WithDefect:
    """The defect is the plaquettes of the links that close the time axis, within a spatial cube."""
    if side > (widest := max(lattice.extents[1:])):
        raise InputError(f"`defect` is {side}, but {widest} already opens the whole boundary. Use that.")
    time, *space = np.indices(lattice.extents)
    cut = np.flatnonzero((time == time.max()) & (np.max(space, 0) < side))
    marked = np.zeros(lattice.links.plaquette_count, bool)
    marked[lattice.links.staple_plaquettes[cut]] = True
    return WithDefect(lattice, marked)
