"""The simplest samples of a small lattice, which the checks compare with."""

import copy
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from nelsa.interfaces.estimator import Chunk, Ensemble
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.interfaces.sampler import Draw

SAMPLES = 30_000
LARGEST_PULL = 4.8
BLOCKS = 100
# Real variables are drawn somewhat wider than the model's, so that their weights have no heavy tail.
WIDENING = 1.3
FEWEST_EFFECTIVE_SAMPLES = 300


def require(holds: object, message: str) -> None:
    if not holds:
        raise AssertionError(message)


def plain_log_density(lattice: Lattice, x: Tensor) -> Tensor:
    return lattice.space.log_random(x, WIDENING * lattice.spread)


def plain_draw(lattice: Lattice, n: int, rng: torch.Generator) -> Draw:
    """Uniform configurations, or normal ones for real variables."""
    x = lattice.space.scaled(lattice.space.random(n, rng), WIDENING * lattice.spread)
    return Draw(x, plain_log_density(lattice, x))


class PlainEnsemble(Ensemble):
    def __init__(self, target: Target, rng: torch.Generator, n: int = 4 * SAMPLES) -> None:
        self.name, self.n, self.target = "random configurations", n, target
        self.x, log_density = plain_draw(target.lattice, n, rng)
        terms = target.lattice.terms(self.x)
        self.whole = Chunk(log_density, terms, target.lattice.measure(self.x, terms, target.at))
        log_w = self.whole.log_weight(target)
        self.w, self.log_z = log_w.softmax(0), float(log_w.logsumexp(0)) - math.log(n)
        require(
            self.w.square().sum() * FEWEST_EFFECTIVE_SAMPLES < 1,
            "Random configurations miss this model. Check it on a smaller lattice, or at a milder coupling.",
        )

    def chunks(self) -> Iterator[Chunk]:
        return (self.whole.take(slice(start, start + SAMPLES)) for start in range(0, self.n, SAMPLES))

    def mean(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted mean, and its variance."""
        mean = self.w @ values
        return mean, self.w.square() @ (values - mean).square()

    def estimates(self) -> dict[str, tuple[float, float]]:
        """What the lattice reports, with jackknife errors. Nothing is withheld, however doubtful."""
        # Row 0 has every block, and each later row lacks one.
        kept = 1 - torch.eye(BLOCKS + 1, dtype=torch.float64)[:, 1:]
        w = self.w.view(BLOCKS, -1)
        totals = kept @ w.sum(1)
        means = {"log_z": self.log_z + (totals * BLOCKS / kept.sum(1)).log()}
        for name, values in self.whole.averaged(self.target).items():
            sums = torch.einsum("bs,bs...->b...", w, values.unflatten(0, w.shape))
            means[name] = torch.tensordot(kept / totals[:, None], sums, 1)
        with np.errstate(all="ignore"):
            derived = self.target.lattice.derive({k: v.numpy() for k, v in means.items()}, self.target.at)
            errors = {name: (BLOCKS - 1) ** 0.5 * rows[1:].std(0) for name, rows in derived.items()}
        return {
            f"{name}{list(index) or ''}": (float(value), float(errors[name][index]))
            for name, rows in derived.items()
            for index, value in np.ndenumerate(rows[0])
        }


def features(lattice: Lattice, x: Tensor) -> Tensor:
    """Bounded functions of a few variables and pairs, and of the action's terms, as (sample, feature)."""
    some = x.flatten(1)[:, :6].double()
    terms = (
        torch.cat([term.reshape(len(x), -1) for term in lattice.terms(x).values()], 1)
        / lattice.space.size**0.5
    )
    return torch.cat([some.sin(), some.cos(), (some - some.roll(1, 1)).cos(), terms.atan()], 1)


@torch.no_grad()
def shaken[Module: nn.Module](module: Module, rng: torch.Generator, spread: float) -> Module:
    """A copy whose weights are off their initial values, where many faults cancel."""
    module = copy.deepcopy(module)
    for weight in module.parameters():
        weight.add_(torch.randn(weight.shape, generator=rng).to(weight), alpha=spread)
    return module
