"""The small networks of one band."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from nelsa_samplers.autoregressive.conditionals import Conditional
from nelsa_samplers.buffers import constant
from nelsa_samplers.multiscale.layout import Band

#: The input of each output layer, from the units, a column that counts them from 0, and the family.
type Activation = Callable[[Tensor, Tensor, Any], list[Tensor]]


class Layer(NamedTuple):
    """The size of one output layer, and how many lanes it fills for each sample."""

    outputs: int
    copies: int


class BandNetworks(nn.Module, ABC):
    """A network for each site of a band. Its sites are the `rows` of the field.

    A first matrix takes the context to the hidden units, and each output layer has a matrix of its own. The
    activation and the static methods hold all other arithmetic, for arrays (site, unit, lane) of both forms.
    """

    #: The factor on a class's correction to the shared weights.
    own_scale: float

    def __init__(self, band: Band, context: Tensor, start: int, family: Conditional) -> None:
        super().__init__()
        self.family, self.stage_sizes = family, band.stage_sizes
        self.rows, self.class_count = slice(start, start + len(context)), int(band.classes.max()) + 1
        self.context = nn.Buffer(context.int(), persistent=False)
        self.classes = constant(band.classes)
        # A spin or vector that is seen across an antiperiodic boundary counts as its opposite.
        self.signed = band.signs is not None and family.is_odd
        if self.signed:
            signs = np.pad(band.signs, [(0, 0), (0, int(family.biased))], constant_values=1)  # type: ignore[arg-type]
            self.input_signs = constant(signs.repeat(family.features, 1)[:, None].astype(np.float32))
        #: The band's sites, class by class, and where each class begins among them.
        self.by_class = np.argsort(band.classes, kind="stable")
        self.class_starts = np.append(0, np.bincount(band.classes).cumsum())

    @property
    def rounds(self) -> bool:
        """Whether the first matrix is rounded, so that a kernel can look its sums up."""
        return False

    def set_weights(self, first: Tensor, second: Tensor) -> None:
        """Both layers have shared weights, and a correction for each class, which begins at zero."""
        self.shared_first, self.shared_second = nn.Parameter(first), nn.Parameter(second)
        self.own_first = nn.Parameter(torch.zeros(self.class_count, *first.shape))
        self.own_second = nn.Parameter(torch.zeros(self.class_count, *second.shape))
        self.first_shape, self.uses_all = tuple(first.shape), True
        #: How many of the units, and of the inputs, each class uses.
        self.used = constant(np.tile(first.shape, (self.class_count, 1)))

    def use_fewer(self, inputs: np.ndarray, units: int) -> None:
        """Limits each class to so many `inputs` and `units`, unless the former is 0."""
        fewer = np.minimum(np.column_stack([np.full_like(inputs, units), inputs]), self.first_shape)
        self.used = nn.Buffer(torch.from_numpy(np.where(inputs[:, None], fewer, self.first_shape)))
        self.uses_all = False

    def is_used(self) -> Tensor:
        """Marks the entries of each class's first matrix."""
        units, inputs = (torch.arange(extent, device=self.used.device) for extent in self.first_shape)
        return (units[:, None] < self.used[:, :1, None]) & (inputs < self.used[:, 1:, None])

    def with_signs(self, first: Tensor) -> Tensor:
        return first * self.input_signs if self.signed else first

    def inherit_arithmetic(self, source: Self) -> None:
        """Takes over whatever else gives the source's weights their meaning."""

    @abstractmethod
    def activation(self) -> Activation:
        """A module's function, so that kernels can be cached under its name."""

    @abstractmethod
    def class_weights(self) -> list[Tensor]:
        """The first matrix and those of the output layers, with the class of site as the first axis."""

    @staticmethod
    @abstractmethod
    def layers(family: Any) -> list[Layer]: ...

    @staticmethod
    @abstractmethod
    def logits(outputs: list[Tensor], family: Any) -> Tensor:
        """The parameters of the sites' distributions, from the outputs of all layers."""
