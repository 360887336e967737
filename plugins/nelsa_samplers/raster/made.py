"""The `made` sampler: a masked autoencoder."""

from itertools import pairwise
from typing import Any

import torch
from scipy.sparse.csgraph import shortest_path
from torch import Tensor, nn

from nelsa import Local, Target
from nelsa.toolkit import require_memory
from nelsa_samplers.autoregressive.base import Symmetric
from nelsa_samplers.raster.base import GAIN, LAST_LAYER_SCALE, Depth, Raster, Width

# The contribution of all earlier blocks to a block of this many sites is one large matrix product.
SITES_PER_BLOCK = 16


class Made(Raster):
    """Dense layers, masked so that each site depends on earlier ones (Germain et al., arXiv:1502.03509).

    It serves any graph, with a number of weights that grows as V^2.
    """

    def __init__(
        self, lattice: Local, *, depth: Depth = 2, width: Width = 4, symmetric: Symmetric = True
    ) -> None:
        super().__init__(lattice, depth, width, symmetric)
        volume, pairs = self.volume, list(pairwise(self.sizes))
        need = 64 * volume**2 * sum(inputs * outputs for inputs, outputs in pairs)
        require_memory(need, "This network", "Choose a smaller width or lattice, or use 'multiscale'.")
        distances = shortest_path(abs(lattice.interactions(Target.of(lattice)).links), unweighted=True)
        nearness = torch.from_numpy(1 / distances.clip(1, volume)).float() ** 1.5
        self.layers = nn.ModuleList(
            _Masked(nearness, inputs, outputs, index > 0, self.family.biased)
            for index, (inputs, outputs) in enumerate(pairs)
        )
        self.layers[-1].weight.data.mul_(LAST_LAYER_SCALE)

    def default_training(self) -> dict[str, Any]:
        # No weights are shared, so their total gradient noise grows with the lattice.
        root = self.space.size**0.5
        rate = round(min(0.03, 0.1 / root), 4)
        return {"steps": 100 * round(max(8, 2 * root)), "batch": 512, "learning_rate": rate}

    def training_bytes(self, batch: int) -> int:
        return 4 * self.space.size * batch * self.family.copies * 4 * sum(self.sizes)

    def outputs(self, field: Tensor) -> Tensor:
        values = field[:-2].flatten(0, 1)
        for index, layer in enumerate(self.layers):
            weight, bias = layer.matrices()
            values = torch.addmm(bias, weight, values.sigmoid() - 0.5 if index else values)
        return values.view(self.space.size, -1, field.shape[2])

    def fill(self, field: Tensor, noise: Tensor) -> Tensor:
        family, volume, lanes = self.family, self.space.size, field.shape[2]
        caches = [field.flatten(0, 1), *(field.new_empty(volume * size, lanes) for size in self.sizes[1:])]
        layers = [layer.matrices() for layer in self.layers]
        logits = []
        for site in range(volume):
            start = site - site % SITES_PER_BLOCK
            for index, (weight, bias) in enumerate(layers):
                size_in, size_out = self.sizes[index : index + 2]
                inputs, outputs = caches[index : index + 2]
                if site == start:
                    block = slice(start * size_out, (start + SITES_PER_BLOCK) * size_out)
                    earlier = slice(start * size_in)
                    torch.addmm(bias[block], weight[block, earlier], inputs[earlier], out=outputs[block])
                own = slice(site * size_out, (site + 1) * size_out)
                recent = slice(start * size_in, (site + (index > 0)) * size_in)
                values = outputs[own].addmm_(weight[own, recent], inputs[recent])
                if index < len(layers) - 1:
                    values.sigmoid_().sub_(0.5)
            logits.append(family.logits(values.unsqueeze(0)))
            family.choose(logits[-1], noise[site : site + 1], field[site : site + 1])
        return torch.cat(logits)


class _Masked(nn.Module):
    """Rows and columns run over (site, channel). Only a hidden layer reads its own site."""

    def __init__(self, nearness: Tensor, inputs: int, outputs: int, hidden: bool, biased: bool) -> None:
        super().__init__()
        volume = len(nearness)
        # Scaling down the weights between distant sites makes them learn more slowly, and with less noise.
        allowed = nearness.tril(0 if hidden else -1)
        mask = allowed.repeat_interleave(outputs, 0).repeat_interleave(inputs, 1)
        self.mask = nn.Buffer(GAIN * mask if hidden else mask, persistent=False)
        spread = (0.3 if hidden else 1.0) / mask.norm(dim=1, keepdim=True).clamp(min=1)
        own_site = torch.kron(torch.eye(volume), torch.randn(outputs, inputs) / inputs**0.5)
        self.weight = nn.Parameter((mask > 0) * (spread * torch.randn(mask.shape) + own_site))
        self.bias = nn.Parameter(torch.zeros(volume * outputs)) if biased else None

    def matrices(self) -> tuple[Tensor, Tensor]:
        bias = self.mask.new_zeros(len(self.mask)) if self.bias is None else self.bias
        return self.weight * self.mask, bias.unsqueeze(1)
