"""Paths from a distribution that can be drawn directly to the model's own.

Along each, the action is linear in a *position* that ends at 1. Its slope is the *gap*.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa import Continuous, Couplings, Density, FieldAction, Lattice, LocalField, Named, Target

#: The coupling of a `Bridge` that holds the position.
SHARE = "share of the model"
DRAWS_TO_PLACE_A_NETWORK = 256
SMALLEST_POPULATION = 128


class Layers(NamedTuple):
    """The smearing before each move: d rho / d position at some rising positions, and the limit of rho."""

    knots: np.ndarray
    rates: np.ndarray
    limit: float

    def rho(self, before: float, after: float) -> float:
        rho = (after - before) * np.interp((before + after) / 2, self.knots, self.rates)
        return float(np.clip(rho, -self.limit, self.limit))


class Path(ABC):
    #: The position at which it begins.
    first = 0.0
    #: Whether the position is a factor on the model's action.
    cools = True
    smallest_population = SMALLEST_POPULATION
    layers: Layers | None = None

    def __init__(self, target: Target) -> None:
        self.target = target

    @abstractmethod
    def begin(self, n: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
        """Configurations with log weights. The mean weight is Z at the first position."""

    def at(self, position: float) -> Target:
        return replace(self.target, scale=position)

    def gap(self, x: Tensor) -> Tensor:
        return self.target.action(self.target.lattice.terms(x))


class FromUniform(Path):
    """From infinite temperature, on a compact space."""

    def begin(self, n: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
        x = self.target.lattice.space.random(n, rng)
        return x, -self.target.lattice.space.log_random(x)


class FromNetwork(Path):
    """From the draws of a network for its own target `aim`, at the temperature that they fit best."""

    def __init__(self, target: Target, network: Density, aim: Target, rng: torch.Generator) -> None:
        super().__init__(target)
        self.network, self.aim = network, aim
        x, log_q = network.sample(DRAWS_TO_PLACE_A_NETWORK, aim, rng)
        (variance, covariance), _ = torch.stack([self.gap(x), -log_q]).cov()
        # This factor gives the log weights their least variance. At zero, a real field would have no density.
        self.first = float((covariance / variance).nan_to_num(1.0).clamp(1e-3, 1))

    def begin(self, n: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
        x, log_q = self.network.sample(n, self.aim, rng)
        return x, -self.first * self.gap(x) - log_q


class FromNoise(Path):
    """From independent variables of the model's own size, on a space with no uniform distribution."""

    cools = False

    def __init__(self, target: Target, bridge: Bridge) -> None:
        super().__init__(target)
        self.bridge = bridge

    def begin(self, n: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
        space = self.bridge.space
        x = space.scaled(space.random(n, rng), self.bridge.spread)
        return x, x.new_zeros(n, dtype=torch.float64)

    def at(self, position: float) -> Target:
        return Target(self.bridge, {**self.target.at, SHARE: position})

    def gap(self, x: Tensor) -> Tensor:
        return super().gap(x) + self.bridge.space.log_random(x, self.bridge.spread)


class Bridge(Lattice):
    """S = t S_model - (1 - t) ln q, where q is the density of the noise, and t the coupling `SHARE`."""

    def __init__(self, model: Lattice) -> None:
        Lattice.__init__(self, model.space, model.couplings | {SHARE: 1.0})
        self.model, self.spread = model, model.spread

    @staticmethod
    def of(model: Lattice) -> Bridge:
        """The bridge that takes the same updates as the model."""
        if isinstance(model, LocalField):
            return FieldBridge(model)
        return SmoothBridge(model) if isinstance(model, Continuous) else Bridge(model)

    def terms(self, x: Tensor) -> Named:
        return self.model.terms(x) | {SHARE: -self.space.log_random(x, self.spread)}

    def action(self, terms: Named, at: Couplings) -> Tensor:
        own = {name: term for name, term in terms.items() if name != SHARE}
        return at[SHARE] * self.model.action(own, _of_model(at)) + (1 - at[SHARE]) * terms[SHARE]

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        return {}


class SmoothBridge(Bridge, Continuous):
    """For updates that follow the force."""


class FieldBridge(Bridge, LocalField):
    """For compiled updates. Gaussian noise only adds to the quadratic term."""

    model: LocalField

    def __init__(self, model: LocalField) -> None:
        super().__init__(model)
        self.geometry, self.components, self.angular = model.geometry, model.components, False

    def local_action(self, at: Couplings) -> FieldAction:
        hopping, quadratic, quartic = (at[SHARE] * each for each in self.model.local_action(_of_model(at)))
        return FieldAction(hopping, quadratic + (1 - at[SHARE]) / (2 * self.spread**2), quartic)


def _of_model(at: Couplings) -> Couplings:
    return {name: value for name, value in at.items() if name != SHARE}
