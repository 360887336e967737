"""State spaces: the values that variables take, their measure, and how they are stored."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa.lanes import row_major

# Below so many numbers, a configuration takes no less time.
SMALLEST_SIZE = 64


class Picture(NamedTuple):
    """One number for each site of each configuration, with a matplotlib colour map and its range."""

    values: Tensor
    colours: str
    limits: tuple[float, float]
    label: str = ""


class Space(ABC):
    """One variable of the shape `element`, such as (3,) for a vector, on each of an array of `sites`.

    A batch of configurations is a tensor of shape (n, *sites, *element), with any strides.
    """

    #: The log of the number of configurations, or of their volume. All densities refer to this measure.
    log_volume: float
    #: Whether there are finitely many configurations.
    countable = False
    #: Names the form in which `pack` stores them.
    encoding = "float32"
    #: Completes the sentence "This lattice takes ...".
    description = "finite numbers that lie in its space"

    def __init__(self, sites: Sequence[int], element: Sequence[int] = ()) -> None:
        self.sites, self.element, self.shape = tuple(sites), tuple(element), (*sites, *element)
        self.size = math.prod(self.shape)

    @property
    def compact(self) -> bool:
        return math.isfinite(self.log_volume)

    @property
    def work(self) -> int:
        """What a network's draw of one configuration costs, where one discrete site costs 1."""
        return max(SMALLEST_SIZE, self.size) * (1 if self.countable else 8)

    @abstractmethod
    def random(self, n: int, rng: torch.Generator) -> Tensor:
        """Configurations drawn uniformly. A space that is not compact has a distribution of its own."""

    def log_random(self, x: Tensor, spread: float | Tensor = 1.0) -> Tensor:
        """The log density of `random` configurations that were `scaled` by `spread`."""
        return x.new_full((len(x),), -self.log_volume, dtype=torch.float64)

    def scaled(self, x: Tensor, factor: float | Tensor) -> Tensor:
        """Stretched by `factor`, if the variables have no size of their own."""
        return x if self.compact else factor * x

    def uniform(self, x: Tensor) -> Tensor:
        """Each configuration with its first variable copied to all sites."""
        return x[:, *[slice(1)] * len(self.sites)].expand_as(x).contiguous()

    def ordered(self) -> Tensor:
        """A few uniform configurations, from which chains can start."""
        return self.uniform(self.random(1, torch.Generator().manual_seed(0)))

    def propose(self, x: Tensor, steps: Tensor, rng: torch.Generator) -> Tensor:
        """A new value for every variable, about `steps` away if there is a distance. It must be symmetric."""
        return self.random(len(x), rng).to(x.dtype)

    def canonical(self, x: Tensor) -> Tensor:
        """The standard form of nearly valid configurations: angles wrapped, unit vectors normalised."""
        return x

    def contains(self, values: np.ndarray) -> np.ndarray:
        """Marks the valid numbers in a batch of configurations from another program."""
        x = torch.from_numpy(values).float()
        return (x.isfinite() & x.isclose(self.canonical(x), atol=1e-4)).numpy()

    def pack(self, x: Tensor) -> np.ndarray:
        """The form that run files keep."""
        return row_major(x.float().flatten(1)).view(x.shape).cpu().numpy()

    def unpack(self, stored: np.ndarray) -> Tensor:
        return torch.from_numpy(stored)

    def picture(self, x: Tensor) -> Picture:
        """The first component of each variable."""
        values = x.reshape(len(x), *self.sites, -1)[..., 0]
        return Picture(values, "cividis", (-float(values.abs().max()), float(values.abs().max())))
