"""Gives any network a coupling as an input, by making its weights functions of that coupling."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from nelsa import Batch, Context, Density, Draw, InputError, Target
from nelsa_training.wrapper import Wrapper

# Higher polynomials get smaller factors, so that they learn more slowly.
DECAY = 0.7
GOLDEN = (math.sqrt(5) - 1) / 2
CELLS = 24

# Kept for each thread, as several may draw at different couplings at once.
_place: ContextVar[float] = ContextVar("place", default=0.0)


class _Polynomial(nn.Module):
    def __init__(self, degree: int) -> None:
        super().__init__()
        self.degree = degree

    def forward(self, coefficients: Tensor) -> Tensor:
        angle = math.acos(_place.get())
        basis = coefficients.new_tensor([DECAY**k * math.cos(k * angle) for k in range(self.degree + 1)])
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
        for module in list(inner.modules()):
            for name, _ in list(module.named_parameters(recurse=False)):
                parametrize.register_parametrization(module, name, _Polynomial(degree))

    @contextmanager
    def _at(self, target: Target) -> Iterator[None]:
        place = 2 * (self.coordinate(target) - self.low) / (self.high - self.low) - 1
        token = _place.set(min(1.0, max(-1.0, place)))
        try:
            yield
        finally:
            _place.reset(token)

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
    """Chooses each step's place in [0, 1]: half evenly, and half where the weights still vary most."""

    spread: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("spread", torch.ones(CELLS, dtype=torch.float64))
        self._cell = 0

    def choose(self, context: Context) -> float:
        shares = (1 / CELLS + self.spread / self.spread.sum()) / 2
        # Multiples of the golden ratio cover the interval more evenly than random numbers do.
        above = shares.cumsum(0) - context.step * GOLDEN % 1
        self._cell = min(CELLS - 1, int((above <= 0).sum()))
        return min(1.0, max(0.0, (self._cell + 1 - float(above[self._cell] / shares[self._cell])) / CELLS))

    def learn(self, batch: Batch) -> None:
        self.spread[self._cell] += 0.3 * (max(1e-6, 1 - batch.ess()) - self.spread[self._cell])
