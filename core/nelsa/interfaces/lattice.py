"""Models, and the distributions that samplers aim at."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from nelsa.interfaces.own import Own
from nelsa.runtime.errors import InputError
from nelsa.spaces.geometry import Geometry
from nelsa.spaces.space import Picture, Space
from nelsa.statistics.jackknife import Means

HIGHEST_ORDER = 32

Named = dict[str, Tensor]
Couplings = Mapping[str, float]


def named_under(arrays: Mapping[str, np.ndarray], group: str) -> Named:
    """The arrays whose paths lie in a group, such as "terms", by their names there."""
    own = (path for path in arrays if path.startswith(f"{group}/"))
    return {path.removeprefix(f"{group}/"): torch.from_numpy(arrays[path]) for path in own}


class Symmetry(NamedTuple):
    """A one-to-one map of configurations that keeps volumes. One that a field breaks is not `exact`."""

    name: str
    apply: Callable[[Tensor], Tensor]
    exact: bool = True

    def order(self, x: Tensor) -> int:
        """How often it must be applied to give `x` back."""
        image = x
        for count in range(1, HIGHEST_ORDER + 1):
            image = self.apply(image)
            if torch.allclose(image.double(), x.double(), atol=1e-4):
                return count
        raise InputError(
            f"'{self.name}' has more than {HIGHEST_ORDER} different powers. Choose another symmetry."
        )


class Lattice(nn.Module, ABC):
    """A model with p(x) = exp(-S(x)) / Z. Per-sample quantities are float64, sample index first."""

    #: The couplings at whose other values `action` and `averaged` are still right.
    reweightable: tuple[str, ...] = ()
    #: Those of `averaged` that label sectors, such as a charge. A chain that stays in one is frozen.
    sectors: tuple[str, ...] = ()
    #: The measured observable that figures follow by default.
    featured = "energy"
    #: A typical size of one real variable, which sets the samplers' units.
    spread: float = 1.0
    #: Whether it is a discrete model with a `total_energy`. Its runs then keep their lowest configuration.
    has_energy = False
    #: Whether its setting `seed` draws quenched disorder, so that another seed gives another instance.
    has_disorder = False
    #: Marks the sites that hold a variable, if some are vacant. A vacant site's value means nothing.
    occupied: np.ndarray | None = None
    #: The recipe's own observables, which nelsa attaches.
    own = Own()

    def __init__(self, space: Space, couplings: Couplings) -> None:
        super().__init__()
        self.space = space
        self.couplings = dict(couplings)

    @property
    def extents(self) -> tuple[int, ...]:
        return self.space.sites

    def check(self, at: Couplings) -> None:
        """Raise InputError if these couplings, each valid alone, do not make a model."""

    @abstractmethod
    def terms(self, x: Tensor) -> Named:
        """The parts of the action that do not depend on the couplings. They are stored."""

    @abstractmethod
    def action(self, terms: Named, at: Couplings) -> Tensor:
        """S at the couplings `at`."""

    @abstractmethod
    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        """Primary observables. They are stored."""

    def averaged(self, measured: Named, terms: Named, at: Couplings) -> Named:
        """What estimators average, from stored data: add powers here, and redo what depends on `at`."""
        return measured

    def derive(self, means: Means, at: Couplings) -> Means:
        """What is reported, from the means of `averaged`, and "log_z" where it is known.

        Each array has one row for each jackknife replica.
        """
        return means

    def total_energy(self, terms: Named, at: Couplings) -> Tensor:
        """H of the whole lattice, if it `has_energy`."""
        raise NotImplementedError

    def symmetries(self) -> list[Symmetry]:
        """Generators of the symmetry group, with which dropped modes are looked for."""
        return []

    def exact(self, at: Couplings) -> dict[str, float]:
        """Whichever of the reported quantities are known in closed form."""
        return {}

    def defaults(self) -> dict[str, Any]:
        """The "sampler" for this model, and the "chain" that serves as its baseline."""
        return {}

    def picture(self, x: Tensor) -> Picture:
        """How figures show configurations."""
        return self.space.picture(x)

    def site_entropy(self, x: Tensor, target: Target) -> float:
        """The mean entropy of one variable given all others, up to a constant, or NaN if it is unknown."""
        return math.nan

    def pooled_with(self, others: Sequence[Self]) -> Self:
        """This model, without what it measures differently from `others`, whose samples join its own."""
        return self

    def lightened(self) -> Self:
        """This model, without any costly observables that all its `symmetries` leave as they are.

        The checks measure many images of samples with it, and take those observables from the samples.
        """
        return self

    def moved_to(self, at: Couplings) -> Self:
        """The same model, with `at` as its own couplings. Its local action is checked there."""
        moved = copy.copy(self)
        moved.couplings = dict(at)
        # The comparison is made on the CPU, wherever this model's tensors are.
        copy.deepcopy(moved).cpu().check_local_action()
        return moved

    def check_local_action(self) -> None:
        """Refuse a model that states its action a second time, for its samplers, and differently."""

    def trial_states(self) -> Tensor:
        """Configurations on which two statements of the action are compared: rough, uniform and between."""
        space = self.space
        rough = space.random(max(2, min(8, 2**18 // space.size)), torch.Generator().manual_seed(0))
        uniform = space.uniform(rough)
        half = torch.arange(space.size).view(space.shape) < space.size // 2
        x = torch.cat([rough, uniform, torch.where(half, uniform, uniform.roll(1, 0))])
        return space.canonical(space.scaled(x.double(), self.spread)) if x.is_floating_point() else x

    def is_action(self, x: Tensor, stated: Tensor) -> bool:
        """Whether `stated` is the action of the configurations `x`, up to a constant and rounding."""
        gap = stated - self.action(self.terms(x), self.couplings)
        return bool(gap.max() - gap.min() <= 1e-5 * (1 + stated.abs().max()))

    def require_action(self, x: Tensor, stated: Tensor) -> None:
        if not self.is_action(x, stated):
            raise InputError(
                f"{type(self).__name__}.local_action disagrees with its action. Both must give the same S, "
                "couplings included, up to a constant."
            )


def shifts(
    geometry: Geometry, opposite: Callable[[Tensor], Tensor] | None = None, trailing: int = 0
) -> list[Symmetry]:
    """A step along each axis of a grid, whose axes come last in a configuration but for `trailing` ones.

    What crosses an antiperiodic boundary becomes its `opposite`.
    """

    def shifted(dim: int, turned: bool, x: Tensor) -> Tensor:
        x = x.roll(1, dim)
        if turned and opposite:
            x.select(dim, 0).copy_(opposite(x.select(dim, 0)))
        return x

    first = -len(geometry.shape) - trailing
    return [
        Symmetry(
            f"shift{axis}", partial(shifted, first + axis, sign < 0), sign > 0 or bool(sign and opposite)
        )
        for axis, sign in enumerate(geometry.boundaries)
    ]


class Bias(NamedTuple):
    """A function of the action: `table[k]` at `low + k * step`, linear between, and constant beyond."""

    low: float
    step: float
    table: Tensor

    def __call__(self, action: Tensor) -> Tensor:
        values = bias_at(action.cpu().numpy(), self.low, self.step, self.table.cpu().numpy())
        return torch.as_tensor(values, device=action.device)


def bias_at(action: Any, low: float, step: float, table: np.ndarray) -> Any:
    """The value of a `Bias`, for an array of actions or, in compiled code, for one."""
    place = np.fmin(np.fmax((action - low) / step, 0.0), len(table) - 1.0)
    knot: Any = np.minimum(np.int64(place), len(table) - 2)
    return table[knot] + (place - knot) * (table[knot + 1] - table[knot])


@dataclass(frozen=True)
class Target:
    """The distribution proportional to exp(-scale * S - bias(S)), where S is the action at `at`."""

    lattice: Lattice
    at: Couplings
    scale: float = 1.0
    bias: Bias | None = None

    @classmethod
    def of(cls, lattice: Lattice) -> Target:
        """The model itself."""
        return cls(lattice, lattice.couplings)

    def action(self, terms: Named) -> Tensor:
        action = self.lattice.action(terms, self.at)
        return self.scale * action if self.bias is None else self.scale * action + self.bias(action)

    def log_weight(self, terms: Named, log_density: Tensor) -> Tensor:
        return -self.action(terms) - log_density
