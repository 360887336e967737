"""Multicanonical sampling."""

import math
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import nn

from nelsa import Batch, Context, Density, InputError, Local, MarkovChain, Sampler, Strategy, Target
from nelsa.toolkit import Bias
from nelsa_training.strategies.interpolated import Curriculum
from nelsa_training.strategies.ladder import Ladder

MOST_LEVELS = 2**16
SWEEPS_PER_STEP = 4096
# The Wang-Landau increment is 1 for this share of training, and then falls to FINAL_INCREMENT.
EXPLORING_SHARE = 0.3
FINAL_INCREMENT = 2e-3

Negative = Annotated[bool, Field(description="Also the high energies, which belong to beta < 0")]


class Multicanonical(Strategy):
    """Learns a bias that flattens the energy histogram (Berg and Neuhaus, Phys. Rev. Lett. 68, 9).

    One run then gives ln g(E), and observables at every beta. A Markov chain learns the bias as Wang and
    Landau do. A network learns every temperature, and is drawn from as a mixture of them whose shares
    are the bias.
    """

    def __init__(self, lattice: Local, sampler: Sampler, *, negative: Negative = True) -> None:
        super().__init__()
        self.at, self.negative = dict(lattice.couplings), negative
        self.flip_cost = lattice.interactions(Target.of(lattice)).flip_cost
        if self.flip_cost == 0:
            raise InputError("'multicanonical' needs an action that varies. Set beta to any value above 0.")
        self.volume, self.log_volume = lattice.space.size, lattice.space.log_volume
        self.low, self.step, count = _levels(lattice, self.flip_cost)
        self.table = nn.Buffer(torch.zeros(count, dtype=torch.float64))
        self.visited = nn.Buffer(torch.zeros(count, dtype=torch.bool))
        self.is_chain = isinstance(sampler, MarkovChain)
        self.curriculum = Curriculum()
        # Cold enough for the ground state to fill the ensemble, in units of the model's beta.
        self.coldest = (math.log(self.volume * lattice.space.q) + 2) / self.flip_cost
        self.hottest = -self.coldest if negative else 0.0

    def adjust_defaults(self, train: dict[str, Any], sample: dict[str, Any]) -> None:
        if self.is_chain:
            train.update(steps=100 * round(10 + self.log_volume / 12), batch=SWEEPS_PER_STEP)
            sample["n"] *= 4
        else:
            train.update(steps=4 * train["steps"], learning_rate=train["learning_rate"] / 2)
            # Each draw is scored on every rung.
            sample["n"] //= 1 if self.volume <= 64 else 5

    def wrap(self, sampler: Sampler) -> Sampler:
        if isinstance(sampler, Density):
            rungs = 4 + round(1.5 * math.sqrt(self.volume) * (1 + self.negative) / 2)
            return Ladder(sampler, self.hottest, self.coldest, rungs)
        if not self.is_chain:
            raise InputError("'multicanonical' needs a network with a density, or 'metropolis'.")
        return sampler

    def target(self, base: Target, context: Context) -> Target:
        if self.is_chain:
            return self.final_target(base)
        position = self.curriculum.choose(context)
        return replace(base, scale=self.hottest + (self.coldest - self.hottest) * position)

    def update(self, batch: Batch, target: Target, context: Context) -> None:
        if not self.is_chain:
            self.curriculum.learn(batch)
            return
        action = target.lattice.action(batch.terms, target.at)
        levels = ((action - self.low) / self.step).round().long().clamp(0, len(self.table) - 1)
        counts = levels.bincount(minlength=len(self.table)).double()
        self.visited.logical_or_(counts > 0)
        settling = max(0.0, context.progress - EXPLORING_SHARE) / (1 - EXPLORING_SHARE)
        # The logarithm keeps a batch that visited few levels from raising their bias into a barrier.
        self.table.add_((FINAL_INCREMENT**settling * counts * self.visited.sum() / len(levels)).log1p())
        known = self.visited.nonzero()[:, 0].cpu()
        filled = np.interp(np.arange(len(self.table)), known, self.table.cpu()[known])
        self.table.copy_(torch.from_numpy(filled if self.negative else np.maximum.accumulate(filled)))

    def finish(self, base: Target, context: Context) -> None:
        if isinstance(context.sampler, Ladder):
            actions = self.low + self.step * torch.arange(len(self.table)).to(self.table)
            self.table.copy_(context.sampler.flatten_histogram(base, context.rng, actions))
        self.table.sub_(self.table.max())

    def final_target(self, base: Target) -> Target:
        if base.at != self.at:
            raise InputError("A multicanonical run covers every beta as it is. Use `nelsa estimate --at`.")
        return replace(base, scale=0.0, bias=Bias(self.low, self.step, self.table))


def _levels(lattice: Local, flip_cost: float) -> tuple[float, float, int]:
    """The first value, the spacing and the count of a grid that holds every action."""
    x = lattice.space.random(min(2048, 8 + 2**22 // lattice.space.size), torch.Generator().manual_seed(0))
    seen = np.unique(Target.of(lattice).action(lattice.terms(x)).numpy().round(9))
    reach, step = flip_cost * lattice.space.size, flip_cost / 4
    if len(seen) > 1:
        gap = np.diff(seen).min()
        multiples = (seen - seen[0]) / gap
        if gap > flip_cost / 32 and np.allclose(multiples, multiples.round(), atol=1e-3, rtol=0):
            step = gap
    step *= math.ceil(2 * reach / step / MOST_LEVELS)
    half = math.ceil(reach / step)
    return float(seen[len(seen) // 2] - half * step), float(step), 2 * half + 1
