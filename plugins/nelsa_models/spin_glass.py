"""Ising spins with random bonds."""

from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from nelsa import Couplings, Geometry, InputError, Named, TextFile
from nelsa.lanes import summed
from nelsa_models.bond_files import read_bonds
from nelsa_models.common import settings as shared
from nelsa_models.common.counting import BondSums, product
from nelsa_models.common.disorder import Disorder, draw
from nelsa_models.ising import SPINS, IsingSpins

MAX_COMPLETE_GRAPH = 2048

Model = Annotated[Literal["ea", "sk"], Field(description="Edwards-Anderson, or Sherrington-Kirkpatrick")]
Distribution = Annotated[shared.Distribution, Field(description="N(0, 1) or +-1; divided by sqrt(V) for sk")]
File = Annotated[TextFile | None, Field(description="A bond file, in place of a shape and a draw")]
Dialect = Annotated[Literal["sgs", "sg", "gset", "coo"] | None, Field(description="The bond file's dialect")]
Vartype = Annotated[Literal["SPIN", "BINARY"] | None, Field(description="For a coo file; SPIN by default")]


class SpinGlass(IsingSpins):
    """H = -J sum J_ij s_i s_j - sum h_i s_i - h sum s_i, with the J_ij drawn from a seed or read from a file.

    Drawn bonds lie on a grid for `ea`, and between all pairs for `sk`. Only a file has the fields h_i. If its
    vartype, from its header or the setting, is BINARY, its J_ij and h_i multiply (1 + s) / 2.
    """

    fields: Tensor | None

    def __init__(
        self,
        *,
        beta: shared.Beta,
        shape: shared.Shape | None = None,
        model: Model = "ea",
        distribution: Distribution = "gaussian",
        seed: shared.Seed = 0,
        boundary: shared.Boundary = "periodic",
        bonds: File = None,
        format: Dialect = None,
        vartype: Vartype = None,
        J: shared.Exchange = 1.0,
        h: shared.MagneticField = 0.0,
        geometry: shared.Tiling = "square",
        J2: shared.Second = None,
        J3: shared.Third = None,
        dilution: shared.Dilution = 0.0,
        diluted: shared.Diluted = "sites",
        random_field: shared.RandomField = None,
        field_distribution: shared.FieldDistribution = "gaussian",
    ) -> None:
        at = shared.given(beta=beta, J=J, h=h, J2=J2, J3=J3, random_field=random_field)
        if (bonds is not None or model == "sk") and (geometry != "square" or {"J2", "J3"} & at.keys()):
            raise InputError("Only bonds that are drawn on a grid have a geometry, J2 or J3. Omit these.")
        if bonds is not None and dilution:
            raise InputError("A bond file cannot be diluted. Omit `dilution`, and edit the file.")
        if vartype is not None and format != "coo":
            raise InputError('Only a bond file with format = "coo" has a vartype. Omit it.')
        fields, binary = np.zeros(1), False
        if bonds is not None and shape is None:
            if format is None:
                raise InputError(
                    f'Say which dialect {bonds.name} is in, with format = "sgs", "sg", "gset" or "coo". '
                    "They look alike, but differ in the sign of the energy."
                )
            pairs, strengths, fields, binary = read_bonds(bonds, format, vartype)
            graph = Geometry.graph(len(fields), pairs)
        elif shape is not None and bonds is None and format is None:
            graph = _complete_graph(shape) if model == "sk" else shared.grid(shape, boundary, geometry, at)
            strengths = draw(distribution, len(graph.bonds), seed)
            strengths = strengths / np.sqrt(graph.volume) if model == "sk" else strengths
        else:
            raise InputError("A spin glass needs either a shape, or a bond file with its format. Give one.")
        super().__init__(graph.weighted(strengths), at, Disorder(seed, dilution, diluted, field_distribution))
        self.pairs = nn.Buffer(torch.from_numpy(self.geometry.bonds))
        self.strengths = nn.Buffer(torch.from_numpy(self.geometry.strengths))
        # A model with no fields of its own stores neither them nor their term.
        self.register_buffer("fields", torch.from_numpy(fields) if fields.any() else None)
        self.binary, self.has_disorder = binary, self.has_disorder or bonds is None

    def bond_strengths(self, at: Couplings) -> np.ndarray | float:
        return super().bond_strengths(at) / (4 if self.binary else 1)

    def site_energies(self, at: Couplings) -> np.ndarray:
        own: Any = 0.0 if self.fields is None else self.fields.cpu().numpy()
        if self.binary:
            # (1 + s_i)(1 + s_j) / 4 is a bond, a constant, and a field as strong as the bond on both ends.
            ends, strengths = self.geometry.bonds.ravel(), self.geometry.strengths.repeat(2)
            own = own / 2 + at["J"] * np.bincount(ends, strengths, self.geometry.volume) / 4
        return super().site_energies(at) - np.multiply.outer(own, SPINS)

    def _variables(self, x: Tensor) -> Tensor:
        """The variables in the Hamiltonian, spins or bits, as (site, sample)."""
        spins = self.geometry.by_site(x)
        return spins.clamp(min=0) if self.binary else spins

    def bond_sum(self, x: Tensor, bonds: BondSums) -> Tensor:
        rows = bonds.rows
        return summed(product, self._variables(x)[:, None], self.pairs[rows], self.strengths[rows])[0]

    def terms(self, x: Tensor) -> Named:
        own = {} if self.fields is None else {"field_sum": self.fields @ self._variables(x).double()}
        return super().terms(x) | own

    def total_energy(self, terms: Named, at: Couplings) -> Tensor:
        return super().total_energy(terms, at) - (0 if self.fields is None else terms["field_sum"])

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | {"chain": "tempering"}


def _complete_graph(shape: list[int]) -> Geometry:
    if len(shape) != 1 or not 2 <= shape[0] <= MAX_COMPLETE_GRAPH:
        raise InputError(f"The sk model takes shape = [N], N from 2 to {MAX_COMPLETE_GRAPH}, not {shape}.")
    return Geometry.graph(shape[0], np.stack(np.triu_indices(shape[0], 1), 1))
