"""Finds out which symmetries a sampler may build in."""

from collections.abc import Callable

import numpy as np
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


def cosine_factor(pair: np.ndarray) -> float | None:
    """c, if the bond energies are a constant less c cos(angle), with the states evenly round a circle."""
    falls = 1 - np.cos(2 * np.pi * np.subtract.outer(*[np.arange(len(pair))] * 2) / len(pair))
    factor = float((pair[0, 1] - pair[0, 0]) / falls[0, 1])
    return factor if np.allclose(pair - pair[0, 0], factor * falls, 1e-12, 1e-12) else None
