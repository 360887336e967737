"""Ising spins with random bonds."""

from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from nelsa import Couplings, Geometry, InputError, Named, TextFile
from nelsa.lanes import summed
from nelsa_models.bond_files import read_bonds
from nelsa_models.common.settings import Beta, Boundary, Exchange, MagneticField, Shape, grid
from nelsa_models.ising import IsingSpins, product

MAX_COMPLETE_GRAPH = 2048

Model = Annotated[Literal["ea", "sk"], Field(description="Edwards-Anderson, or Sherrington-Kirkpatrick")]
Distribution = Annotated[
    Literal["gaussian", "bimodal"], Field(description="N(0, 1) or +-1; divided by sqrt(V) for sk")
]
Seed = Annotated[int, Field(ge=0, lt=2**32, description="Chooses the draw of bonds")]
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
        beta: Beta,
        shape: Shape | None = None,
        model: Model = "ea",
        distribution: Distribution = "gaussian",
        seed: Seed = 0,
        boundary: Boundary = "periodic",
        bonds: File = None,
        format: Dialect = None,
        vartype: Vartype = None,
        J: Exchange = 1.0,
        h: MagneticField = 0.0,
    ) -> None:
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
            geometry = Geometry.graph(len(fields), pairs)
        elif shape is not None and bonds is None and format is None:
            geometry = _complete_graph(shape) if model == "sk" else grid(shape, boundary)
            # This generator's stream is the same in every version of NumPy.
            strengths = np.random.RandomState(seed).standard_normal(len(geometry.bonds))
            strengths = np.sign(strengths) if distribution == "bimodal" else strengths
            strengths = strengths / np.sqrt(geometry.volume) if model == "sk" else strengths
        else:
            raise InputError("A spin glass needs either a shape, or a bond file with its format. Give one.")
        super().__init__(geometry, beta, J, h)
        self.pairs = nn.Buffer(torch.from_numpy(geometry.bonds))
        self.strengths = nn.Buffer(torch.from_numpy(strengths))
        # A model with no fields of its own stores neither them nor their term.
        self.register_buffer("fields", torch.from_numpy(fields) if fields.any() else None)
        self.binary, self.has_disorder = binary, bonds is None

    def bond_strengths(self) -> np.ndarray:
        return self.strengths.cpu().numpy() / (4 if self.binary else 1)

    def site_fields(self, at: Couplings) -> np.ndarray | float:
        own = 0.0 if self.fields is None else self.fields.cpu().numpy()
        if not self.binary:
            return at["h"] + own
        # (1 + s_i)(1 + s_j) / 4 is a bond, a constant, and a field as strong as the bond on both ends.
        ends, strengths = self.geometry.bonds.ravel(), self.bond_strengths().repeat(2)
        return at["h"] + own / 2 + at["J"] * np.bincount(ends, strengths, self.geometry.volume)

    def _variables(self, x: Tensor) -> Tensor:
        """The variables in the Hamiltonian, spins or bits, as (site, sample)."""
        spins = self.geometry.by_site(x)
        return spins.clamp(min=0) if self.binary else spins

    def bond_sum(self, x: Tensor) -> Tensor:
        return summed(product, self._variables(x)[:, None], self.pairs, self.strengths)[0]

    def terms(self, x: Tensor) -> Named:
        own = {} if self.fields is None else {"field_sum": self.fields @ self._variables(x).double()}
        return super().terms(x) | own

    def hamiltonian(self, terms: Named, at: Couplings) -> Tensor:
        return super().hamiltonian(terms, at) - (0 if self.fields is None else terms["field_sum"])

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | {"chain": "tempering"}


def _complete_graph(shape: list[int]) -> Geometry:
    if len(shape) != 1 or not 2 <= shape[0] <= MAX_COMPLETE_GRAPH:
        raise InputError(f"The sk model takes shape = [N], N from 2 to {MAX_COMPLETE_GRAPH}, not {shape}.")
    return Geometry.graph(shape[0], np.stack(np.triu_indices(shape[0], 1), 1))
