"""Rotations and reflections of a grid, which take one orientation of a striped order to another."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from torch import Tensor

from nelsa import Geometry, Lattice, Symmetry
from nelsa.toolkit import resident


def turns(lattice: Lattice, geometry: Geometry) -> list[Symmetry]:
    """Generators of those that take the sites to each other. A configuration must have its sites first."""
    x, found = lattice.trial_states(), []
    action = lattice.action(lattice.terms(x), lattice.couplings)
    for name, matrix in _candidates(len(geometry.extents)):
        if (sources := _sources(geometry, matrix)) is not None:
            turn = partial(_permuted, sources)
            found.append(Symmetry(name, turn, lattice.is_action(turn(x), action)))
    return found


def _candidates(axes: int) -> Iterator[tuple[str, np.ndarray]]:
    for axis in range(axes - 1):
        yield f"swap{axis}{axis + 1}", np.eye(axes)[[*range(axis), axis + 1, axis, *range(axis + 2, axes)]]
    yield "mirror", np.diag([-1.0, *[1] * (axes - 1)])
    if axes == 2:
        yield "sixth_turn", np.array([[1.0, 1], [-1, 0]])


def _sources(geometry: Geometry, matrix: np.ndarray) -> np.ndarray | None:
    """For each site, the one at its position times `matrix`, up to a common shift. None if there is none."""
    cell, extents = geometry.cell, np.array(geometry.extents)
    assert cell is not None
    turned = matrix @ cell.basis
    if not np.allclose(turned @ turned.T, cell.basis @ cell.basis.T, atol=0.01):
        return None
    if (extents[:, None] * matrix % extents).any():
        return None
    for target in cell.sites:
        gaps = (cell.sites @ matrix + (target - cell.sites[0] @ matrix))[:, None] - cell.sites
        hits = (abs(gaps - gaps.round()) < 0.01).all(2)
        if hits.any(1).all():
            sites = np.tile(hits.argmax(1), geometry.volume // geometry.cell_size)
            places = geometry.coordinates() @ matrix + (target - cell.sites[0] @ matrix) - cell.sites[sites]
            cells = np.ravel_multi_index(tuple(places.round().astype(int).T), geometry.extents, mode="wrap")
            return cells * geometry.cell_size + sites
    return None


def _permuted(sources: np.ndarray, x: Tensor) -> Tensor:
    return x.reshape(len(x), len(sources), -1).index_select(1, resident(sources, x.device)).view(x.shape)
