"""Bounds on ln Z that do not rest on log q, by annealed importance sampling in both directions.

Annealing from a normalised density to p gives a stochastic lower bound, and annealing samples of p back gives
an upper one (bidirectional Monte Carlo). Slow mixing moves the bounds apart, but leaves them valid.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import scipy
import torch
from torch import Tensor

from nelsa.analysis.imports.samples import Samples
from nelsa.interfaces.continuous import Continuous
from nelsa.interfaces.lattice import Couplings, Named, Target
from nelsa.interfaces.update import Targets
from nelsa.runtime.streams import generator
from nelsa.sampling.annealing import anneal
from nelsa.sampling.chains import fitting_chains

MARGIN_IN_ERRORS = 5
# The work, in updates of one variable, grows through these until the bounds are near enough.
WORKS = (2**21, 2**23, 2**25, 2**27)
# Bennett's estimate is used if the two directions overlap by so many replicas.
LEAST_OVERLAP = 5
FEWEST_REPLICAS, MOST_REPLICAS, FEWEST_STEPS = 16, 1024, 8
# Moves at the two ends of the path, in which the update's steps are tuned.
TUNING_MOVES = 6


class _Bridge(Continuous):
    """The action s S - (1 - s) ln(base) of a real field, whose base is the normal that fits `typical`."""

    def __init__(self, target: Target, typical: Tensor) -> None:
        super().__init__(target.lattice.space, {"s": 1.0})
        self.target, self.centre = target, float(typical.mean())
        self.spread = max(float(typical.std()), 1e-6)

    def terms(self, x: Tensor) -> Named:
        model = self.target.action(self.target.lattice.terms(x))
        return {"model": model, "base": -self.space.log_random(x - self.centre, self.spread)}

    def action(self, terms: Named, at: Couplings) -> Tensor:
        return terms["base"].lerp(terms["model"], at["s"])

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        return {}


@torch.no_grad()
def log_z_bounds(samples: Samples) -> Iterator[tuple[float, float]]:
    """With more and more work. There are none if no chain takes the model."""
    target, rng, space = samples.target, generator(0), samples.target.lattice.space

    def from_p(count: int) -> Tensor:
        rows = np.random.default_rng(count).choice(samples.n, count, p=samples.weights / samples.n)
        return samples.take(np.sort(rows))

    # On a compact space the base is uniform, and the model's own compiled updates serve.
    bridge = None if space.compact else _Bridge(target, from_p(4 * FEWEST_REPLICAS).double())

    def between(s: float) -> Target:
        return replace(target, scale=s) if bridge is None else Target(bridge, {"s": s})

    chains = [each for each in fitting_chains(between(1).lattice) if len(each.ladder) == 1]
    for work in WORKS if chains else ():
        chain = min(chains, key=lambda each: (not each.in_lanes, each.cost))
        sweeps = work / (2 * space.size * chain.cost)
        # The weights scatter unless there are about as many steps as variables.
        count = int(min(MOST_REPLICAS, max(FEWEST_REPLICAS, sweeps / (space.size + 32))))
        base = space.random(count, rng)
        x = torch.cat([base if bridge is None else bridge.centre + bridge.spread * base, from_p(count)])
        x = x.double() if x.is_floating_point() else x
        ends = _schedule(between, x[:count], max(FEWEST_STEPS, int(sweeps / count)))
        # The first half of the replicas goes from the base to p, and the second from p to the base.
        path = (
            Targets([between(up), between(down)], count) for up, down in zip(ends, ends[::-1], strict=True)
        )
        forward, backward = anneal(chain.update(2 * count), x, path, rng)[1].split(count)
        log_base = space.log_volume if bridge is None else 0
        yield _bounds(forward + log_base, backward - log_base)


def _schedule(between: Callable[[float], Target], base: Tensor, steps: int) -> list[float]:
    """From 0 to 1: even in s while the base rules, and even in ln s once the action does."""
    terms = between(0).lattice.terms(base)
    spread = float((between(1).action(terms) - between(0).action(terms)).std())
    bend = math.log(1.01 + spread / math.sqrt(base[0].numel()))
    inner = np.expm1(np.linspace(0, bend, steps + 1)[1:-1]) / math.expm1(bend)
    return [*[0.0] * TUNING_MOVES, *inner.tolist(), *[1.0] * TUNING_MOVES]


def _bounds(forward: Tensor, backward: Tensor) -> tuple[float, float]:
    """From Bennett's acceptance ratio if the directions overlap, and else from each direction alone."""
    ratios = torch.cat([forward, -backward])
    if ratios.isfinite().all():
        log_z = scipy.optimize.brentq(
            lambda guess: float((ratios - guess).sigmoid().mean()) - 0.5, ratios.min() - 1, ratios.max() + 1
        )
        overlap = float(((ratios - log_z).sigmoid() * (log_z - ratios).sigmoid()).sum())
        if overlap > LEAST_OVERLAP:
            # The last term allows for a rare path that no replica took.
            variance = max(0, 1 / overlap - 4 / len(ratios)) + 1 / len(forward) ** 2
            margin = MARGIN_IN_ERRORS * math.sqrt(variance)
            return log_z - margin, log_z + margin
    return _log_mean_at_least(forward), -_log_mean_at_least(backward)


def _log_mean_at_least(log_w: Tensor) -> float:
    """If one weight rules, the error is 1, and Markov's inequality still holds the bound to e^-margin."""
    error = (log_w.softmax(0) - 1 / len(log_w)).square().sum().sqrt() + 1 / len(log_w)
    return float(log_w.logsumexp(0) - math.log(len(log_w)) - MARGIN_IN_ERRORS * error)
