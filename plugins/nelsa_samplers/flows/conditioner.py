"""The periodic convolutional network that sets a coupling layer's transform.

Activations are (site, sample, channel). Every gather then copies long rows, and a convolution sees the
batch as part of the last axis, with its kernel dilated to match.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nelsa import InputError
from nelsa_samplers.flows.windows import slide

# New layers are close to the identity.
LAST_LAYER_SCALE = 0.05
# Copying an activation takes about as long as this many products.
COPY_COST = 12


class Network(NamedTuple):
    """Hidden channels, with leaky ReLUs. `dilation` is one number, or one for each convolution."""

    hidden: Sequence[int] = (16, 16)
    kernel: int = 3
    dilation: int | Sequence[int] = 1

    def dilations(self) -> list[int]:
        count = len(self.hidden) + 1
        each = [self.dilation] * count if isinstance(self.dilation, int) else list(self.dilation)
        if not self.hidden or self.kernel % 2 == 0 or len(each) != count:
            raise InputError(
                "A coupling layer needs at least one entry in `hidden`, an odd `kernel`, and one `dilation` "
                f"or a list of {count}, one more than `hidden` has."
            )
        return each


@cache
def _padded(extents: tuple[int, ...], margin: int) -> Tensor:
    """The sites of the grid with a periodic margin."""
    return torch.from_numpy(np.pad(np.arange(math.prod(extents)).reshape(extents), margin, "wrap"))


def _taps(extents: tuple[int, ...], kernel: int, dilation: int) -> np.ndarray:
    """The site that each site reads, as (tap, site)."""
    padded = _padded(extents, dilation * (kernel // 2)).numpy()
    windows = np.lib.stride_tricks.sliding_window_view(padded, extents)
    return windows[(slice(None, None, dilation),) * len(extents)].reshape(-1, math.prod(extents))


class Conditioner(nn.Module):
    """Reads the features that are `visible`, as (feature, site), and gives `outputs` at `sites` alone."""

    reads: Tensor
    writes: Tensor

    def __init__(
        self, extents: tuple[int, ...], visible: np.ndarray, sites: np.ndarray, outputs: int, network: Network
    ) -> None:
        super().__init__()
        first, *self.dilations, last = network.dilations()
        self.extents, self.side, volume = extents, network.kernel, visible.shape[1]
        # The first layer also fills the margin that the second needs, if that costs less than copying.
        grid = _padded(extents, self.dilations[0] * (self.side // 2) if self.dilations else 0).ravel()
        self.fills_margin = (1 - volume / len(grid)) * len(visible) * self.side ** len(extents) < COPY_COST
        grid = grid if self.fills_margin else torch.arange(volume)
        # What is not visible is read from a row of zeros, and the bias from a row of ones.
        rows = np.where(visible, np.arange(visible.size).reshape(visible.shape), visible.size)
        windows = rows[:, _taps(extents, self.side, first)[:, grid.numpy()]].swapaxes(0, 1)
        reads = np.append(windows, np.full(len(grid), visible.size + 1))
        writes = _taps(extents, self.side, last)[:, sites]
        self.taps, sizes = len(writes), [len(visible), *network.hidden, outputs]
        # The last layer gathers whichever is less: its inputs, or its products with every tap.
        self.multiply_first = outputs * volume < sizes[-2] * len(sites)
        if self.multiply_first:
            writes = np.arange(self.taps * outputs).reshape(-1, outputs, 1) * volume + writes[:, None]
        self.register_buffer("reads", torch.from_numpy(reads).int(), persistent=False)
        self.register_buffer("writes", torch.from_numpy(writes.ravel()), persistent=False)
        # Each matrix has a column for each (tap, channel), and one for the bias.
        weights = [
            torch.randn(b, self.taps * a + 1) * (1.5 / (self.taps * a)) ** 0.5 for a, b in pairwise(sizes)
        ]
        weights[-1] *= LAST_LAYER_SCALE
        self.weights = nn.ParameterList(weights)
        #: The activations that training keeps for each sample.
        self.floats = reads.size + 2 * len(grid) * sum(network.hidden)
        self.floats += writes.size * (1 if self.multiply_first else sizes[-2])

    def forward(self, features: Tensor) -> Tensor:
        """From (feature * site, sample) to (output, site * sample)."""
        (first, *middle, last), n = self.weights, features.shape[1]
        inputs = functional.pad(features, (0, 0, 0, 2))
        inputs[-1] = 1
        windows = inputs.index_select(0, self.reads).view(first.shape[1], -1)
        # With a transposed view here, the product that gives its gradient is eight times slower.
        hidden = functional.leaky_relu_(windows.T @ first.T.contiguous())
        for index, (weight, dilation) in enumerate(zip(middle, self.dilations, strict=True)):
            hidden = self._convolve(hidden, weight, dilation, n, padded=self.fills_margin and index == 0)
        channels = hidden.shape[1]
        if self.multiply_first:
            by_tap = last[:, :-1].unflatten(1, (self.taps, channels)).transpose(0, 1)
            parts = (by_tap.flatten(0, 1) @ hidden.T).view(-1, n).index_select(0, self.writes)
            return parts.view(self.taps, len(last), -1).sum(0) + last[:, -1:]
        # As a convolution down the taps, which is much faster than the same matrix products.
        around = hidden.view(-1, n * channels).index_select(0, self.writes).view(self.taps, -1, channels)
        kernel = last[:, :-1].contiguous().view(-1, self.taps, 1, channels)
        out = slide(around, kernel, last[:, -1].contiguous(), (1, 1))
        return out[0, :, 0].contiguous()

    def _convolve(self, hidden: Tensor, weight: Tensor, dilation: int, n: int, padded: bool) -> Tensor:
        channels, sites = hidden.shape[1], _padded(self.extents, dilation * (self.side // 2))
        if not padded:
            hidden = hidden.view(-1, n * channels).index_select(0, sites.ravel().to(hidden.device))
        # A ring is a grid with one row.
        rows = sites.shape[:-1] or (1,)
        box = (self.side,) * sites.dim() if sites.dim() > 1 else (1, self.side)
        grid = hidden.view(*rows, -1, channels)
        kernel = weight[:, :-1].contiguous().view(-1, *box, channels)
        out = slide(grid, kernel, weight[:, -1].contiguous(), (*[dilation] * len(rows), dilation * n))
        return functional.leaky_relu_(out).movedim(1, -1).reshape(-1, len(weight)).contiguous()
