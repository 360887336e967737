"""Ising spins with random bonds."""

from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from nelsa import Geometry, InputError, TextFile
from nelsa_models.bond_files import read_bonds
from nelsa_models.ising import IsingSpins
from nelsa_models.spins import Beta, Boundary, Exchange, MagneticField, Shape, grid

MAX_COMPLETE_GRAPH = 2048

Model = Annotated[
    Literal["ea", "sk"],
    Field(description="Edwards-Anderson on a grid, or Sherrington-Kirkpatrick on all pairs"),
]
Distribution = Annotated[
    Literal["gaussian", "bimodal"], Field(description="N(0, 1) or +-1; over sqrt(V) for sk")
]
Seed = Annotated[int, Field(ge=0, lt=2**32, description="Chooses the draw of bonds")]
File = Annotated[TextFile | None, Field(description="A bond file, in place of a shape and a draw")]
Dialect = Annotated[Literal["sgs", "sg", "gset"] | None, Field(description="The bond file's dialect")]


class SpinGlass(IsingSpins):
    """H = -J sum J_ij s_i s_j - h sum s_i, with the J_ij drawn from a seed or read from a file."""

    pairs: Tensor
    strengths: Tensor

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
        J: Exchange = 1.0,
        h: MagneticField = 0.0,
    ) -> None:
        if bonds is not None and shape is None:
            if format is None:
                raise InputError(
                    f'Say which dialect {bonds.name} is in, with format = "sgs", "sg" or "gset". They '
                    "look alike, but differ in the sign of the energy."
                )
            volume, pairs, strengths = read_bonds(bonds, format)
            geometry = Geometry.graph(volume, pairs)
        elif shape is not None and bonds is None and format is None:
            geometry = _complete_graph(shape) if model == "sk" else grid(shape, boundary)
            # This generator's stream is the same in every version of NumPy.
            strengths = np.random.RandomState(seed).standard_normal(len(geometry.bonds))
            strengths = np.sign(strengths) if distribution == "bimodal" else strengths
            strengths = strengths / np.sqrt(geometry.volume) if model == "sk" else strengths
        else:
            raise InputError("A spin glass needs either a shape, or a bond file with its format. Give one.")
        super().__init__(geometry, beta, J, h)
        self.register_buffer("pairs", torch.from_numpy(geometry.bonds))
        self.register_buffer("strengths", torch.from_numpy(strengths))

    def bond_strengths(self) -> np.ndarray:
        return self.strengths.cpu().numpy()

    def bond_sum(self, x: Tensor) -> Tensor:
        spins = x.flatten(1).T.contiguous().double()
        size = (len(spins),) * 2
        matrix = torch.sparse_coo_tensor(self.pairs.T, self.strengths, size, check_invariants=False)
        return torch.sparse.mm(matrix, spins).mul_(spins).sum(0)

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | {"chain": "tempering"}


def _complete_graph(shape: list[int]) -> Geometry:
    if len(shape) != 1 or not 2 <= shape[0] <= MAX_COMPLETE_GRAPH:
        raise InputError(
            f"The sk model takes shape = [N], with N from 2 to {MAX_COMPLETE_GRAPH}, not {shape}."
        )
    return Geometry.graph(shape[0], np.stack(np.triu_indices(shape[0], 1), 1))
