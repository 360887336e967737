"""The Heisenberg model, and the other O(N) models of unit vectors."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from nelsa import Named
from nelsa_models.common import settings as shared
from nelsa_models.common.counting import scalar_product
from nelsa_models.common.disorder import Disorder
from nelsa_models.common.fields import Magnet

Components = Annotated[int, Field(ge=2, le=32, description="N, of the O(N) model")]


class Heisenberg(Magnet):
    """Unit vectors of N components, with S = beta H and H = -J sum s_i . s_j.

    The measure of each spin is the area of its sphere, which is 4 pi for N = 3.
    """

    def __init__(
        self,
        *,
        shape: shared.Shape,
        beta: shared.Beta,
        components: Components = 3,
        J: shared.Exchange = 1.0,
        boundary: shared.Boundary = "periodic",
        geometry: shared.Tiling = "square",
        J2: shared.Second = None,
        J3: shared.Third = None,
        dilution: shared.Dilution = 0.0,
        diluted: shared.Diluted = "sites",
        seed: shared.Seed = 0,
        wavevectors: shared.Wavevectors = None,
    ) -> None:
        exchanges, disorder = shared.given(J=J, J2=J2, J3=J3), Disorder(seed, dilution, diluted)
        grid = shared.grid(shape, boundary, geometry, exchanges)
        super().__init__(grid, beta, exchanges, disorder, wavevectors, components=components, unit=True)

    def terms(self, x: Tensor) -> Named:
        return {"bond_sum": self.bonds.of(scalar_product, self.vectors(x))}
