"""The simplest samples of a small lattice, which the checks compare with."""

import copy
import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from nelsa.interfaces.estimator import Chunk, Ensemble
from nelsa.interfaces.flow import Noise
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.interfaces.sampler import Draw
from nelsa.interfaces.space import Real

SAMPLES = 30_000
LARGEST_PULL = 4.8
FEWEST_EFFECTIVE_SAMPLES = 300


def require(holds: object, message: str) -> None:
    if not holds:
        raise AssertionError(message)


def plain_log_density(lattice: Lattice, x: Tensor) -> Tensor:
    if not isinstance(lattice.space, Real):
        return torch.full((len(x),), -lattice.space.log_volume, dtype=torch.float64)
    return Noise(lattice.space, _width(lattice)).log_prob(x, Target.of(lattice))


def _width(lattice: Lattice) -> float:
    return 1.3 * getattr(lattice, "spread", 1.0)


def plain_draw(lattice: Lattice, n: int, rng: torch.Generator) -> Draw:
    """Uniform configurations, or normal ones for real variables."""
    x = lattice.space.random(n, rng)
    x = x * _width(lattice) if isinstance(lattice.space, Real) else x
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
