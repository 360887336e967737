"""The fluxes of pure gauge theory: von Mises angles, independent except that they add up to whole turns."""

import math
from typing import Any

import numpy as np
import torch
from scipy.special import ive
from torch import Tensor

from nelsa.lanes import Array, LaneNoise, Lanes, Symbols, Value, constant, kernel, vectors, width
from nelsa.toolkit import draw_seed, wrap
from nelsa_samplers.chains.conditionals import von_mises

# How far from uniform the sum of the closing fluxes may be. The weights' variance is twice this squared.
RIPPLE = 0.02
# Where a unit of charge is rarer than this, it is drawn this often all the same, and weighted down.
INSTANTON_SHARE = 0.005
# All of so many candidates are rejected with a chance below 1e-29.
MOST_CANDIDATES = 64


def free_fluxes(beta: float, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Independent angles with the weight exp(beta cos). NumPy's own take five times as long."""
    count = math.prod(shape)
    directions = torch.empty(2, count + -count % width(), dtype=torch.float32)
    kernel(_draw_directions)(float(beta), LaneNoise.seeds(width(), rng), directions)
    return torch.atan2(directions[1, :count], directions[0, :count]).double().numpy().reshape(shape)


def _draw_directions(beta: Value, seeds: Array, directions: Array) -> None:
    pull: Any = Symbols([[constant(each, np.float32, width())] for each in (beta, 0)])
    with LaneNoise.of(seeds, Lanes(0, width())) as noise:
        for lanes in vectors(0, directions.shape[1]):
            drawn: Any = von_mises(pull, noise, MOST_CANDIDATES)
            drawn.write(directions.view(2, directions.shape[1]), lanes)


class ClosedFluxes:
    """Most fluxes are drawn freely. The last few are drawn by rejection, so as to complete whole turns."""

    def __init__(self, volume: int, beta: float) -> None:
        self.volume, self.beta = volume, beta
        self._orders = np.arange(1, 12 + int(10 * math.sqrt(beta)))
        ratios = ive(self._orders, beta) / ive(0, beta)
        self.closing = min(volume, math.ceil(math.log(RIPPLE) / math.log(max(ratios[0], 1e-9))))
        waves = ratios**self.closing
        self._waves = torch.from_numpy(waves[waves > 1e-17])

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        free, fluxes, pending = self.volume - self.closing, np.empty((self.volume, n)), np.arange(n)
        fluxes[:free] = free_fluxes(self.beta, (free, n), rng)
        total = fluxes[:free].sum(0)
        while len(pending):
            tried = free_fluxes(self.beta, (self.closing - 1, len(pending)), rng)
            last = -total[pending] - tried.sum(0)
            closed = rng.standard_exponential(len(last)) >= self.beta * (1 - np.cos(last))
            fluxes[free:, pending[closed]] = np.vstack([tried[:, closed], last[closed]])
            pending = pending[~closed]
        return fluxes

    def log_prob(self, fluxes: Tensor) -> Tensor:
        """The log density with respect to all fluxes but one."""
        waves, total = self._waves.to(fluxes), fluxes[: self.volume - self.closing].sum(0)
        ripple = 2 * waves @ (torch.arange(1, len(waves) + 1).to(fluxes)[:, None] * total).cos()
        constant = self.volume * (self.beta + math.log(math.tau * ive(0, self.beta))) - math.log(math.tau)
        return self.beta * fluxes.cos().sum(0) - constant - ripple.log1p()


class PureFluxes:
    """Closed fluxes, with a smooth instanton added to a few draws, so that rare charges are measured."""

    def __init__(self, volume: int, beta: float) -> None:
        self.volume, self.parts = volume, [(1.0, 0.0, ClosedFluxes(volume, beta))]
        step = math.tau / volume
        if volume > 2 and beta * volume * (1 - math.cos(step)) > -math.log(INSTANTON_SHARE):
            # Fluctuations about an instanton are softer.
            softer = ClosedFluxes(volume, beta * max(0.2, math.cos(step) - 2 / volume))
            self.parts = [(1 - INSTANTON_SHARE, *self.parts[0][1:])]
            self.parts += [(INSTANTON_SHARE / 2, shift, softer) for shift in (step, -step)]

    def draw(self, n: int, rng: torch.Generator) -> Tensor:
        source = np.random.default_rng(draw_seed(rng))
        chosen = source.choice(len(self.parts), n, p=[part[0] for part in self.parts])
        fluxes = np.empty((self.volume, n))
        for index, (_, shift, closed) in enumerate(self.parts):
            fluxes[:, chosen == index] = closed.draw(int((chosen == index).sum()), source) + shift
        return wrap(torch.from_numpy(fluxes).to(rng.device))

    def log_prob(self, fluxes: Tensor) -> Tensor:
        each = [math.log(share) + closed.log_prob(fluxes - shift) for share, shift, closed in self.parts]
        return torch.stack(each).logsumexp(0)
