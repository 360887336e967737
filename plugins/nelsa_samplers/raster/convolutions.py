"""Causal convolutions, each in two forms: over all sites at once, and one site at a time from a cache.

A layer's weight has a row for each output channel, and columns that run over (tap, input channel).
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nelsa import Geometry
from nelsa_samplers.buffers import constant
from nelsa_samplers.raster.convolve import convolve

# With fewer outputs than this, a convolution spends most of its time on padding.
FEW_OUTPUTS = 8


def _box(dimensions: int, kernel: int) -> np.ndarray:
    """The kernel's offsets, in raster order."""
    return np.indices((kernel,) * dimensions).reshape(dimensions, -1).T - kernel // 2


def _moved(shape: tuple[int, ...], offsets: np.ndarray, wraps: tuple[bool, ...] | bool) -> np.ndarray:
    """For each site and offset, the site reached, or the number of sites if that is beyond an open edge."""
    moved = np.indices(shape).reshape(len(shape), -1).T[:, None] + offsets
    inside = (((moved >= 0) & (moved < shape)) | wraps).all(2)
    reached = np.ravel_multi_index(tuple(moved.transpose(2, 0, 1)), shape, mode="wrap")
    return np.where(inside, reached, len(moved))


class Layer(nn.Module):
    def __init__(self, nearness: np.ndarray, inputs: int, outputs: int, biased: bool) -> None:
        super().__init__()
        spread = torch.tensor(nearness).float().repeat_interleave(inputs)
        self.weight = nn.Parameter(torch.randn(outputs, len(spread)) * spread / spread.norm())
        self.bias = nn.Parameter(torch.zeros(outputs)) if biased else None

    def offset(self) -> Tensor:
        return self.weight.new_zeros(len(self.weight)) if self.bias is None else self.bias


class FirstLayer(Layer):
    """Reads the earlier sites within the kernel, across periodic boundaries too, and the bonded ones."""

    def __init__(
        self, geometry: Geometry, kernel: int, dilation: int, inputs: int, outputs: int, biased: bool
    ) -> None:
        directions, volume = np.array(geometry.directions), geometry.volume
        offsets = np.concatenate([directions, -directions, dilation * _box(len(geometry.shape), kernel)])
        offsets = offsets[np.argsort(np.square(offsets).sum(1), kind="stable")]
        sources = _moved(geometry.shape, offsets, geometry.periodic)
        sources[sources >= np.arange(volume)[:, None]] = volume + 1  # The field's row of zeros.
        # Small lattices have taps that repeat another, or never read a site.
        distinct = np.sort(np.unique(sources, axis=1, return_index=True)[1])
        used = distinct[(sources[:, distinct] < volume).any(0) | (distinct == 0)]
        super().__init__(1 / np.maximum(1, np.square(offsets[used]).sum(1)), inputs, outputs, biased)
        self.sources = constant(np.ascontiguousarray(sources[:, used]))

    def forward(self, field: Tensor) -> Tensor:
        """The activations of all sites, as (lane, site, channel)."""
        inputs = field.index_select(0, self.sources.view(-1)).view(len(self.sources), -1, field.shape[2])
        values = torch.bmm(self.weight.expand(len(inputs), -1, -1), inputs)
        return values.permute(2, 0, 1).contiguous() + self.offset()

    def site_by_site(self, field: Tensor) -> Iterator[Tensor]:
        """Yields each site's (channel, lane), from what `field` holds at that time."""
        weight, offset = self.weight, self.offset()[:, None]
        features, rows = field.shape[1], field.flatten(0, 1)
        reads = features * self.sources[..., None] + torch.arange(features, device=field.device)
        for sources in reads.flatten(1):
            yield torch.addmm(offset, weight, rows.index_select(0, sources))


class LaterLayer(Layer):
    """Reads a site's own activations and those before it in the kernel, with zeros beyond the edges."""

    def __init__(
        self, geometry: Geometry, kernel: int, dilation: int, inputs: int, outputs: int, biased: bool
    ) -> None:
        box = _box(len(geometry.shape), kernel)
        super().__init__(1 / (1 + np.square(box[: len(box) // 2 + 1]).sum(1)), inputs, outputs, biased)
        self.shape, self.kernel, self.dilation, self.inputs = geometry.shape, kernel, dilation, inputs
        self.reach = kernel // 2 * dilation
        # A line runs along the last axis.
        across = box[: len(box) // 2 - kernel // 2 : kernel] * [*[dilation] * (len(self.shape) - 1), 0]
        lines = _moved((*self.shape[:-1], 1), across, False)
        self.lines_kept = int((np.arange(len(lines))[:, None] - lines).max(initial=0))
        self.earlier_lines = lines

    def forward(self, values: Tensor) -> Tensor:
        """Maps (lane, site, channel) to the same layout."""
        extents = self.kernel // 2 + 1, *[self.kernel] * (len(self.shape) - 1)
        weight = functional.pad(self.weight, (0, math.prod(extents) * self.inputs - self.weight.shape[1]))
        images = values.unflatten(1, self.shape).movedim(-1, 1)
        kernel = weight.view(-1, *extents, self.inputs).movedim(-1, 1)
        result = convolve(images, kernel, self.reach, self.dilation)
        return result[:, :, : self.shape[0]].movedim(1, -1).flatten(1, -2) + self.offset()

    def site_by_site(self, below: Iterator[Tensor], gains: Tensor, lanes: int) -> Iterator[Tensor]:
        """Yields each site's (channel, lane), from gain * (sigmoid - 1/2) of the layer `below`.

        What earlier lines contribute is computed for a whole line at once.
        """
        length, (lines, taps) = self.shape[-1], self.earlier_lines.shape
        weight, offset = self.weight, self.offset()[:, None, None]
        across, along = weight.tensor_split([taps * self.kernel * self.inputs], 1)
        across = across.unflatten(1, (taps, self.kernel, self.inputs)).transpose(2, 3).flatten(1, 2)
        finished = {lines: weight.new_zeros(self.inputs, length, lanes)}
        # Places a dilation apart are kept side by side, so that each site's taps are one slice.
        half, spots = self.kernel // 2, [divmod(place, self.dilation) for place in range(length)]
        line = weight.new_zeros(min(self.dilation, length), half + spots[-1][0] + 1, self.inputs, lanes)
        own = [line[residue, half + step] for step, residue in spots]
        windows = [line[residue, step : half + step + 1].flatten(0, 1) for step, residue in spots]
        factors = zip(gains, gains / -2, strict=True)
        for number, sources in enumerate(self.earlier_lines.tolist()):
            if min(sources, default=lines) < lines:
                sums = self._across(torch.cat([finished[each] for each in sources]), across).add_(offset)
            else:
                sums = offset.repeat(1, length, lanes)
            for place, (values, window) in enumerate(zip(sums.unbind(1), windows, strict=True)):
                gain, centre = next(factors)
                torch.addcmul(centre, next(below).sigmoid_(), gain, out=own[place])
                yield torch.addmm(values, along, window)
            finished[number] = torch.stack(own, 1)
            finished.pop(number - self.lines_kept, None)

    def _across(self, earlier: Tensor, weight: Tensor) -> Tensor:
        """Convolves (channel, place, lane) along the places."""
        if len(weight) >= FEW_OUTPUTS:
            return convolve(earlier[None], weight[..., None], (self.reach, 0), (self.dilation, 1))[0]
        by_tap = weight.permute(2, 0, 1).flatten(0, 1) @ earlier.flatten(1)
        by_tap = by_tap.view(self.kernel, -1, *earlier.shape[1:])
        padded = functional.pad(by_tap, (0, 0, self.reach, self.reach))
        shifted = [each.narrow(1, tap * self.dilation, earlier.shape[1]) for tap, each in enumerate(padded)]
        return torch.stack(shifted).sum(0)
