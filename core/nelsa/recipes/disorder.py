"""The [disorder] table of a recipe."""

from typing import Annotated

from pydantic import Field

from nelsa.recipes.validation import Table

MAX_INSTANCES = 10**6


class Disorder(Table):
    instances: Annotated[int, Field(ge=2, le=MAX_INSTANCES)]
