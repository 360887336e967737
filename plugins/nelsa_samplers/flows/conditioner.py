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
from nelsa_samplers.convolve import convolve

# New layers are close to the identity.
LAST_LAYER_SCALE = 0.05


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
        # A ring is treated as a grid with one row.
        self.extents, self.kernel = extents, (1,) * (len(extents) == 1) + (network.kernel,) * len(extents)
        # Hidden features are read from a last row of zeros.
        rows = np.where(visible, np.arange(visible.size).reshape(visible.shape), visible.size)
        reads = rows[:, _taps(extents, network.kernel, first)].swapaxes(0, 1)
        self.register_buffer("reads", torch.from_numpy(reads.ravel()).int(), persistent=False)
        writes = _taps(extents, network.kernel, last)[:, sites]
        self.register_buffer("writes", torch.from_numpy(writes.ravel()), persistent=False)
        self.taps, sizes = len(writes), [len(visible), *network.hidden, outputs]
        # Each matrix has a column for each (tap, channel), and one for the bias.
        weights = [
            torch.randn(b, self.taps * a + 1) * (1.5 / (self.taps * a)) ** 0.5 for a, b in pairwise(sizes)
        ]
        weights[-1] *= LAST_LAYER_SCALE
        self.weights = nn.ParameterList(weights)
        #: The activations that training keeps for each sample.
        self.floats = reads.size + 3 * visible.shape[1] * sum(network.hidden) + writes.size * sizes[-2]

    def forward(self, features: Tensor) -> Tensor:
        """From (feature * site, sample) to (output, site * sample)."""
        (first, *middle, last), n = self.weights, features.shape[1]
        inputs = (
            functional.pad(features, (0, 0, 0, 1)).index_select(0, self.reads).view(first.shape[1] - 1, -1)
        )
        hidden = functional.leaky_relu_(torch.addmm(first[:, -1].contiguous(), inputs.T, first[:, :-1].T))
        for weight, dilation in zip(middle, self.dilations, strict=True):
            hidden = functional.leaky_relu_(self._convolve(hidden, weight, dilation, n))
        channels = hidden.shape[1]
        around = hidden.view(-1, n * channels).index_select(0, self.writes).view(self.taps, -1, channels)
        by_tap = last[:, :-1].unflatten(1, (self.taps, channels)).transpose(0, 1)
        return torch.bmm(by_tap, around.mT).sum(0) + last[:, -1:]

    def _convolve(self, hidden: Tensor, weight: Tensor, dilation: int, n: int) -> Tensor:
        channels, axes = hidden.shape[1], len(self.kernel)
        sites = _padded(self.extents, dilation * (self.kernel[-1] // 2)).to(hidden.device)
        padded = hidden.view(-1, n * channels).index_select(0, sites.ravel())
        grid = padded.view(1, *(sites.shape[:-1] or [1]), -1, channels).movedim(-1, 1)
        kernel = weight[:, :-1].contiguous().view(-1, *self.kernel, channels).movedim(-1, 1)
        out = convolve(grid, kernel, 0, (*[dilation] * (axes - 1), dilation * n), weight[:, -1].contiguous())
        return out.movedim(1, -1).reshape(len(hidden), -1).contiguous()
