"""Coupling layers, for scalar fields and for gauge fields."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nelsa import Bijection, GaugeField, InputError, ScalarField
from nelsa.toolkit import wrap
from nelsa_samplers.buffers import constant
from nelsa_samplers.flows.conditioner import Conditioner, Network
from nelsa_samplers.flows.transforms import Transform

# A rotating layer has half its strength where the other sites' sum has this share of its random square.
FADING = 0.25


class Layer(Bijection):
    """A bijection whose two directions share one method."""

    @abstractmethod
    def _map(self, x: Tensor, inverse: bool) -> tuple[Tensor, Tensor]: ...

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._map(x, inverse=False)

    def inverse(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return self._map(y, inverse=True)


class Coupling(Layer):
    """Transforms the `active` sites, given the others.

    With `sign_flip` it commutes with x -> -x. With `rotation` it commutes with a global rotation of angles,
    by measuring them from the direction of the other sites' sum. That direction jumps where the sum vanishes,
    which would bias a pathwise gradient. So the layer fades to the identity there.
    """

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
        if lattice.space.element:
            raise InputError(
                "Coupling layers map real numbers and angles, not unit vectors. Use 'multiscale'."
            )
        if transform.angular != lattice.angular:
            raise InputError(
                f"{type(transform).__name__} does not map {'angles' if lattice.angular else 'real numbers'}. "
                "Choose another transform, or the sampler 'spline-flow', which takes both."
            )
        self.transform, self.sign_flip, self.components = transform, sign_flip, lattice.components
        self.unit = 1.0 if lattice.angular else lattice.spread
        visible = np.tile(~active.ravel(), (2 if lattice.angular else lattice.components, 1))
        outputs = transform.size * lattice.components
        self.conditioner = Conditioner(
            lattice.geometry.shape, visible, np.flatnonzero(active), outputs, network
        )
        self.rows = constant(np.flatnonzero(np.tile(active.ravel(), lattice.components)))
        self.frozen = constant(1.0 - active.ravel())
        self.rotation = rotation and lattice.angular and not active.all()
        self.floats = (1 + sign_flip) * self.conditioner.floats + 12 * len(self.rows) * transform.size
        if self.rotation:
            self.fading = nn.Buffer(FADING * self.frozen.sum())

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        # The layers in files of format 1 do not fade.
        if self.rotation:
            state_dict.setdefault(f"{prefix}fading", torch.zeros(()))
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _transform_parameters(self, values: Tensor) -> Tensor:
        n = values.shape[1]
        seen = torch.cat([values, -values], 1) if self.sign_flip else values
        features = torch.cat([seen.cos(), seen.sin()]) if self.transform.angular else seen / self.unit
        outputs = self.conditioner(features)
        if not self.sign_flip:
            return outputs.view(self.transform.size, -1)
        direct, flipped = (half.flatten(1) for half in outputs.view(self.transform.size, -1, 2, n).unbind(2))
        return (direct + self.transform.mirrored(flipped)) / 2

    def _frame(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The direction that angles are measured from, and the factor on the transform's parameters."""
        sines, cosines = self.frozen @ values.sin(), self.frozen @ values.cos()
        squares = sines.square() + cosines.square()
        return torch.atan2(sines, cosines), squares / (squares + self.fading)

    def _map(self, x: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        values, n = x.flatten(1).T.contiguous(), len(x)
        mapping = self.transform.inverse if inverse else self.transform.forward
        origin, strength = self._frame(values) if self.rotation else (0, 1)
        seen = values - origin if self.rotation else values
        old = seen.index_select(0, self.rows).ravel() / self.unit
        parameters = self._transform_parameters(seen)
        if self.rotation:
            parameters = (parameters.view(-1, n) * strength).view_as(parameters)
        new, log_slopes = mapping(old, parameters)
        new = new.view(-1, n) * self.unit
        values = values.index_copy(0, self.rows, wrap(new + origin) if self.rotation else new)
        return values.T.view(x.shape), log_slopes.view(-1, n).sum(0)


class PlaquetteCoupling(Layer):
    """Moves each `active` link so that the plaquette at its site is transformed.

    The network reads the plaquettes, and with `rectangles` the 2 x 1 loops, that no active link changes.
    That makes the layer gauge-equivariant (Kanwar et al., arXiv:2003.06413).
    """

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
        self.links, self.sites = constant(links), constant(sites)
        self.signs = constant(1 - 2 * directions[:, None])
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
