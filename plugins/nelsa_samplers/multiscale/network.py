"""The small networks of one band: drawing, scoring, and their gradient."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nelsa_samplers.autoregressive.conditionals import Conditional
from nelsa_samplers.buffers import constant
from nelsa_samplers.multiscale.layout import Band


def floats_at_once(device: torch.device) -> int:
    """How many inputs one matrix product should take: on a CPU, as many as fit its last-level cache."""
    return 2**20 if device.type == "cpu" else 2**27


def gather(field: Tensor, context: Tensor) -> Tensor:
    """For each row of `context`, the features of those sites: (site, input, lane)."""
    return field.index_select(0, context.view(-1)).view(len(context), -1, field.shape[2])


class Piece(NamedTuple):
    """Consecutive sites of a band. Each tensor has the site as its first axis."""

    rows: Tensor
    context: Tensor
    classes: Tensor
    weights: Sequence[Tensor]


class BandNetworks(nn.Module, ABC):
    """A network for each site of a band. Its sites are the `rows` of the field."""

    def __init__(self, band: Band, context: Tensor, start: int, family: Conditional) -> None:
        super().__init__()
        self.family, self.stage_sizes = family, band.stage_sizes
        self.rows, self.class_count = slice(start, start + len(context)), int(band.classes.max()) + 1
        self.context = nn.Buffer(context, persistent=False)
        self.classes = constant(band.classes)

    def set_weights(self, first: Tensor, second: Tensor) -> None:
        """Both layers have shared weights, and a correction for each class, which begins at zero."""
        self.shared_first, self.shared_second = nn.Parameter(first), nn.Parameter(second)
        self.own_first = nn.Parameter(torch.zeros(self.class_count, *first.shape))
        self.own_second = nn.Parameter(torch.zeros(self.class_count, *second.shape))

    @abstractmethod
    def class_weights(self) -> list[Tensor]:
        """The weights that `logits` takes, with the class of site as the first axis."""

    @abstractmethod
    def logits(self, inputs: Tensor, *weights: Tensor) -> Tensor:
        """The parameters of the sites' distributions, from inputs of shape (site, input, lane)."""

    def pieces(self, field: Tensor, weights: Sequence[Tensor], by_stage: bool) -> Iterator[Piece]:
        """Splits the band so that each piece's inputs, and the weights gathered at once, fit the cache."""
        room = floats_at_once(field.device)
        most = max(1, room // (self.context.shape[1] * field[0].numel()))
        runs = self.stage_sizes if by_stage else [len(self.context)]
        sizes = [min(most, run - done) for run in runs for done in range(0, run, most)]
        floats_a_site, start = sum(weight[0].numel() for weight in weights), 0
        ends = zip(sizes, accumulate(sizes), strict=True)
        for _, group in groupby(ends, lambda piece: piece[1] * floats_a_site // room):
            own = [size for size, _ in group]
            sites = slice(start, start := start + sum(own))
            classes = self.classes[sites]
            tensors = field[self.rows][sites], self.context[sites], classes
            parts = (each.split(own) for each in (*tensors, *(w.index_select(0, classes) for w in weights)))
            yield from (Piece(each[0], each[1], each[2], each[3:]) for each in zip(*parts, strict=True))

    def draw(self, field: Tensor, noise: Tensor) -> Tensor:
        """Fills the band's rows of `field`, and returns their log probability."""
        weights, log_q = self.class_weights(), field.new_zeros((), dtype=torch.float64)
        waiting: list[Tensor] = []
        scored = drawn = self.rows.start
        with torch.no_grad():
            for piece in self.pieces(field, weights, by_stage=True):
                waiting.append(self.logits(gather(field, piece.context), *piece.weights))
                self.family.choose(waiting[-1], noise[drawn : (drawn := drawn + len(piece.rows))], piece.rows)
                # Small stages are scored together, which saves calls.
                unscored = (drawn - scored) * waiting[0].shape[1:].numel()
                if drawn == self.rows.stop or 2 * unscored > floats_at_once(field.device):
                    log_q = log_q + self.family.log_prob(torch.cat(waiting), field[scored:drawn])
                    waiting, scored = [], drawn
        return _WithGradient.apply(log_q, self, field, *weights)

    def score(self, field: Tensor, piece: Piece) -> Tensor:
        return self.family.log_prob(self.logits(gather(field, piece.context), *piece.weights), piece.rows)

    def log_prob(self, field: Tensor) -> Tensor:
        weights, log_q = self.class_weights(), field.new_zeros((), dtype=torch.float64)
        with torch.no_grad():
            for piece in self.pieces(field, weights, by_stage=False):
                log_q = log_q + self.score(field, piece)
        return _WithGradient.apply(log_q, self, field, *weights)


class _WithGradient(torch.autograd.Function):
    """Gives a band's log probability its gradient, by evaluating the networks again piece by piece.

    Recomputing stays in the cache, while saved activations would take a hundred times the field's memory.
    """

    @staticmethod
    def forward(ctx: Any, log_q: Tensor, band: BandNetworks, field: Tensor, *weights: Tensor) -> Tensor:
        # Later bands write their own rows of the field, which save_for_backward would refuse.
        ctx.band, ctx.field, ctx.weights = band, field, [weight.detach() for weight in weights]
        return log_q.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        signal, totals = upstream.float(), [torch.zeros_like(weight) for weight in ctx.weights]
        for piece in ctx.band.pieces(ctx.field, ctx.weights, by_stage=False):
            with torch.enable_grad():
                leaves = [weight.requires_grad_() for weight in piece.weights]
                loss = ctx.band.score(ctx.field, piece).float() @ signal
            for total, grad in zip(totals, torch.autograd.grad(loss, leaves), strict=True):
                total.index_add_(0, piece.classes, grad)
        return None, None, None, *totals
