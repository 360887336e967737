"""A convolution between any two sets of sites, and its gradients.

Values are (block, row, channel, lane): the samples are cut into blocks, each of which fits the cache.
Compiled kernels do the work in float32 on a CPU, and torch does it otherwise.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nelsa.lanes import kernel, run_parallel, shares
from nelsa_samplers.buffers import constant
from nelsa_samplers.flows.stencils import kernels
from nelsa_samplers.flows.stencils.kernels import HEIGHT, SITES_AT_ONCE, block_lanes

# Without the kernels, the inputs are gathered into a copy, up to this many numbers at once.
MOST_GATHERED = 2**27


def in_blocks(values: Tensor) -> Tensor:
    """Cuts (row, channel, sample) into blocks. On a CPU, the last block is padded with zeros."""
    if not values.is_cpu:
        return values[None]
    if missing := -values.shape[2] % block_lanes():
        values = functional.pad(values, (0, missing))
    return values.unflatten(2, (-1, block_lanes())).permute(2, 0, 1, 3).contiguous()


class Stencil(nn.Module):
    """out[site] = bias + the sum over taps of weight[tap] @ values[reads[site, tap]].

    A read of -1 is left out. No two sites may read the same one of the `rows` through the same tap.
    """

    def __init__(self, reads: np.ndarray, rows: int) -> None:
        super().__init__()
        readers = np.full((rows + 1, reads.shape[1]), -1)
        readers[reads, np.arange(reads.shape[1])] = np.arange(len(reads))[:, None]
        self.reads = constant(np.ascontiguousarray(reads, np.int32))
        self.readers = constant(readers[:-1].astype(np.int32))

    def forward(self, values: Tensor, weight: Tensor) -> Tensor:
        """`weight` has a row for each output: a column for each (tap, channel), and one for the bias."""
        if not torch.is_grad_enabled():
            return _products(values, self.reads, weight)
        return _Products.apply(values, weight, _WeightGradient.apply(weight, self, [values]), self)


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, _: Tensor, stencil: Stencil) -> Tensor:
        ctx.save_for_backward(weight)
        ctx.stencil = stencil
        return _products(values, stencil.reads, weight)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (weight,), readers, upstream = ctx.saved_tensors, ctx.stencil.readers, upstream.contiguous()
        if not ctx.needs_input_grad[0]:
            return None, None, upstream, None
        adjoint = weight[:, :-1].unflatten(1, (readers.shape[1], -1)).permute(2, 1, 0).flatten(1)
        return _products(upstream, readers, functional.pad(adjoint, (0, 1))), None, upstream, None


class _WeightGradient(torch.autograd.Function):
    """The weight's gradient is a separate node, so that it is skipped when only the input's is needed.

    The values are passed in a list, so that autograd does not count them as an input.
    """

    @staticmethod
    def forward(ctx: Any, weight: Tensor, stencil: Stencil, listed: list[Tensor]) -> Tensor:
        ctx.stencil, (values,) = stencil, listed
        ctx.save_for_backward(values)
        return weight.new_zeros(()).expand(len(values), len(stencil.reads), len(weight), values.shape[3])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (values,) = ctx.saved_tensors
        # The second argument's channels fill the vector registers, so it should be the one with more.
        if upstream.shape[2] >= values.shape[2]:
            by_tap = _correlations(values, ctx.stencil.reads, upstream)
        else:
            by_tap = _correlations(upstream, ctx.stencil.readers, values).permute(2, 1, 0)
        return torch.cat([by_tap.flatten(1), upstream.sum((0, 1)).sum(1, keepdim=True)], 1), None, None


def _compiled(values: Tensor, other: Tensor) -> bool:
    """Whether the compiled kernels can be used. They are not differentiable."""
    tracked = torch.is_grad_enabled() and (values.requires_grad or other.requires_grad)
    fits = values.shape[3] == block_lanes() and values.dtype == other.dtype == torch.float32
    return values.is_cpu and fits and not tracked


@cache
def _kernel(body: Callable[..., None], _lanes: int) -> Callable[..., None]:
    """Finding a kernel by its name takes as long as running it on a small lattice."""
    return kernel(body)


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [np.ascontiguousarray(each.detach().numpy()) for each in tensors]


def _gathered(values: Tensor, reads: Tensor) -> Iterator[Tensor]:
    """The inputs of a few sites at a time, as (block, site, tap * channel, lane)."""
    rows = functional.pad(values, (0, 0, 0, 0, 1, 0))
    for part in (reads + 1).split(max(1, MOST_GATHERED // (rows[:, 0].numel() * reads.shape[1]))):
        yield rows.index_select(1, part.ravel()).unflatten(1, part.shape).flatten(2, 3)


def _products(values: Tensor, reads: Tensor, weight: Tensor) -> Tensor:
    if not _compiled(values, weight):
        return torch.cat([weight[:, :-1] @ part for part in _gathered(values, reads)], 1) + weight[:, -1:]
    out = values.new_empty(len(values), len(reads), len(weight), block_lanes())
    seen, table, matrix, filled = _arrays(values, reads, weight, out)
    parts = shares(len(values), out.numel() * weight.shape[1])
    packed = np.zeros((len(parts), -(-len(weight) // HEIGHT), weight.shape[1], HEIGHT), np.float32)
    jobs = [(seen[share], table, matrix, packed[k], filled[share]) for k, share in enumerate(parts)]
    run_parallel(_kernel(kernels.products, block_lanes()), jobs)
    return out


def _correlations(values: Tensor, reads: Tensor, others: Tensor) -> Tensor:
    """The sums of others[site] x values[read], as (other's channel, tap, channel)."""
    taps, channels, outputs = reads.shape[1], values.shape[2], others.shape[2]
    if not _compiled(values, others):
        total, done = others.new_zeros(outputs, taps * channels), 0
        for part in _gathered(values, reads):
            total = total + (others[:, done : (done := done + part.shape[1])] @ part.mT).sum((0, 1))
        return total.view(outputs, taps, channels)
    parts = shares(len(values), others.numel() * taps * channels)
    lanes = block_lanes()
    totals = values.new_zeros(len(parts), -(-outputs // lanes), taps, channels + -channels % HEIGHT, lanes)
    transposed = np.zeros((len(parts), SITES_AT_ONCE, lanes, lanes), np.float32)
    seen, table, pulls, filled = _arrays(values, reads, others, totals)
    jobs = [(seen[share], table, pulls[share], transposed[k], filled[k]) for k, share in enumerate(parts)]
    run_parallel(_kernel(kernels.correlations, lanes), jobs)
    return totals.sum(0).movedim(3, 1).flatten(0, 1)[:outputs, :, :channels]
