"""Reweighted random configurations of a small lattice, which the checks compare with, and their helpers."""

import copy
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from nelsa.interfaces.estimator import Chunk, Ensemble
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.interfaces.sampler import Draw
from nelsa.statistics.blocks import BlockSums
from nelsa.statistics.notation import entries

SAMPLES = 30_000
LARGEST_PULL = 4.8
BLOCKS = 100
# Real variables are drawn somewhat wider than the model's, so that their weights have no heavy tail.
WIDENING = 1.3
FEWEST_EFFECTIVE_SAMPLES = 300


def require(holds: object, message: str) -> None:
    if not holds:
        raise AssertionError(message)


def log_density(lattice: Lattice, x: Tensor) -> Tensor:
    return lattice.space.log_random(x, WIDENING * lattice.spread)


def draw(lattice: Lattice, n: int, rng: torch.Generator) -> Draw:
    """Uniform configurations, or normal ones for real variables."""
    x = lattice.space.scaled(lattice.space.random(n, rng), WIDENING * lattice.spread)
    return Draw(x, log_density(lattice, x))


class PlainEnsemble(Ensemble):
    """Random configurations with their normalised weights `w`, and the estimate of ln Z that they give."""

    def __init__(self, target: Target, rng: torch.Generator) -> None:
        self.name, self.n, self.target = "random configurations", 4 * SAMPLES, target
        self.x, log_q = draw(target.lattice, self.n, rng)
        terms = target.lattice.terms(self.x)
        self.whole = Chunk(log_q, terms, target.lattice.measure(self.x, terms, target.at))
        log_w = self.whole.log_weight(target)
        self.w, self.log_z = log_w.softmax(0), float(log_w.logsumexp(0)) - math.log(self.n)
        require(
            self.w.square().sum() * FEWEST_EFFECTIVE_SAMPLES < 1,
            "Random configurations miss this model. Check it on a smaller lattice, or at a milder coupling.",
        )

    def chunks(self) -> Iterator[Chunk]:
        return (self.whole.take(slice(start, start + SAMPLES)) for start in range(0, self.n, SAMPLES))

    def with_configurations(self, most: int) -> Iterator[tuple[Chunk, Tensor]]:
        parts = (slice(start, start + most) for start in range(0, self.n, most))
        return ((self.whole.take(rows), self.x[rows]) for rows in parts)

    def mean(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted mean, and its variance."""
        mean = self.w @ values
        return mean, self.w.square() @ (values - mean).square()

    def estimates(self) -> dict[str, tuple[float, float]]:
        """What the lattice reports, with jackknife errors. Nothing is withheld, however doubtful."""
        sums = BlockSums(self.n, BLOCKS)
        sums.add(self.whole.log_weight(self.target), self.whole.averaged(self.target))
        means = {"log_z": sums.log_mean_weight()} | sums.means()
        with np.errstate(all="ignore"):
            derived = self.target.lattice.derive(means, self.target.at)
            errors = {name: (BLOCKS - 1) ** 0.5 * rows[1:].std(0) for name, rows in derived.items()}
        return {
            key: (float(rows[0][index]), float(errors[name][index]))
            for name, rows in derived.items()
            for key, index in entries(name, rows.shape[1:])
        }


def features(lattice: Lattice, x: Tensor) -> Tensor:
    """Bounded functions of a few variables and pairs, and of the action's terms, as (sample, feature)."""
    some = x.flatten(1)[:, :6].double()
    terms = torch.cat([term.reshape(len(x), -1) for term in lattice.terms(x).values()], 1)
    bounded = (terms / lattice.space.size**0.5).atan()
    return torch.cat([some.sin(), some.cos(), (some - some.roll(1, 1)).cos(), bounded], 1)


@torch.no_grad()
def perturbed[Module: nn.Module](module: Module, rng: torch.Generator, spread: float) -> Module:
    """A copy with noise added to its weights, because many faults cancel at the initial weights."""
    module = copy.deepcopy(module)
    for weight in module.parameters():
        weight.add_(torch.randn(weight.shape, generator=rng).to(weight), alpha=spread)
    return module
