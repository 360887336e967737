"""The settings that several models share, and the geometry that they describe."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from nelsa import Geometry

Extent = Annotated[int, Field(ge=1)]
Shape = Annotated[list[Extent], Field(min_length=1, max_length=3, description="Extents, such as [16, 16]")]
Beta = Annotated[float, Field(ge=0, le=1000, description="Inverse temperature")]
Exchange = Annotated[float, Field(ge=-1000, le=1000, description="Coupling; negative for an antiferromagnet")]
MagneticField = Annotated[float, Field(ge=-1000, le=1000, description="Magnetic field")]
Edge = Literal["periodic", "open"]
Boundary = Annotated[Edge | list[Edge], Field(description="For all axes, or a list with one for each")]
Tiling = Annotated[Literal["square", "triangular"], Field(description="square also means chain or cubic")]


def grid(shape: Sequence[int], boundary: str | Sequence[str], tiling: str = "square") -> Geometry:
    periodic = boundary == "periodic" if isinstance(boundary, str) else [b == "periodic" for b in boundary]
    return Geometry.grid(shape, periodic, tiling == "triangular")
