"""The settings that several models share, and the geometry that they describe."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from pydantic import Discriminator, Field, Tag

from nelsa import Geometry
from nelsa_models.common.unit_cells import MOST_AXES, Row, UnitCell, named_cell

Extent = Annotated[int, Field(ge=1)]
Shape = Annotated[
    list[Extent], Field(min_length=1, max_length=MOST_AXES, description="Cells on each axis, as in [16, 16]")
]
Beta = Annotated[float, Field(ge=0, le=1000, description="Inverse temperature")]
Strength = Annotated[float, Field(ge=-1000, le=1000)]
Exchange = Annotated[Strength, Field(description="Coupling; negative for an antiferromagnet")]
Second = Annotated[Strength | None, Field(description="The coupling of second neighbours")]
Third = Annotated[Strength | None, Field(description="The coupling of third neighbours")]
MagneticField = Annotated[Strength, Field(description="Magnetic field")]
BY_AXIS = Field(description="For all axes, or a list with one for each")
Edge = Literal["periodic", "antiperiodic", "open"]
Boundary = Annotated[Edge | list[Edge], BY_AXIS]
Name = Literal["square", "cubic", "triangular", "honeycomb", "kagome", "bcc", "fcc"]
Tiling = Annotated[
    Annotated[Name, Tag("a name")] | Annotated[UnitCell, Tag("a table")],
    Discriminator(lambda given: "a table" if isinstance(given, Mapping | UnitCell) else "a name"),
    Field(description="A name, or a unit cell. square and cubic both serve any number of axes"),
]
Dilution = Annotated[float, Field(ge=0, lt=1, description="The chance that a site is vacant")]
Diluted = Annotated[Literal["sites", "bonds"], Field(description="What `dilution` removes")]
RandomField = Annotated[
    Annotated[float, Field(ge=0, le=1000)] | None,
    Field(description="The size of a random field on each site"),
]
Distribution = Literal["gaussian", "bimodal"]
FieldDistribution = Annotated[Distribution, Field(description="Of the random field: N(0, 1) or +-1")]
Seed = Annotated[int, Field(ge=0, lt=2**32, description="Chooses the draw of the disorder")]
Wavevectors = Annotated[
    Annotated[list[Row], Field(min_length=1, max_length=8)] | None,
    Field(description="Of the order, in reciprocal vectors; by default those that the bonds favour"),
]
Correlator = Annotated[bool, Field(description="Also store the correlator of slices, and give its masses")]

#: The coupling of each shell of neighbours.
EXCHANGES = {1: "J", 2: "J2", 3: "J3"}


def given(**couplings: float | None) -> dict[str, float]:
    return {name: value for name, value in couplings.items() if value is not None}


def grid(
    shape: Sequence[int],
    boundary: str | Sequence[str],
    tiling: str | UnitCell = "square",
    couplings: Mapping[str, float] = {},
) -> Geometry:
    """With the bonds of nearest neighbours, and of each later shell that has one of the `couplings`."""
    shells = [shell for shell, name in EXCHANGES.items() if shell == 1 or name in couplings]
    cell = named_cell(tiling, len(shape)) if isinstance(tiling, str) else tiling.cell(shells)
    return Geometry.of_cells(cell, shape, boundary, shells)
