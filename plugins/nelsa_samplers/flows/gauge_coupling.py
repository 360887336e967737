"""Gauge-equivariant coupling layers (Kanwar et al., arXiv:2003.06413)."""

import numpy as np
import torch
from torch import Tensor

from nelsa import Bijection, GaugeField, InputError
from nelsa.toolkit import wrap
from nelsa_samplers.flows.conditioner import Conditioner, Network
from nelsa_samplers.flows.transforms import Transform


class PlaquetteCoupling(Bijection):
    """Moves each `active` link so that the plaquette at its site is transformed.

    The network reads the plaquettes, and with `rectangles` the 2 x 1 loops, that no active link changes.
    """

    links: Tensor
    sites: Tensor
    signs: Tensor

    def __init__(
        self,
        lattice: GaugeField,
        active: np.ndarray,
        transform: Transform,
        network: Network = Network(),  # noqa: B008
        rectangles: bool = False,
    ) -> None:
        super().__init__()
        self.plaquettes, self.extents = lattice.plaquettes, lattice.extents
        self.transform, self.rectangles = transform, rectangles
        links = np.flatnonzero(active)
        directions, sites = np.divmod(links, lattice.geometry.volume)
        touching = active.ravel()[lattice.sides].sum(0).reshape(self.extents)
        if not transform.angular or (touching.ravel()[sites] != 1).any():
            raise InputError(
                "A plaquette coupling needs a transform of angles, and a mask in which the plaquette at an "
                "active link's site has no other active link. `link_mask` makes such masks."
            )
        changed = [touching]
        if rectangles:
            # The link between a rectangle's two plaquettes is not part of it.
            changed += [touching + np.roll(touching - 2 * active[1 - axis], -1, axis) for axis in (0, 1)]
        visible = np.tile(np.reshape(changed, (len(changed), -1)) == 0, (2, 1))
        self.conditioner = Conditioner(self.extents, visible, sites, transform.size, network)
        for name, array in {"links": links, "sites": sites, "signs": 1 - 2 * directions[:, None]}.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)
        self.floats = self.conditioner.floats + 12 * len(sites) * transform.size

    def _map(self, x: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        loops = plaquettes = self.plaquettes(x)
        if self.rectangles:
            grid = plaquettes.view(*self.extents, -1)
            loops = torch.cat([grid, grid + grid.roll(-1, 0), grid + grid.roll(-1, 1)]).view(-1, len(x))
        old = plaquettes.index_select(0, self.sites)
        mapping = self.transform.inverse if inverse else self.transform.forward
        new, log_slopes = mapping(old.ravel(), self.conditioner(torch.cat([loops.cos(), loops.sin()])))
        values = x.flatten(1).T.contiguous()
        moved = wrap(values.index_select(0, self.links) + self.signs * (new.view_as(old) - old))
        return values.index_copy(0, self.links, moved).T.view(x.shape), log_slopes.view_as(old).sum(0)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._map(x, inverse=False)

    def inverse(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return self._map(y, inverse=True)
