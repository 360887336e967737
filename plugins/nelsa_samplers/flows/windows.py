"""Convolutions without padding, of one grid whose channels come last."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa_samplers.convolve import convolve


def slide(grid: Tensor, kernel: Tensor, bias: Tensor, dilation: Sequence[int]) -> Tensor:
    """From (*place, input) to (1, output, *place), with `kernel` as (output, *tap, input)."""
    by_hand = grid.is_cpu and kernel.requires_grad and torch.is_grad_enabled()
    weight, offset = (kernel.detach(), bias.detach()) if by_hand else (kernel, bias)
    out = convolve(grid[None].movedim(-1, 1), weight.movedim(-1, 1), 0, dilation, offset)
    if by_hand:
        out = _Share.apply(out, _KernelGradient.apply(kernel, bias, grid.detach(), dilation, out.shape))
    return out


class _KernelGradient(torch.autograd.Function):
    """One matrix product for each tap, which on a CPU is up to three times faster than torch's own way.

    It is a node of its own, so that it is skipped when only the input's gradient is asked for.
    """

    @staticmethod
    def forward(ctx: Any, kernel: Tensor, _: Tensor, grid: Tensor, dilation: Any, shape: Any) -> Tensor:
        ctx.save_for_backward(grid)
        ctx.shape, ctx.dilation = kernel.shape, dilation
        return grid.new_zeros(()).expand(shape)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (grid,), upstream = ctx.saved_tensors, upstream[0].movedim(0, -1).contiguous()
        rows, by_tap = upstream.flatten(0, -3), []
        for tap in np.ndindex(ctx.shape[1:-1]):
            corner = (place * step for place, step in zip(tap, ctx.dilation, strict=True))
            window = tuple(slice(at, at + size) for at, size in zip(corner, upstream.shape, strict=False))
            by_tap.append(torch.bmm(rows.mT, grid[window].flatten(0, -3)))
        return torch.stack(by_tap, 2).sum(0).view(ctx.shape), rows.sum(0).sum(0), None, None, None


class _Share(torch.autograd.Function):
    """Gives `out`, and hands its gradient to both arguments."""

    @staticmethod
    def forward(ctx: Any, out: Tensor, _: Tensor) -> Tensor:
        ctx.mark_dirty(out)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        return upstream, upstream
