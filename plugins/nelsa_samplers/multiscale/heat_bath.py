"""The sites drawn last, whose conditionals are known exactly."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from nelsa import Local, Target
from nelsa_samplers.conditionals import Conditional
from nelsa_samplers.multiscale.network import floats_at_once, gather


class HeatBath(nn.Module):
    """Sites with no bond among them, so that each depends on earlier sites alone."""

    neighbours: Tensor

    def __init__(self, lattice: Local, sites: np.ndarray, row_of: np.ndarray, family: Conditional) -> None:
        super().__init__()
        self.sites, self.family = sites, family
        self.start = lattice.geometry.volume - len(sites)
        links = lattice.interactions(Target.of(lattice)).links
        degrees = np.diff(links.indptr)[sites]
        slots = np.arange(degrees.max(initial=1))
        # Index -1 pads: it reads an appended zero strength, and the field's row of zeros.
        self._entries = np.where(slots < degrees[:, None], links.indptr[sites, None] + slots, -1)
        neighbours = row_of[np.append(links.indices, -1)[self._entries]]
        self.register_buffer("neighbours", torch.from_numpy(neighbours), persistent=False)
        self._cached: tuple[object, tuple[Tensor, ...]] = (None, ())

    def _coefficients(self, target: Target) -> tuple[Tensor, ...]:
        key = (target.lattice, dict(target.at), target.scale, self.neighbours.device)
        cached_key, coefficients = self._cached
        if key != cached_key:
            assert isinstance(target.lattice, Local)
            local = target.lattice.interactions(target)
            strength = np.append(local.links.data, 0)[self._entries]
            arrays = strength[:, None], strength.sum(1), local.site[self.sites], local.pair
            coefficients = tuple(torch.from_numpy(a).float().to(self.neighbours.device) for a in arrays)
            self._cached = key, coefficients
        return coefficients

    def pieces(self, field: Tensor, target: Target) -> Iterator[tuple[Tensor, Tensor]]:
        """The exact logits and the rows of `field`, a cache-full of sites at a time."""
        strength, total, site, pair = self._coefficients(target)
        most = max(1, floats_at_once(field.device) // (self.neighbours.shape[1] * field[0].numel()))
        rows = field[self.start : self.start + len(self.sites)]
        for first in range(0, len(self.sites), most):
            part = slice(first, first + most)
            around = gather(field.view(len(field), 1, -1), self.neighbours[part])
            pull = torch.bmm(strength[part], around).view_as(rows[part])
            yield self.family.heat_bath(pull, total[part], site[part], pair), rows[part]
