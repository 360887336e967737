"""What the updates of scalar and gauge fields share."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa import Lattice, LinkField, LocalField, SpecialUnitary, Sphere, Target
from nelsa.toolkit import KernelUpdate
from nelsa_samplers.chains.tuning import TunedUpdate


class FieldUpdate(TunedUpdate, KernelUpdate):
    """Its action is `form.of(lattice, couplings)`, which is prepared once for each set of couplings."""

    form: Any
    #: Whether its kernel holds each angle as a unit vector.
    unfolds_angles = False
    _cached: tuple[object, Any] = (None, None)

    def action(self, target: Target) -> Any:
        if dict(target.at) != self._cached[0]:
            self._cached = dict(target.at), self.form.of(self.lattice, target.at)
        return self._cached[1]

    def encode(self, x: Tensor, target: Target) -> np.ndarray:
        return super().encode(as_rows(x, self.lattice, self.unfolds_angles), target)

    def decode(self, states: np.ndarray, rng: torch.Generator) -> Tensor:
        return from_rows(torch.from_numpy(states).to(rng.device), self.lattice, self.unfolds_angles)

    def samples(self, record: np.ndarray, rng: torch.Generator) -> Tensor:
        return with_random_symmetry(self.decode(record, rng), self.lattice, rng)


def as_rows(x: Tensor, lattice: Lattice, unfold_angles: bool) -> Tensor:
    """A row for each configuration: the first component of every variable, then the second, and so on."""
    x = (lattice.by_component(x) if isinstance(lattice, LocalField) else x).flatten(1)
    return torch.cat([x.cos(), x.sin()], 1) if unfold_angles else x


def from_rows(rows: Tensor, lattice: Lattice, unfolded_angles: bool) -> Tensor:
    x = torch.atan2(*rows.chunk(2, 1)[::-1]) if unfolded_angles else rows
    x = (
        lattice.from_components(x)
        if isinstance(lattice, LocalField)
        else x.reshape(len(x), *lattice.space.shape)
    )
    # Rounding errors in the length of unit vectors would add up over a long chain.
    return lattice.space.canonical(x) if isinstance(lattice.space, Sphere) else x


def with_random_symmetry(x: Tensor, lattice: Lattice, rng: torch.Generator) -> Tensor:
    """A random symmetry of each sample, so that an ordered field visits all of its phases."""
    if isinstance(lattice, LinkField) and lattice.quenched:
        if lattice.space.element:
            return _with_random_centre(x, lattice.space.element[0], rng)
        if lattice.links.dimensions > 2:
            return _with_random_phases(x, rng)
    if not isinstance(lattice, LocalField):
        return x
    shape, device = (len(x), lattice.components, 1), rng.device
    signs = 2 * torch.randint(2, (len(x), 1, 1), generator=rng, device=device) - 1
    v = lattice.by_component(x) * signs
    if lattice.angular:
        v += math.tau * torch.rand(shape, generator=rng, device=device)
    elif lattice.components > 1:
        axis = torch.nn.functional.normalize(
            torch.randn(shape, generator=rng, device=device).to(x.dtype), dim=1
        )
        v -= 2 * axis * (axis.mT @ v)
    return lattice.from_components(v)


def _with_random_centre(x: Tensor, N: int, rng: torch.Generator) -> Tensor:
    """Multiplies the Polyakov loops along each axis by a root of unity, which keeps every plaquette."""
    u = SpecialUnitary.matrices(x).clone()
    turns = torch.randint(N, (x.shape[1], len(x)), generator=rng, device=rng.device).double() / N
    for axis, phases in enumerate((1j * math.tau * turns).exp().to(u.dtype)):
        u[:, axis].select(1 + axis, 0).movedim(0, -1).mul_(phases)
    return SpecialUnitary.from_matrices(u)


def _with_random_phases(x: Tensor, rng: torch.Generator) -> Tensor:
    """The same for U(1), where any phase will do."""
    x = x.clone()
    for axis, turns in enumerate(torch.rand(x.shape[1], len(x), generator=rng, device=rng.device)):
        x[:, axis].select(1 + axis, 0).movedim(0, -1).add_(math.tau * turns)
    return x
