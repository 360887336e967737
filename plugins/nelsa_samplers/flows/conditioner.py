"""The periodic convolutional network that sets a coupling layer's transform."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nelsa import InputError
from nelsa_samplers.buffers import constant
from nelsa_samplers.flows.stencils.layer import Stencil, in_blocks

# A small last layer makes a new coupling close to the identity.
LAST_LAYER_SCALE = 0.05


class Network(NamedTuple):
    """A leaky-ReLU network's hidden channels. `dilation` is one number, or one for each convolution."""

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


def _taps(extents: tuple[int, ...], kernel: int, dilation: int) -> np.ndarray:
    """The sites that each site's kernel reads, as (site, tap)."""
    padded = np.pad(np.arange(math.prod(extents)).reshape(extents), dilation * (kernel // 2), "wrap")
    windows = np.lib.stride_tricks.sliding_window_view(padded, extents)
    return windows[(slice(None, None, dilation),) * len(extents)].reshape(-1, math.prod(extents)).T


class Conditioner(nn.Module):
    """Reads the features that are `visible`, as (feature, site), and computes `outputs` only at `sites`."""

    def __init__(
        self, extents: tuple[int, ...], visible: np.ndarray, sites: np.ndarray, outputs: int, network: Network
    ) -> None:
        super().__init__()
        sizes, volume = [len(visible), *network.hidden, outputs], visible.shape[1]
        #: The number of activations that training keeps for each sample.
        self.floats = visible.size + len(sites) * outputs
        stencils = []
        # The layers are built backwards, since each needs the previous one only at the sites that it reads.
        for depth, dilation in reversed(list(enumerate(network.dilations()))):
            reads = _taps(extents, network.kernel, dilation)[sites]
            is_read = np.bincount(reads.ravel(), minlength=volume) > 0
            sites = np.flatnonzero(is_read if depth else is_read & visible.any(0))
            row_of = np.full(volume, -1)
            row_of[sites] = np.arange(len(sites))
            stencils.append(Stencil(row_of[reads], len(sites)))
            self.floats += len(sites) * sizes[depth]
        self.stencils = nn.ModuleList(reversed(stencils))
        # Masked features are read from a row of zeros.
        rows = np.where(visible, np.arange(visible.size).reshape(visible.shape), visible.size)
        self.reads = constant(rows.T[sites])
        # Each matrix has a column for each (tap, channel), and one for the bias.
        taps = network.kernel ** len(extents)
        weights = [torch.randn(b, taps * a + 1) * (1.5 / (taps * a)) ** 0.5 for a, b in pairwise(sizes)]
        weights[-1] *= LAST_LAYER_SCALE
        self.weights = nn.ParameterList(weights)

    def forward(self, features: Tensor) -> Tensor:
        """Maps (feature * site, sample) to (output, site * sample)."""
        seen = functional.pad(features, (0, 0, 0, 1)).index_select(0, self.reads.ravel())
        values = in_blocks(seen.unflatten(0, self.reads.shape))
        for depth, (stencil, weight) in enumerate(zip(self.stencils, self.weights, strict=True)):
            values = stencil(functional.leaky_relu_(values) if depth else values, weight)
        return values.permute(2, 1, 0, 3).flatten(2)[..., : features.shape[1]].flatten(1).contiguous()
