"""Finds out which symmetries a sampler may build in."""

from collections.abc import Callable

import torch
from torch import Tensor

from nelsa import Continuous, ScalarField


def keeps_action(lattice: Continuous, change: Callable[[Tensor], Tensor]) -> bool:
    """Whether `change` leaves the action unchanged, as tested on a few random configurations."""
    x = lattice.spread * lattice.space.random(4, torch.Generator().manual_seed(0)).double()
    before, after = (lattice.action(lattice.terms(each), lattice.couplings) for each in (x, change(x)))
    return torch.allclose(before, after, rtol=1e-9, atol=1e-9)


def is_isotropic(lattice: ScalarField) -> bool:
    """Whether a reflection in a generic direction keeps the action."""
    if lattice.angular:
        return keeps_action(lattice, lambda x: 1 - x)
    normal = torch.arange(1.0, lattice.components + 1, dtype=torch.float64).sqrt()[:, None]

    def reflect(x: Tensor) -> Tensor:
        v = lattice.by_component(x)
        return lattice.from_components(v - 2 * normal * (normal.T @ v) / normal.square().sum())

    return keeps_action(lattice, reflect)
