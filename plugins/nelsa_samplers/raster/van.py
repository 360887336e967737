"""The `van` sampler: a variational autoregressive network."""

from itertools import pairwise
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from nelsa import InputError, Local
from nelsa.toolkit import require_memory
from nelsa_samplers.autoregressive.base import Symmetric
from nelsa_samplers.raster.base import GAIN, LAST_LAYER_SCALE, Depth, Raster, Width
from nelsa_samplers.raster.convolutions import FirstLayer, LaterLayer

Extent = Annotated[int, Field(ge=1, le=63)]
PER_LAYER = "; one number, or a list with one for each layer"
Kernel = Annotated[Extent | list[Extent] | None, Field(description="Odd kernel extents" + PER_LAYER)]
Dilation = Annotated[Extent | list[Extent], Field(description="Spacing of the kernel's taps" + PER_LAYER)]


class Van(Raster):
    """Causal convolutions in raster order (Wu, Wang and Zhang, arXiv:1809.10606).

    The first layer reads every earlier site within its kernel, across periodic boundaries too, and always
    the bonded ones. Each hidden activation has a learned gain for its site, which encodes the position.
    """

    def __init__(
        self,
        lattice: Local,
        *,
        depth: Depth = 3,
        width: Width = 16,
        kernel: Kernel = None,
        dilation: Dilation = 1,
        symmetric: Symmetric = True,
    ) -> None:
        super().__init__(lattice, depth, width, symmetric)
        geometry, family = lattice.geometry, self.family
        if not geometry.directions:
            raise InputError("'van' needs a grid, but this is a graph. These would fit: made, multiscale.")
        if len(geometry.shape) > 3:
            raise InputError(
                "'van' takes up to three axes, of which the sites of a unit cell are one. These would fit: "
                "made, multiscale."
            )
        self.kernel = kernel or [15 if len(geometry.shape) < 3 else 7, *[3] * (depth - 1)]
        kernels, dilations = _per_layer(self.kernel, depth, "kernel"), _per_layer(dilation, depth, "dilation")
        if any(extent % 2 == 0 for extent in kernels):
            raise InputError(f"Kernel extents must be odd, but they are {kernels}.")
        self._taps = max(kernels) ** len(geometry.shape)
        need = self.training_bytes(2) + 8 * self._taps * (geometry.volume * depth * 4 + width * self.channels)
        require_memory(need, "This network", "Choose a smaller kernel, width or lattice.")
        self.layers = nn.ModuleList()
        for index, sizes in enumerate(pairwise(self.sizes)):
            kind = LaterLayer if index else FirstLayer
            self.layers.append(kind(geometry, kernels[index], dilations[index], *sizes, family.biased))
        self.gains = nn.Parameter(torch.zeros(depth - 1, geometry.volume, width))
        self.layers[-1].weight.data.mul_(LAST_LAYER_SCALE)

    def _gains(self) -> Tensor:
        return GAIN * (1 + self.gains).unsqueeze(3)

    def default_training(self) -> dict[str, Any]:
        return {"steps": 100 * round(max(4, self.space.size**0.5)), "batch": 256, "learning_rate": 0.01}

    def training_bytes(self, batch: int) -> int:
        floats_per_lane = 8 * self.channels + self._taps * self.family.features
        return 4 * self.space.size * batch * self.family.copies * floats_per_lane

    def outputs(self, field: Tensor) -> Tensor:
        first, *later = self.layers
        values = first(field)
        for layer, gain in zip(later, self._gains(), strict=True):
            values = layer((values.sigmoid() - 0.5) * gain[..., 0])
        return values.permute(1, 2, 0)

    def fill(self, field: Tensor, noise: Tensor) -> Tensor:
        first, *later = self.layers
        outputs, logits = first.site_by_site(field), []
        for layer, gains in zip(later, self._gains(), strict=True):
            outputs = layer.site_by_site(outputs, gains, field.shape[2])
        for row, site_noise in zip(field[:-2].split(1), noise.split(1), strict=True):
            logits.append(self.family.logits(next(outputs).unsqueeze(0)))
            self.family.choose(logits[-1], site_noise, row)
        return torch.cat(logits)


def _per_layer(setting: int | list[int], depth: int, name: str) -> list[int]:
    values = setting if isinstance(setting, list) else [setting] * depth
    if len(values) != depth:
        raise InputError(f"'{name}' has {len(values)} entries for {depth} layers. Give {depth}, or a number.")
    return values
