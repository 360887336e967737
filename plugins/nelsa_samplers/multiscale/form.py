"""One batch of `multiscale`, drawn or scored. Subclasses do the work with torch, or with compiled kernels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nelsa import Target
from nelsa_samplers.autoregressive.conditionals import Conditional
from nelsa_samplers.multiscale.heat_bath import HeatBath, Prepared
from nelsa_samplers.multiscale.network import BandNetworks


class Form(ABC):
    """Holds the batch's `field`, of shape (row, feature, lane). Each copy's lanes may end in padding."""

    field: Tensor

    def __init__(
        self, family: Conditional, bands: Sequence[BandNetworks], bath: HeatBath, count: int | None = None
    ) -> None:
        """With a `count`, the field ends after so many of the `bands`, and can only be scored."""
        bands = bands[:count]
        self.family, self.bands, self.bath = family, bands, bath
        self.volume = bath.start + len(bath.sites)
        self.contexts: list[Tensor] = [band.context for band in bands]
        self.exact_sites = 0 if count else len(bath.sites)
        if count:
            # The rows of ones and of zeros move up.
            dropped, self.volume = self.volume - bands[-1].rows.stop, bands[-1].rows.stop
            self.contexts = [torch.where(each < self.volume, each, each - dropped) for each in self.contexts]
        self._tracked = [band.class_weights() for band in bands]
        #: The matrices of each band.
        self.weights = [[matrix.detach() for matrix in each] for each in self._tracked]

    @abstractmethod
    def allocate(self, n: int) -> Tensor:
        """An empty field for `n` samples."""

    @abstractmethod
    def walk(
        self, n: int, given: Prepared, rng: torch.Generator | None = None, explored: Tensor | None = None
    ) -> Tensor:
        """Goes through the rows in order, and returns log q. With `rng`, it draws each row first."""

    @abstractmethod
    def gradients(self, bands: Sequence[int], signal: Tensor) -> list[list[Tensor]]:
        """The derivatives of signal . log q by the matrices of these bands, which are evaluated again.

        Recomputing stays in the cache, while saved activations would take a hundred times the field's memory.
        """

    def _begin(self, n: int) -> None:
        self.field = self.allocate(n)
        self.field[-2], self.field[-1] = 1, 0

    def draw(self, explored: Tensor, target: Target, rng: torch.Generator) -> Tensor:
        """Fills the field with one sample for each of `explored`, and returns their log q."""
        n, given = len(explored), self.bath.prepared(target)
        self._begin(n)
        log_q = self.walk(n, given, rng, explored)
        if self.bath.redraw_failures(self.field, log_q, target, rng):
            log_q = self.walk(n, given)
        return self._differentiable(log_q)

    def log_prob(self, features: Tensor, target: Target) -> Tensor:
        given = features.unflatten(2, (self.family.copies, -1))
        self._begin(n := given.shape[3])
        by_copy = self.field[:-2].unflatten(2, (self.family.copies, -1))
        by_copy[..., :n], by_copy[..., n:] = given, 0
        return self._differentiable(self.walk(n, self.bath.prepared(target)))

    def _differentiable(self, log_q: Tensor) -> Tensor:
        # The graph keeps this object alive. A reference back to the graph would make a cycle.
        tracked, self._tracked = self._tracked, []
        return _WithGradient.apply(log_q, self, *(matrix for each in tracked for matrix in each))


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, log_q: Tensor, form: Form, *weights: Tensor) -> Tensor:
        ctx.form = form
        return log_q.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        form, needed = ctx.form, ctx.needs_input_grad[2:]
        count = len(form.weights[0])
        wanted = [band for band in range(len(form.bands)) if any(needed[band * count :][:count])]
        found = dict(zip(wanted, form.gradients(wanted, upstream.float()), strict=True))
        return None, None, *(x for band in range(len(form.bands)) for x in found.get(band, [None] * count))
