"""Gives a batch to the kernels of `LearnedFluxes`, a tile at a time, and their derivatives to autograd."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from nelsa import lanes
from nelsa_samplers.multiscale import dense
from nelsa_samplers.plaquette import kernels
from nelsa_samplers.plaquette.features import FEATURES, Scales


class Tables(NamedTuple):
    """The fixed parts of `LearnedFluxes` and of its `Screening`."""

    scales: Scales
    block: int
    filters: Tensor
    widths: Tensor
    gains: Tensor
    unknown: Tensor
    reads: Tensor


def draw(
    tables: Tables, weights: list[Tensor], charge: Tensor, given: Tensor, uniform: Tensor
) -> tuple[Tensor, Tensor]:
    """All fluxes but the last, and their log density given the charge. The first samples are `given`.

    `uniform` is (site, 2, sample), or anything that expands to it.
    """
    tracked = torch.is_grad_enabled() and any(each.requires_grad for each in weights)
    return _Draw.apply(tables, tracked, charge, given, uniform, *weights)


def _tiled(array: Tensor, count: int) -> Tensor:
    """From (..., sample) to (tile, ..., lane), with zeros after the last sample."""
    padded = pad(array.float(), (0, count * dense.tile() - array.shape[-1]))
    return padded.unflatten(-1, (count, dense.tile())).movedim(-2, 0).contiguous()


def _network(tables: Tables, weights: list[Tensor]) -> tuple[Tensor, ...]:
    """The arrays of a `kernels.Network`, for one thread."""
    rows = max(max(layer.shape) for layer in weights[1:])
    work = torch.empty(len(weights) - 1, 3, rows, dense.tile())
    return tables.reads, tables.widths, work, *weights


def _shares(count: int, weights: list[Tensor]) -> list[slice]:
    products = sum(layer.numel() for layer in weights[1:]) * weights[0].shape[1]
    return lanes.shares(count, count * dense.tile() * products)


class _Draw(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        tables: Tables,
        tracked: bool,
        charge: Tensor,
        given: Tensor,
        uniform: Tensor,
        *given_weights: Tensor,
    ) -> tuple[Tensor, Tensor]:
        weights, n, volume = [each.detach().contiguous() for each in given_weights], len(charge), len(given)
        count, tile = -(-n // dense.tile()), dense.tile()
        uniform = uniform.expand(volume - 1, 2, n).clone()
        uniform[:, 0, : given.shape[1]] = -1
        kept, log_q = torch.empty(count, volume, 2, tile), torch.zeros(count, tile, dtype=torch.float64)
        kept[:, :, kernels.FLUX] = _tiled(given, count)
        batch, shares = (_tiled(charge, count), _tiled(uniform, count), kept, log_q), _shares(count, weights)
        fields = torch.empty(count if tracked else len(shares), volume, FEATURES, tile)
        fields[:, -1] = 0
        fixed = (
            torch.tensor(tables.scales).float(),
            tables.block,
            tables.filters,
            tables.gains,
            tables.unknown,
        )
        jobs = [
            (
                *(each[share] for each in batch),
                fields[share if tracked else slice(k, k + 1)],
                *fixed,
                torch.empty(kernels.SCRATCH_ROWS, volume, tile),
                *_network(tables, weights),
            )
            for k, share in enumerate(shares)
        ]
        ctx.modes = len(weights[-1]) // 3
        lanes.run_parallel(lanes.kernel(kernels.draw, ctx.modes), jobs)
        ctx.tables, ctx.width = tables, lanes.width()
        ctx.save_for_backward(kept, fields, *weights)
        fluxes = kept[:, :-1, kernels.FLUX].movedim(0, 1).flatten(1)[:, :n]
        ctx.mark_non_differentiable(fluxes)
        return fluxes, log_q.view(-1)[:n]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: Tensor, upstream: Tensor) -> tuple[Tensor | None, ...]:
        kept, fields, *weights = ctx.saved_tensors
        # Each tile has its own sums, so that the result does not depend on the number of threads.
        found = [torch.zeros(len(kept), *each.shape) for each in weights]
        with lanes.forced_width.set(ctx.width):
            batch = _tiled(upstream, len(kept)), kept, fields, *found
            jobs = [
                (
                    *(each[share] for each in batch),
                    *(torch.zeros(*layer.shape, lanes.width()) for layer in weights[1:]),
                    *_network(ctx.tables, weights),
                )
                for share in _shares(len(kept), weights)
            ]
            lanes.run_parallel(lanes.kernel(kernels.differentiate, ctx.modes, len(weights) - 1), jobs)
        return *[None] * 5, *(each.sum(0) for each in found)
