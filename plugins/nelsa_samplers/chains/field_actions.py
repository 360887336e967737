"""The local actions of continuous models, in the form that compiled code reads. A state is a flat array."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from nelsa import Couplings, FieldAction, GaugeField, LinkField, LocalField
from nelsa.toolkit import inlined, kernel_method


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


@inlined
def row_times(rows: Rows, row: int, vector: np.ndarray, offset: int) -> float:
    total, shift = 0.0, np.uint64(offset)
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        total += rows.values[entry] * vector[rows.columns[entry] + shift]
    return total


potential = inlined(FieldAction.potential)


class Vectors(NamedTuple):
    """S = sum_i potential(v_i) - sum_ij links_ij v_i . v_j / 2, where v is (component, site)."""

    links: Rows
    local: FieldAction
    components: int

    @classmethod
    def of(cls, lattice: LocalField, at: Couplings) -> Vectors:
        """An angle counts as a vector of two components."""
        local = lattice.local_action(at).on_sites(lattice.geometry)
        links = Rows.of(local.hopping * lattice.geometry.adjacency()[0])
        return cls(links, local, 2 if lattice.angular else lattice.components)

    @kernel_method
    def value_and_gradient(self, state: np.ndarray, gradient: np.ndarray) -> float:
        volume, value = len(gradient) // self.components, 0.0
        for i in range(volume):
            square = 0.0
            for c in range(self.components):
                square += state[c * volume + i] ** 2
            value += potential(self.local, square, square * square)
            slope = potential(self.local, 2.0, 4 * square)
            for c in range(self.components):
                own, pull = state[c * volume + i], row_times(self.links, i, state, c * volume)
                gradient[c * volume + i] = own * slope - pull
                value -= own * pull / 2
        return value


class Cosines(NamedTuple):
    """S = -strengths . cos(loops @ state). `members` is the transpose of `loops`."""

    loops: Rows
    members: Rows
    strengths: np.ndarray

    @classmethod
    def of(cls, lattice: LocalField | LinkField, at: Couplings) -> Cosines:
        """For a gauge field with matter, this is the plaquettes' part alone."""
        signs: tuple[float, ...]
        strength: np.ndarray | float
        if isinstance(lattice, LinkField):
            sides, signs, strength = lattice.links.sides, GaugeField.SIGNS, lattice.plaquette_couplings(at)
        else:
            sides, signs = lattice.geometry.bonds.T, (1.0, -1.0)
            strength = lattice.local_action(at).hopping * lattice.geometry.strengths
        count = sides.shape[1]
        places = np.tile(np.arange(count), len(sides)), sides.ravel()
        loops = sparse.csr_array((np.repeat(signs, count), places), (count, lattice.space.size))
        return cls(Rows.of(loops), Rows.of(loops.T), np.full(count, strength, float))

    @kernel_method
    def value_and_gradient(self, state: np.ndarray, gradient: np.ndarray) -> float:
        slopes, value = np.empty(len(self.loops.starts) - 1), 0.0
        for loop in range(len(slopes)):
            angle, strength = row_times(self.loops, loop, state, 0), self.strengths[loop]
            slopes[loop], value = strength * np.sin(angle), value - strength * np.cos(angle)
        for i in range(len(gradient)):
            gradient[i] = row_times(self.members, i, slopes, 0)
        return value
