"""The small networks of one band: drawing, scoring, and their gradient."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nelsa_samplers.conditionals import Conditional
from nelsa_samplers.multiscale.layout import Band


def floats_at_once(device: torch.device) -> int:
    """How many inputs one matrix product should take: on a CPU, what stays in its cache."""
    return 2**18 if device.type == "cpu" else 2**27


def gather(field: Tensor, context: Tensor) -> Tensor:
    """For each row of `context`, the features of those sites: (site, input, lane)."""
    return field.index_select(0, context.view(-1)).view(len(context), -1, field.shape[2])


class BandNetworks(nn.Module, ABC):
    """A network for each site of a band. Its sites are the `rows` of the field."""

    context: Tensor
    classes: Tensor

    def __init__(self, band: Band, context: Tensor, start: int, family: Conditional) -> None:
        super().__init__()
        self.family, self.stage_sizes = family, band.stage_sizes
        self.rows, self.class_count = slice(start, start + len(context)), int(band.classes.max()) + 1
        self.register_buffer("context", context, persistent=False)
        self.register_buffer("classes", torch.from_numpy(band.classes), persistent=False)

    @abstractmethod
    def class_weights(self) -> list[Tensor]:
        """What `logits` takes, with the class of site as the first axis."""

    @abstractmethod
    def logits(self, inputs: Tensor, *weights: Tensor) -> Tensor:
        """What the family takes, from inputs of shape (site, input, lane)."""

    def site_weights(self) -> list[Tensor]:
        return [each.index_select(0, self.classes) for each in self.class_weights()]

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
        weights, log_q = self.site_weights(), field.new_zeros((), dtype=torch.float64)
        waiting: list[Tensor] = []
        scored = drawn = self.rows.start
        with torch.no_grad():
            for rows, context, luck, *piece in self.pieces(
                field, (noise[self.rows], *weights), by_stage=True
            ):
                waiting.append(self.logits(gather(field, context), *piece))
                self.family.choose(waiting[-1], luck, rows)
                drawn += len(rows)
                # Small stages are scored together, which saves calls.
                if drawn == self.rows.stop or 2 * (drawn - scored) * waiting[0][0].numel() > floats_at_once(
                    field.device
                ):
                    log_q = log_q + self.family.log_prob(torch.cat(waiting), field[scored:drawn])
                    waiting, scored = [], drawn
        return _WithGradient.apply(log_q, self, field, *weights)

    def log_prob(self, field: Tensor) -> Tensor:
        weights, log_q = self.site_weights(), field.new_zeros((), dtype=torch.float64)
        with torch.no_grad():
            for rows, context, *piece in self.pieces(field, weights, by_stage=False):
                log_q = log_q + self.family.log_prob(self.logits(gather(field, context), *piece), rows)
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
                log_q = band.family.log_prob(band.logits(gather(ctx.field, context), *leaves), rows)
            grads.append(torch.autograd.grad(log_q, leaves, signal))
        return None, None, None, *map(torch.cat, zip(*grads, strict=True))
