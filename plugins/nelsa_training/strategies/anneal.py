"""Annealing: training starts on a hotter target, and cools it."""

from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field
from torch import nn

from nelsa import Batch, Context, Density, Lattice, Local, Strategy, Target

# A cold model is first heated until changing one site costs this much, near a critical point.
HOT_FLIP_COST = 2.8

FROZEN_ESS = 0.9
FROZEN_CHECK_EVERY = 5
FROZEN_CHECK_DRAWS = 256

Factor = Annotated[float, Field(gt=0, le=1)]
Start = Annotated[Factor | None, Field(description="The first factor on S; by default it melts the model")]
Share = Annotated[float, Field(gt=0, lt=1, description="The share of training spent on cooling")]


class Anneal(Strategy):
    """Trains towards exp(-s S), with the temperature 1/s falling linearly to 1.

    Cooling stops early once a discrete model has frozen. Samples are then drawn at that temperature and
    reweighted, so that excitations too rare to occur at the real one are still measured.
    """

    replayable = True

    def __init__(
        self, lattice: Lattice, sampler: Density, *, start: Start = None, share: Share = 0.4
    ) -> None:
        super().__init__()
        self.start = _melting_factor(lattice) if start is None else start
        self.share = share
        self.coldest = nn.Buffer(torch.tensor(1.0, dtype=torch.float64))
        #: Whether cooling has reached the model itself. Steps then need not wait for a GPU to read `coldest`.
        self._arrived = False

    def target(self, base: Target, context: Context) -> Target:
        heat = max(0.0, 1 - context.progress / self.share)
        if self._arrived and not heat:
            return base
        factor = min(1 / (1 + heat * (1 / self.start - 1)), float(self.coldest))
        self._arrived = not heat and factor == base.scale == 1
        return replace(base, scale=base.scale * factor)

    def update(self, batch: Batch, target: Target, context: Context) -> None:
        if target.lattice.space.countable and target.scale < 1 and context.step % FROZEN_CHECK_EVERY == 1:
            self.coldest.fill_(_freezing_factor(target, context))

    def final_target(self, base: Target) -> Target:
        return replace(base, scale=base.scale * float(self.coldest))


def _melting_factor(lattice: Lattice) -> float:
    if not isinstance(lattice, Local):
        return 0.5
    local = lattice.interactions(Target.of(lattice))
    return HOT_FLIP_COST / local.flip_cost if local.is_cold else 1.0


@torch.no_grad()
def _freezing_factor(target: Target, context: Context) -> float:
    """The least factor at which the model's samples would serve nearly as well at a third of the temperature.

    It is found by reweighting from the current target. Far from that target the estimate is too hot, so
    cooling may pause until the next check, but never overshoots.
    """
    x, log_q = context.sampler.sample(FROZEN_CHECK_DRAWS, target, context.rng)
    action = target.lattice.action(target.lattice.terms(x), target.at)
    factors = target.scale ** torch.linspace(1, 0, 100, dtype=action.dtype, device=action.device)
    here, third, fifth = ((-k * factors[:, None] * action - log_q).logsumexp(1) for k in (1, 3, 5))
    frozen = factors[(2 * third - here - fifth).exp() > FROZEN_ESS]
    return float(frozen[0]) if len(frozen) else 1.0
