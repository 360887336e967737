"""Gives any network a coupling as an input, by making its weights functions of that coupling."""

import copy
import math
from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from nelsa import Batch, Context, Density, Draw, InputError, Target
from nelsa.toolkit import settled
from nelsa_training.strategies.wrapper import Wrapper

# Higher polynomials get smaller factors, so that they learn more slowly.
DECAY = 0.7
GOLDEN = (math.sqrt(5) - 1) / 2
CELLS = 24

# The coupling, mapped to [-1, 1]. Each thread has its own, as several may draw at different couplings.
_place: ContextVar[float] = ContextVar("place", default=0.0)


def _basis(place: float, degree: int) -> list[float]:
    return [DECAY**k * math.cos(k * math.acos(place)) for k in range(degree + 1)]


def _copy_buffers(source: nn.Module, target: nn.Module) -> None:
    """Those that run files keep, which inheriting may change as it does the weights."""
    buffers = dict(source.named_buffers())
    target.load_state_dict(
        {name: buffers[name] for name in buffers.keys() & target.state_dict().keys()}, strict=False
    )


class _Polynomial(nn.Module):
    def __init__(self, degree: int) -> None:
        super().__init__()
        self.degree = degree

    def forward(self, coefficients: Tensor) -> Tensor:
        basis = coefficients.new_tensor(_basis(_place.get(), self.degree))
        return (basis @ coefficients.view(len(basis), -1)).view(coefficients.shape[1:])

    def right_inverse(self, weight: Tensor) -> Tensor:
        return torch.stack([weight, *[torch.zeros_like(weight)] * self.degree])


class Interpolated(Wrapper):
    """Each weight of `inner` becomes a Chebyshev series in `coordinate(target)`, between `low` and `high`."""

    def __init__(
        self, inner: Density, coordinate: Callable[[Target], float], low: float, high: float, degree: int
    ) -> None:
        super().__init__(inner)
        if isinstance(inner, Wrapper):
            raise InputError("Only one of 'range', 'population' and 'multicanonical' can be used. Keep one.")
        self.inner, self.coordinate, self.low, self.high = inner, coordinate, low, high
        # A copy without the series. The tuple keeps torch from training or saving it.
        self.degree, self._plain = degree, (copy.deepcopy(inner),)
        for module in list(inner.modules()):
            for name, _ in list(module.named_parameters(recurse=False)):
                parametrize.register_parametrization(module, name, _Polynomial(degree))

    def _place_of(self, value: float) -> float:
        return min(1.0, max(-1.0, 2 * (value - self.low) / (self.high - self.low) - 1))

    def _at(self, target: Target) -> Token[float]:
        """A context in which the weights are those for this target."""
        return _place.set(self._place_of(self.coordinate(target)))

    def _coefficients(self, name: str) -> nn.Parameter:
        """The Chebyshev coefficients of the plain network's weight `name`."""
        owner, _, weight = name.rpartition(".")
        return self.inner.get_submodule(owner).get_parameter(f"parametrizations.{weight}.original")

    def _plain_at(self, value: float) -> Density:
        """The plain network, given the weights that the series have at this coordinate."""
        (plain,), basis = self._plain, _basis(self._place_of(value), self.degree)
        for name, weight in plain.named_parameters():
            series = self._coefficients(name)
            weight.copy_(torch.tensordot(series.new_tensor(basis), series, 1))
        _copy_buffers(self.inner, plain)
        return plain

    def settled(self) -> list[nn.Parameter]:
        (plain,) = self._plain
        held = set(settled(plain))
        return [self._coefficients(name) for name, weight in plain.named_parameters() if weight in held]

    @torch.no_grad()
    def inherit(self, other: Self) -> None:
        """The networks inherit at each Chebyshev node, and the series are fitted to what that changes."""
        (plain,), count = self._plain, self.degree + 1
        if type(plain) is not type(other._plain[0]):
            return
        nodes = [math.cos(math.pi * (k + 0.5) / count) for k in range(count)]
        changes: dict[str, list[Tensor]] = {name: [] for name, _ in plain.named_parameters()}
        for node in nodes:
            value = self.low + (self.high - self.low) * (node + 1) / 2
            before = copy.deepcopy(self._plain_at(value).state_dict())
            plain.inherit(other._plain_at(value))
            for name, weight in plain.named_parameters():
                changes[name].append(weight - before[name])
        fit = torch.tensor([_basis(node, self.degree) for node in nodes], dtype=torch.float64).inverse()
        for name, at_nodes in changes.items():
            series = self._coefficients(name)
            series.add_(torch.tensordot(fit.to(series), torch.stack(at_nodes).to(series), 1))
        _copy_buffers(plain, self.inner)

    def sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        with self._at(target):
            return self.inner.sample(n, target, rng)

    def training_sample(self, n: int, target: Target, rng: torch.Generator, explore: float = 0.0) -> Draw:
        with self._at(target):
            return self.inner.training_sample(n, target, rng, explore)

    def differentiable_sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        with self._at(target):
            return self.inner.differentiable_sample(n, target, rng)

    def log_prob(self, x: Tensor, target: Target) -> Tensor:
        with self._at(target):
            return self.inner.log_prob(x, target)


class Curriculum(nn.Module):
    """Chooses each step's point in [0, 1]: half of them uniformly, and half where the ESS is lowest."""

    def __init__(self) -> None:
        super().__init__()
        #: A running mean of 1 - ESS in each cell of the interval.
        self.spread = nn.Buffer(torch.ones(CELLS, dtype=torch.float64))
        self._cell = 0

    def choose(self, context: Context) -> float:
        shares = (1 / CELLS + self.spread / self.spread.sum()) / 2
        # Multiples of the golden ratio cover the interval more evenly than random numbers do.
        above = shares.cumsum(0) - context.step * GOLDEN % 1
        self._cell = min(CELLS - 1, int((above <= 0).sum()))
        return min(1.0, max(0.0, (self._cell + 1 - float(above[self._cell] / shares[self._cell])) / CELLS))

    def learn(self, batch: Batch) -> None:
        self.spread[self._cell] += 0.3 * (max(1e-6, 1 - batch.ess()) - self.spread[self._cell])
