"""The networks of a band: one hidden layer, with the band's shared weights plus those of a site's class."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from nelsa_samplers.autoregressive.conditionals import StateConditional
from nelsa_samplers.autoregressive.mixtures import Mixture
from nelsa_samplers.buffers import constant
from nelsa_samplers.multiscale.layout import Band
from nelsa_samplers.multiscale.lookups import MOST_INPUTS, round_weights
from nelsa_samplers.multiscale.network import Activation, BandNetworks, Layer

# The optimiser moves all parameters at one rate, so these factors set how fast each part learns.
HIDDEN_SCALE = 5.0
OUTPUT_SCALE = 3.0
LINEAR_SCALE = 0.7
OWN_SCALE = 0.3
# A unit whose input is scaled down this much is nearly linear, so the linear term needs no extra product.
LINEAR_RANGE = 16
# On a square lattice, eight known spins screen an eighth of the sites. Their exact logit then takes one unit
# for each neighbour, and the linear one. With disorder, spare units make it easier to learn.
SCREENED_UNITS = {True: 6, False: 9}
# So few units learn more slowly. That matters unless the training is long, as it is for so wide a context.
LEAST_WIDE_CONTEXT = 28
VECTOR_LINEAR_SCALE = 0.5
VECTOR_HIDDEN_SCALE = 2.0
VECTOR_OUTPUT_SCALE = 0.7


def _nearness(context: Tensor, features: int) -> Tensor:
    return torch.arange(1.0, context.shape[1] + 1).repeat_interleave(features) ** -0.75


def _sigmoid(units: Tensor, numbers: Tensor, family: Any) -> list[Tensor]:
    return [units.sigmoid() - 0.5]


def _rational(units: Tensor, numbers: Tensor, family: Any) -> list[Tensor]:
    """Pade's approximant of `_sigmoid`, which is far cheaper. Past 6, it goes on rising slowly."""
    return [units * (8 / 3 / (units * units + 12) + 1 / 36)]


def _gated(units: Tensor, numbers: Tensor, family: Any) -> list[Tensor]:
    vectors = units.unflatten(2, (family.copies, -1))
    gates = (vectors.square().sum(2) * numbers.clamp(max=1) + 1).rsqrt()
    return [(gates.unsqueeze(2) * vectors).flatten(2), gates]


class StateNetworks(BandNetworks):
    """For discrete sites. The activation is odd."""

    family: StateConditional

    def __init__(
        self, band: Band, context: Tensor, start: int, hidden: int, family: StateConditional
    ) -> None:
        super().__init__(band, context, start, family)
        classes, outputs = self.class_count, family.outputs
        self.own_scale, nearness = OWN_SCALE if band.alike else 1.0, _nearness(context, family.features)
        first = 0.4 * nearness * torch.randn(outputs + hidden, len(nearness))
        first[:outputs] = 0
        self.set_weights(first, torch.zeros(outputs, hidden))
        scales = torch.tensor([LINEAR_SCALE / LINEAR_RANGE] * outputs + [HIDDEN_SCALE] * hidden)
        linear = 4 * LINEAR_RANGE * torch.eye(outputs).repeat(classes, 1, 1)
        self.unit_scales = nn.Buffer(scales[:, None], persistent=False)
        self.linear_outputs = nn.Buffer(linear, persistent=False)
        self._choose_arithmetic(lean=True)
        if band.screens is not None:
            is_wide = context.shape[1] >= LEAST_WIDE_CONTEXT
            self.use_fewer(band.screens, SCREENED_UNITS[band.alike] if is_wide else len(first))

    def _choose_arithmetic(self, lean: bool) -> None:
        """A `lean` network has the rational activation, and rounded weights if tables could hold them."""
        # The buffer goes into the run file. Reading it in each step would wait for a GPU.
        self.lean, self._is_lean = nn.Buffer(torch.tensor(lean, device=self.used.device)), lean

    @property
    def rounds(self) -> bool:
        return self._is_lean and self.family.fits_bytes and self.first_shape[1] <= MOST_INPUTS

    def inherit_arithmetic(self, source: Self) -> None:
        self._choose_arithmetic(source._is_lean)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        # The networks in files of format 1 are not lean, and use all their units and inputs.
        self._choose_arithmetic(bool(state_dict.setdefault(f"{prefix}lean", torch.tensor(False))))
        if not self.uses_all:
            state_dict.setdefault(f"{prefix}used", torch.tensor(self.first_shape).expand(self.class_count, 2))
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def class_weights(self) -> list[Tensor]:
        # Single operations in float32 give the same bits on every device, so all round alike.
        first = self.shared_first.float() + self.own_scale * self.own_first.float()
        first = first * self.unit_scales.float()
        first = first if self.uses_all else first * self.is_used()
        if self.rounds:
            round_weights(first)
        second = self.shared_second.add(self.own_second, alpha=self.own_scale) * OUTPUT_SCALE
        return [self.with_signs(first.to(second.dtype)), torch.cat([self.linear_outputs, second], 2)]

    def activation(self) -> Activation:
        return _rational if self._is_lean else _sigmoid

    @staticmethod
    def layers(family: Any) -> list[Layer]:
        return [Layer(family.outputs, family.copies)]

    @staticmethod
    def logits(outputs: list[Tensor], family: Any) -> Tensor:
        return family.logits(*outputs)


class VectorNetworks(BandNetworks):
    """For real and angular sites. A hidden unit is a vector h, with the scalar g = 1 / sqrt(1 + h^2).

    Vector outputs are sums of the g h, and scalar ones of the g, so both respect rotations and reflections.
    Unit 0 has g = 1, so it is both the linear term and the offset.
    """

    family: Mixture
    own_scale = OWN_SCALE

    def __init__(self, band: Band, context: Tensor, start: int, hidden: int, family: Mixture) -> None:
        super().__init__(band, context, start, family)
        first = 0.6 * _nearness(context, 1) * torch.randn(1 + hidden, context.shape[1]) / VECTOR_HIDDEN_SCALE
        first[0] = 0.15 * (torch.arange(context.shape[1]) < 4) / VECTOR_LINEAR_SCALE
        second = torch.zeros(family.vectors + family.scalars, 1 + hidden)
        second[family.vectors :, 0] = family.initial_scalars() / VECTOR_OUTPUT_SCALE
        self.set_weights(first, second)
        takes_linear = torch.arange(family.vectors) < family.modes
        self.takes_linear = nn.Buffer(takes_linear[:, None].float(), persistent=False)
        self.unit_scales = constant(np.array([1, *[VECTOR_HIDDEN_SCALE] * hidden])[:, None])

    def class_weights(self) -> list[Tensor]:
        first = self.shared_first.add(self.own_first, alpha=self.own_scale)
        second = self.shared_second.add(self.own_second, alpha=self.own_scale) * VECTOR_OUTPUT_SCALE
        to_vectors, to_scalars = second.split([self.family.vectors, self.family.scalars], 1)
        # g is measured from a typical value, so that each weight learns a dependence and not an offset.
        offset = to_scalars[..., :1] - 0.75 * to_scalars[..., 1:].sum(2, True)
        linear = VECTOR_LINEAR_SCALE * (self.takes_linear + to_vectors[..., :1])
        to_vectors, to_scalars = (
            torch.cat([linear, to_vectors[..., 1:]], 2),
            torch.cat([offset, to_scalars[..., 1:]], 2),
        )
        return [self.with_signs(first * self.unit_scales), to_vectors, to_scalars]

    def activation(self) -> Activation:
        return _gated

    @staticmethod
    def layers(family: Any) -> list[Layer]:
        return [Layer(family.vectors, family.copies), Layer(family.scalars, 1)]

    @staticmethod
    def logits(outputs: list[Tensor], family: Any) -> Tensor:
        vectors, scalars = outputs
        return torch.cat([vectors.view(len(vectors), family.vectors * family.copies, -1), scalars], 1)
