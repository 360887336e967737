"""SU(2) and SU(3) gauge theory with Wilson's action."""

from typing import Annotated, Any

from pydantic import Field
from torch import Tensor

from nelsa import Couplings, Geometry, Named, NonAbelianField
from nelsa_models.common.settings import Extent
from nelsa_models.u1 import Beta

Shape = Annotated[
    list[Extent], Field(min_length=2, max_length=4, description="The extents; time comes first")
]
Colours = Annotated[int, Field(ge=2, le=3, description="The gauge group is SU(N)")]


class YangMills(NonAbelianField):
    """S = -(beta / N) sum Re tr P, with SU(N) links under the normalised Haar measure."""

    reweightable = ("beta",)
    featured = "plaquette"

    def __init__(self, *, shape: Shape, N: Colours, beta: Beta) -> None:
        super().__init__(Geometry.grid(shape), N, {"beta": beta})

    def plaquette_coupling(self, at: Couplings) -> float:
        return at["beta"]

    def terms(self, x: Tensor) -> Named:
        return {"plaquette_sum": self.traces(x.double()).sum(0)}

    def action(self, terms: Named, at: Couplings) -> Tensor:
        return -at["beta"] * terms["plaquette_sum"]

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        return {"plaquette": terms["plaquette_sum"] / self.links.plaquette_count}

    def defaults(self) -> dict[str, Any]:
        return {"sampler": "heat-bath", "chain": "heat-bath"}
