"""The [disorder] table of a recipe."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from nelsa.recipes.validation import Table

MAX_INSTANCES = 10**6
#: The seeds of the instances stay below 2^32.
SEEDS = 2**32 - MAX_INSTANCES

Sweeps = Annotated[int, Field(ge=64, le=2**40)]


class Disorder(Table):
    instances: Annotated[int, Field(ge=2, le=MAX_INSTANCES)]
    #: Instance k is the lattice with this seed plus k. By default it follows from the recipe's seed.
    first_seed: Annotated[int, Field(ge=0, le=SEEDS)] | None = None
    #: Limits on the sweeps for which a Markov chain is thermalised, and then measured.
    least_sweeps: Sweeps | None = None
    most_sweeps: Sweeps | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.least_sweeps and self.most_sweeps and self.least_sweeps > self.most_sweeps:
            raise ValueError("'least_sweeps' is above 'most_sweeps'. Lower it.")
        return self
