"""The small networks of one band: drawing, scoring, and their gradient."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nelsa_samplers.conditionals import Conditional
from nelsa_samplers.multiscale.layout import Band

# The optimiser moves all parameters at one rate, so these factors set how fast each part learns.
HIDDEN_SCALE = 5.0
OUTPUT_SCALE = 3.0
LINEAR_SCALE = 0.7
OWN_SCALE = 0.3
# A unit whose input is this much smaller is nearly linear, and costs no second matrix product.
LINEAR_RANGE = 16


def floats_at_once(device: torch.device) -> int:
    """How many inputs one matrix product should take: on a CPU, what stays in its cache."""
    return 2**18 if device.type == "cpu" else 2**27


def gather(field: Tensor, context: Tensor) -> Tensor:
    """For each row of `context`, the features of those sites: (site, input, lane)."""
    return field.index_select(0, context.view(-1)).view(len(context), -1, field.shape[2])


class BandNetworks(nn.Module):
    """One hidden layer for each site, with weights = the band's shared ones + those of the site's class.

    The activation, sigmoid - 1/2, is odd. The band's sites are the `rows` of the field.
    """

    context: Tensor
    classes: Tensor
    unit_scales: Tensor
    linear_outputs: Tensor

    def __init__(self, band: Band, context: Tensor, start: int, hidden: int, family: Conditional) -> None:
        super().__init__()
        self.family, self.stage_sizes = family, band.stage_sizes
        self.rows = slice(start, start + len(context))
        classes, outputs = int(band.classes.max()) + 1, family.outputs
        self.class_count, self.own_scale = classes, OWN_SCALE if band.alike else 1.0
        nearness = torch.arange(1.0, context.shape[1] + 1).repeat_interleave(family.features) ** -0.75
        first = 0.4 * nearness * torch.randn(outputs + hidden, len(nearness))
        first[:outputs] = 0
        self.shared_first = nn.Parameter(first)
        self.shared_second = nn.Parameter(torch.zeros(outputs, hidden))
        self.own_first = nn.Parameter(torch.zeros(classes, *first.shape))
        self.own_second = nn.Parameter(torch.zeros(classes, outputs, hidden))
        scales = torch.tensor([LINEAR_SCALE / LINEAR_RANGE] * outputs + [HIDDEN_SCALE] * hidden)
        linear = 4 * LINEAR_RANGE * torch.eye(outputs).repeat(classes, 1, 1)
        self.register_buffer("context", context, persistent=False)
        self.register_buffer("classes", torch.from_numpy(band.classes), persistent=False)
        self.register_buffer("unit_scales", scales[:, None], persistent=False)
        self.register_buffer("linear_outputs", linear, persistent=False)

    def site_weights(self) -> list[Tensor]:
        first = self.shared_first.add(self.own_first, alpha=self.own_scale) * self.unit_scales
        second = self.shared_second.add(self.own_second, alpha=self.own_scale) * OUTPUT_SCALE
        second = torch.cat([self.linear_outputs, second], 2)
        return [each.index_select(0, self.classes) for each in (first, second, second.sum(2, True) / -2)]

    def logits(self, field: Tensor, context: Tensor, first: Tensor, second: Tensor, offset: Tensor) -> Tensor:
        hidden = torch.bmm(first, gather(field, context)).sigmoid_()
        return self.family.logits(torch.baddbmm(offset, second, hidden))

    def pieces(
        self, field: Tensor, tensors: Sequence[Tensor], by_stage: bool
    ) -> Iterator[tuple[Tensor, ...]]:
        """Cut the band's rows of `field`, its context, and `tensors`, into pieces that fit the cache."""
        most = max(1, floats_at_once(field.device) // (self.context.shape[1] * field[0].numel()))
        runs = self.stage_sizes if by_stage else [len(self.context)]
        sizes = [min(most, run - done) for run in runs for done in range(0, run, most)]
        return zip(*(each.split(sizes) for each in (field[self.rows], self.context, *tensors)), strict=True)

    def draw(self, field: Tensor, noise: Tensor) -> Tensor:
        """Fill the band's rows of `field`, and return their log probability."""
        weights, drawn = self.site_weights(), []
        with torch.no_grad():
            for rows, context, luck, *piece in self.pieces(
                field, (noise[self.rows], *weights), by_stage=True
            ):
                drawn.append(self.logits(field, context, *piece))
                self.family.choose(drawn[-1], luck, rows)
            log_q = self.family.log_prob(torch.cat(drawn), field[self.rows]).double()
        return _WithGradient.apply(log_q, self, field, *weights)

    def log_prob(self, field: Tensor) -> Tensor:
        weights, log_q = self.site_weights(), field.new_zeros((), dtype=torch.float64)
        with torch.no_grad():
            for rows, context, *piece in self.pieces(field, weights, by_stage=False):
                log_q = log_q + self.family.log_prob(self.logits(field, context, *piece), rows)
        return _WithGradient.apply(log_q, self, field, *weights)


class _WithGradient(torch.autograd.Function):
    """Gives a band's log probability its gradient, by evaluating the networks again piece by piece.

    That stays in the cache, where saved activations would take a hundred times the field's memory.
    """

    @staticmethod
    def forward(ctx: Any, log_q: Tensor, band: BandNetworks, field: Tensor, *weights: Tensor) -> Tensor:
        # Later bands write their own rows of the field, which save_for_backward would refuse.
        ctx.band, ctx.field, ctx.weights = band, field, [weight.detach() for weight in weights]
        return log_q.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        band, signal, grads = ctx.band, upstream.float(), []
        for rows, context, *piece in band.pieces(ctx.field, ctx.weights, by_stage=False):
            with torch.enable_grad():
                leaves = [weight.requires_grad_() for weight in piece]
                log_q = band.family.log_prob(band.logits(ctx.field, context, *leaves), rows)
            grads.append(torch.autograd.grad(log_q, leaves, signal))
        return None, None, None, *map(torch.cat, zip(*grads, strict=True))
