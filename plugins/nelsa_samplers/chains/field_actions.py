"""The local actions of continuous models, in the form that compiled code reads. A state is a flat array."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from nelsa import GaugeField, LocalField, Target
from nelsa.toolkit import inlined


class Rows(NamedTuple):
    """A sparse matrix, row by row."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: sparse.sparray) -> Rows:
        rows = sparse.csr_array(matrix)
        rows.eliminate_zeros()
        # Unsigned indices spare the kernels a check for negative ones.
        return cls(rows.indptr.astype(np.uint32), rows.indices.astype(np.uint32), rows.data.astype(float))


class Quartic(NamedTuple):
    """S = sum_i (quadratic v_i^2 + quartic v_i^4) - sum_ij links_ij v_i . v_j / 2; v is (component, site)."""

    links: Rows
    quadratic: float
    quartic: float
    components: int


class Cosines(NamedTuple):
    """S = -strength sum cos(loops @ state). `members` is the transpose of `loops`."""

    loops: Rows
    members: Rows
    strength: float


def vector_action(target: Target) -> Quartic:
    """An angle counts as a vector of two components."""
    lattice = target.lattice
    assert isinstance(lattice, LocalField)
    hopping, quadratic, quartic = (target.scale * each for each in lattice.local_action(target.at))
    links, looped = lattice.geometry.adjacency()
    components = 2 if lattice.angular else lattice.components
    return Quartic(
        Rows.of(hopping * links), quadratic - hopping * float(looped.mean()), float(quartic), components
    )


def local_action(target: Target) -> Quartic | Cosines:
    """For a gauge field with matter, this is the plaquettes' part alone."""
    lattice = target.lattice
    signs: tuple[float, ...]
    if isinstance(lattice, GaugeField):
        sides, signs, strength = lattice.sides, lattice.SIGNS, lattice.plaquette_coupling(target.at)
    elif isinstance(lattice, LocalField) and lattice.angular:
        sides = lattice.geometry.bonds.T
        signs = (1.0, -1.0)
        strength = lattice.local_action(target.at).hopping
    else:
        return vector_action(target)
    count = sides.shape[1]
    places = np.tile(np.arange(count), len(sides)), sides.ravel()
    loops = sparse.csr_array((np.repeat(signs, count), places), (count, lattice.space.size))
    return Cosines(Rows.of(loops), Rows.of(loops.T), float(target.scale * strength))


@inlined
def row_times(rows: Rows, row: int, vector: np.ndarray, offset: int) -> float:
    total, shift = 0.0, np.uint64(offset)
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        total += rows.values[entry] * vector[rows.columns[entry] + shift]
    return total
