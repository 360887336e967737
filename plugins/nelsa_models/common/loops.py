"""The Wilson loops that a gauge theory measures, and their Creutz ratios."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from nelsa import InputError
from nelsa_models.common.settings import Extent

#: These give the Creutz ratios 2x2 and 3x3.
CREUTZ_LOOPS = [[1, 1], [1, 2], [2, 1], [2, 2], [2, 3], [3, 2], [3, 3]]

Pair = Annotated[list[Extent], Field(min_length=2, max_length=2)]
Torus = Annotated[
    list[Extent], Field(min_length=2, max_length=4, description="The extents; time comes first")
]
Beta = Annotated[float, Field(ge=0, le=1000, description="The plaquette coupling")]
Loops = Annotated[list[Pair], Field(max_length=256)]
WilsonLoops = Annotated[Loops | None, Field(description="Sides of the loops to measure, such as [[2, 1]]")]


def chosen_loops(given: list[list[int]] | None, usual: list[list[int]], shape: list[int]) -> list[list[int]]:
    """A loop's first side runs along time, and its second along each of the other axes."""

    def fits(loop: list[int]) -> bool:
        return loop[0] < shape[0] and loop[1] < min(shape[1:])

    for loop in given or ():
        if not fits(loop):
            raise InputError(f"The Wilson loop {loop} does not fit the shape {shape}. Omit it.")
    return [*filter(fits, usual)] if given is None else given


def loop_name(a: int, b: int) -> str:
    return f"wilson_{a}x{b}"


def creutz_ratios(loops: list[list[int]], means: Mapping[str, Any]) -> dict[str, Any]:
    """-ln W(a, b) W(a - 1, b - 1) / W(a - 1, b) W(a, b - 1), wherever all four loops are known."""
    found = {}
    for a, b in loops:
        names = [loop_name(a - k, b - m) for k in (0, 1) for m in (0, 1)]
        if all(name in means for name in names):
            values = np.array([means[name] for name in names])
            whole, narrower, lower, inner = np.log(np.where(values > 0, values, np.nan))
            found[f"creutz_{a}x{b}"] = narrower + lower - whole - inner
    return found


def with_exact_ratios(loops: list[list[int]], known: dict[str, float]) -> dict[str, float]:
    return known | {
        name: float(each) for name, each in creutz_ratios(loops, known).items() if np.isfinite(each)
    }
