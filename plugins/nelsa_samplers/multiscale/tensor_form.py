"""`multiscale` in torch operations, each on many sites at once. This form serves GPUs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nelsa.lanes import TensorNoise
from nelsa_samplers.multiscale.form import Form
from nelsa_samplers.multiscale.heat_bath import Prepared
from nelsa_samplers.multiscale.network import BandNetworks


def floats_at_once(device: torch.device) -> int:
    """How many inputs one matrix product should take: on a CPU, as many as fit its last-level cache."""
    return 2**20 if device.type == "cpu" else 2**27


class Piece(NamedTuple):
    """Consecutive sites of a band. Each tensor has the site as its first axis."""

    rows: slice
    context: Tensor
    classes: Tensor
    weights: Sequence[Tensor]


class TensorForm(Form):
    def allocate(self, n: int) -> Tensor:
        shape = self.volume + 2, self.family.features, self.family.copies * n
        return torch.empty(shape, device=self.bath.neighbours.device)

    def _sites_at_once(self, inputs: int) -> int:
        return max(1, floats_at_once(self.field.device) // (inputs * self.field[0].numel()))

    def _pieces(self, which: int, by_stage: bool) -> Iterator[Piece]:
        band, context, weights = self.bands[which], self.contexts[which], self.weights[which]
        most, start = self._sites_at_once(band.context.shape[1]), 0
        for run in band.stage_sizes if by_stage else [len(band.context)]:
            for done in range(0, run, most):
                sites = slice(start, start := start + min(most, run - done))
                rows, classes = (
                    slice(band.rows.start + sites.start, band.rows.start + start),
                    band.classes[sites],
                )
                yield Piece(rows, context[sites], classes, [w.index_select(0, classes) for w in weights])

    def _logits(self, band: BandNetworks, piece: Piece) -> Tensor:
        first, *later = piece.weights
        inputs = self.field.index_select(0, piece.context.view(-1))
        units = torch.bmm(first, inputs.view(len(first), -1, self.field.shape[2]))
        numbers = torch.arange(units.shape[1], dtype=units.dtype, device=units.device)[:, None]
        hidden = band.activation()(units, numbers, self.family)
        return band.logits(list(map(torch.bmm, later, hidden, strict=True)), self.family)

    def walk(
        self, n: int, given: Prepared, rng: torch.Generator | None = None, explored: Tensor | None = None
    ) -> Tensor:
        family, field, bath = self.family, self.field, self.bath
        noise = TensorNoise(rng) if rng else None
        log_q, numbers = (
            field.new_zeros(n, dtype=torch.float64),
            torch.arange(bath.start, device=field.device),
        )
        for which, band in enumerate(self.bands):
            for piece in self._pieces(which, by_stage=bool(noise)):
                logits = self._logits(band, piece)
                if noise and explored is not None:
                    family.draw(logits, noise, field[piece.rows], numbers[piece.rows, None, None] == explored)
                log_q += family.log_prob(logits, field[piece.rows])
        most = self._sites_at_once(bath.neighbours.shape[1])
        for first in range(0, self.exact_sites, most):
            part = slice(first, first + most)
            pull, rows = bath.pulls(field, given.strengths[part], part), field[bath.start : -2][part]
            log_q += bath.score(family, pull, rows, given._replace(own=given.own[part]), noise)
        return log_q

    def gradients(self, bands: Sequence[int], signal: Tensor) -> list[list[Tensor]]:
        return [self._gradient(band, signal) for band in bands]

    def _gradient(self, which: int, signal: Tensor) -> list[Tensor]:
        band, totals = self.bands[which], [torch.zeros_like(weight) for weight in self.weights[which]]
        for piece in self._pieces(which, by_stage=False):
            with torch.enable_grad():
                leaves = [weight.requires_grad_() for weight in piece.weights]
                loss = (
                    self.family.log_prob(self._logits(band, piece), self.field[piece.rows]).float() @ signal
                )
            for total, grad in zip(totals, torch.autograd.grad(loss, leaves), strict=True):
                total.index_add_(0, piece.classes, grad)
        return totals
