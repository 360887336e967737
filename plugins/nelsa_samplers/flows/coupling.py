"""Coupling layers for scalar fields."""

import numpy as np
import torch
from torch import Tensor

from nelsa import Bijection, InputError, ScalarField
from nelsa.toolkit import wrap
from nelsa_samplers.flows.conditioner import Conditioner, Network
from nelsa_samplers.flows.transforms import Transform


class Coupling(Bijection):
    """Transforms the `active` sites, given the others.

    With `sign_flip` it commutes with x -> -x. With `rotation` it commutes with turning all angles alike, by
    measuring them from the mean of the other sites.
    """

    rows: Tensor
    frozen: Tensor

    def __init__(
        self,
        lattice: ScalarField,
        active: np.ndarray,
        transform: Transform,
        network: Network = Network(),  # noqa: B008
        sign_flip: bool = False,
        rotation: bool = False,
    ) -> None:
        super().__init__()
        if transform.angular != lattice.angular:
            raise InputError(
                f"{type(transform).__name__} does not map {'angles' if lattice.angular else 'real numbers'}. "
                "Choose another transform, or the sampler 'spline-flow', which takes both."
            )
        self.transform, self.sign_flip, self.components = transform, sign_flip, lattice.components
        self.unit = 1.0 if lattice.angular else lattice.spread
        visible = np.tile(~active.ravel(), (2 if lattice.angular else lattice.components, 1))
        outputs = transform.size * lattice.components
        self.conditioner = Conditioner(lattice.extents, visible, np.flatnonzero(active), outputs, network)
        rows = np.flatnonzero(np.tile(active.ravel(), lattice.components))
        self.register_buffer("rows", torch.from_numpy(rows), persistent=False)
        self.register_buffer("frozen", torch.from_numpy(~active.ravel()).float(), persistent=False)
        self.rotation = rotation and lattice.angular and not active.all()
        self.floats = (1 + sign_flip) * self.conditioner.floats + 12 * len(rows) * transform.size

    def _settings(self, values: Tensor) -> Tensor:
        n = values.shape[1]
        seen = torch.cat([values, -values], 1) if self.sign_flip else values
        outputs = self.conditioner(
            torch.cat([seen.cos(), seen.sin()]) if self.transform.angular else seen / self.unit
        )
        if not self.sign_flip:
            return outputs.view(self.transform.size, -1)
        direct, flipped = (half.flatten(1) for half in outputs.view(self.transform.size, -1, 2, n).unbind(2))
        return (direct + self.transform.mirrored(flipped)) / 2

    def _map(self, x: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        values, n = x.flatten(1).T.contiguous(), len(x)
        mapping = self.transform.inverse if inverse else self.transform.forward
        origin = (
            torch.atan2(self.frozen @ values.sin(), self.frozen @ values.cos()) if self.rotation else None
        )
        seen = values if origin is None else values - origin
        new, log_slopes = mapping(seen.index_select(0, self.rows).ravel() / self.unit, self._settings(seen))
        new = new.view(-1, n) * self.unit
        values = values.index_copy(0, self.rows, new if origin is None else wrap(new + origin))
        return values.T.view(x.shape), log_slopes.view(-1, n).sum(0)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._map(x, inverse=False)

    def inverse(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return self._map(y, inverse=True)
