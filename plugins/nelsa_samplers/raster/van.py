"""The variational autoregressive network."""

import itertools
from contextlib import nullcontext
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from nelsa import Geometry, InputError, Local, require_memory
from nelsa_samplers.autoregressive import Symmetric
from nelsa_samplers.raster.base import GAIN, Depth, Raster, Width

Extent = Annotated[int, Field(ge=1, le=63)]
PerLayer = "; one number, or a list with one for each layer"
Kernel = Annotated[Extent | list[Extent] | None, Field(description="Odd kernel extents" + PerLayer)]
Dilation = Annotated[Extent | list[Extent], Field(description="Spacing of the kernel's taps" + PerLayer)]

CONVOLUTIONS = {1: functional.conv1d, 2: functional.conv2d, 3: functional.conv3d}


class Van(Raster):
    """Causal convolutions in raster order (Wu, Wang and Zhang, arXiv:1809.10606).

    The first layer reads every earlier site within its kernel, across periodic boundaries too, and always
    the bonded ones. Each hidden activation has a learned gain for its site, which tells it the position.
    """

    def __init__(
        self,
        lattice: Local,
        *,
        depth: Depth = 2,
        width: Width = 16,
        kernel: Kernel = None,
        dilation: Dilation = 1,
        symmetric: Symmetric = True,
    ) -> None:
        super().__init__(lattice, symmetric)
        geometry, family = lattice.geometry, self.family
        if not geometry.directions:
            raise InputError(
                "'van' needs a grid, but these bonds form a graph. These would fit: made, multiscale."
            )
        first, later = (9, 5) if len(geometry.shape) < 3 else (5, 3)
        self.kernel = kernel or [first, *[later] * (depth - 1)]
        kernels, dilations = _per_layer(self.kernel, depth, "kernel"), _per_layer(dilation, depth, "dilation")
        if any(extent % 2 == 0 for extent in kernels):
            raise InputError(f"Kernel extents must be odd, but they are {kernels}.")
        self.channels, self._taps = width * (depth - 1), max(kernels) ** len(geometry.shape)
        need = self.training_bytes(2) + 8 * self._taps * (geometry.volume * depth * 4 + width * self.channels)
        require_memory(need, "This network", "Choose a smaller kernel, width or lattice.")
        sizes = [family.features, *[width] * (depth - 1), family.outputs]
        self.layers = nn.ModuleList(
            (_Hidden if index else _First)(
                geometry, kernels[index], dilations[index], sizes[index], sizes[index + 1], family.biased
            )
            for index in range(depth)
        )
        self.gains = nn.Parameter(torch.zeros(depth - 1, geometry.volume, width))
        with torch.no_grad():
            self._layers()[-1].weight.mul_(0.1)

    def _layers(self) -> list[Any]:
        return list(self.layers)

    def _gains(self) -> Tensor:
        return GAIN * (1 + self.gains).unsqueeze(3)

    def default_training(self) -> dict[str, Any]:
        return {
            "steps": 100 * round(max(4, 1.5 * self.space.size**0.5)),
            "batch": 256,
            "learning_rate": 0.005,
        }

    def training_bytes(self, batch: int) -> int:
        family = self.family
        return (
            4 * self.space.size * batch * family.copies * (8 * self.channels + self._taps * family.features)
        )

    def outputs(self, field: Tensor) -> Tensor:
        first, *later = self._layers()
        values = first(field)
        for layer, gain in zip(later, self._gains(), strict=True):
            values = layer((values.sigmoid() - 0.5) * gain[..., 0])
        return values.permute(1, 2, 0)

    def fill(self, field: Tensor, noise: Tensor) -> Tensor:
        family, lanes, gains = self.family, field.shape[2], self._gains()
        caches = [field, *(field.new_empty(len(field), gains.shape[2], lanes) for _ in gains)]
        for cache in caches[1:]:
            cache[-1] = 0
        steps = [
            (cache, layer.sources.unbind(), layer.weight, layer.offset())
            for cache, layer in zip(caches, self._layers(), strict=True)
        ]
        stores = [
            (cache.unbind(), gain.unbind(), (gain / -2).unbind())
            for cache, gain in zip(caches[1:], gains, strict=True)
        ]
        logits = []
        for site, (row, luck) in enumerate(zip(field[:-2].split(1), noise.split(1), strict=True)):
            for (cache, sources, weight, offset), store in itertools.zip_longest(steps, stores):
                inputs = cache.index_select(0, sources[site]).view(-1, lanes)
                values = torch.mm(weight, inputs) if offset is None else torch.addmm(offset, weight, inputs)
                if store:
                    rows, gain, centre = store
                    torch.addcmul(centre[site], values.sigmoid_(), gain[site], out=rows[site])
            logits.append(family.logits(values.unsqueeze(0)))
            family.choose(logits[-1], luck, row)
        return torch.cat(logits)


def _per_layer(setting: int | list[int], depth: int, name: str) -> list[int]:
    if isinstance(setting, list) and len(setting) != depth:
        raise InputError(
            f"'{name}' has {len(setting)} entries for {depth} layers. Give one for each, or one number."
        )
    return setting if isinstance(setting, list) else [setting] * depth


def _box(dimensions: int, kernel: int) -> np.ndarray:
    """The kernel's offsets, in raster order."""
    return np.indices((kernel,) * dimensions).reshape(dimensions, -1).T - kernel // 2


class _Layer(nn.Module):
    """`sources[site]` lists the rows that the taps read; the row of zeros stands in where there is none."""

    sources: Tensor

    def __init__(self, sources: np.ndarray, spread: Tensor, outputs: int, biased: bool) -> None:
        super().__init__()
        self.register_buffer("sources", torch.from_numpy(sources), persistent=False)
        self.weight = nn.Parameter(torch.randn(outputs, len(spread)) * spread / spread.norm())
        self.bias = nn.Parameter(torch.zeros(outputs)) if biased else None

    def offset(self) -> Tensor | None:
        return None if self.bias is None else self.bias.unsqueeze(1)


def _sources(geometry: Geometry, offsets: np.ndarray, wraps: tuple[bool, ...], own_site: bool) -> np.ndarray:
    shape, sites = geometry.shape, np.arange(geometry.volume)
    moved = np.stack(np.unravel_index(sites, shape), 1)[:, None] + offsets
    inside = (((moved >= 0) & (moved < shape)) | wraps).all(2)
    sources = np.ravel_multi_index(tuple(moved.transpose(2, 0, 1)), shape, mode="wrap")
    return np.where(inside & (sources < sites[:, None] + own_site), sources, geometry.volume + 1)


class _First(_Layer):
    def __init__(
        self, geometry: Geometry, kernel: int, dilation: int, inputs: int, outputs: int, biased: bool
    ) -> None:
        directions = np.array(geometry.directions)
        offsets = np.concatenate([directions, -directions, dilation * _box(len(geometry.shape), kernel)])
        offsets = offsets[np.argsort(np.square(offsets).sum(1), kind="stable")]
        sources = _sources(geometry, offsets, geometry.periodic, own_site=False)
        # Small lattices have taps that repeat another, or never read a site.
        distinct = np.sort(np.unique(sources, axis=1, return_index=True)[1])
        used = distinct[(sources[:, distinct] < geometry.volume).any(0) | (distinct == 0)]
        nearness = 1 / np.maximum(1, np.square(offsets[used]).sum(1))
        super().__init__(
            np.ascontiguousarray(sources[:, used]),
            torch.tensor(nearness).float().repeat_interleave(inputs),
            outputs,
            biased,
        )

    def forward(self, field: Tensor) -> Tensor:
        """To (lane, site, channel)."""
        inputs = field.index_select(0, self.sources.view(-1)).view(len(self.sources), -1, field.shape[2])
        values = torch.bmm(self.weight.expand(len(inputs), -1, -1), inputs).permute(2, 0, 1).contiguous()
        return values if self.bias is None else values + self.bias


class _Hidden(_Layer):
    def __init__(
        self, geometry: Geometry, kernel: int, dilation: int, inputs: int, outputs: int, biased: bool
    ) -> None:
        self.shape, self.kernel, self.dilation = geometry.shape, kernel, dilation
        box = _box(len(self.shape), kernel)
        causal = box[: len(box) // 2 + 1]
        sources = _sources(geometry, dilation * causal, (False,) * len(self.shape), own_site=True)
        nearness = torch.tensor(1 / (1 + np.square(causal).sum(1))).float()
        super().__init__(sources, nearness.repeat_interleave(inputs), outputs, biased)

    def forward(self, values: Tensor) -> Tensor:
        """From and to (lane, site, channel)."""
        dimensions, half, channels = len(self.shape), self.kernel // 2, values.shape[2]
        extents = half + 1, *[self.kernel] * (dimensions - 1)
        weight = functional.pad(self.weight, (0, int(np.prod(extents)) * channels - self.weight.shape[1]))
        weight = weight.view(-1, *extents, channels).movedim(-1, 1)
        images = values.unflatten(1, self.shape).movedim(-1, 1)
        # TF32 would make this density differ from the one that was drawn from.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if values.is_cuda else nullcontext():
            result = CONVOLUTIONS[dimensions](
                images, weight, self.bias, 1, half * self.dilation, self.dilation
            )
        return result[:, :, : self.shape[0]].movedim(1, -1).flatten(1, -2)
