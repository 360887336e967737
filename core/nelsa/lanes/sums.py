"""Sums of a formula over the sites or bonds of a batch, with no large intermediate arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa.lanes.arrays import Array, vectors
from nelsa.lanes.control import Variable, loop
from nelsa.lanes.functions import clamp
from nelsa.lanes.kernels import kernel, width
from nelsa.lanes.symbols import Symbols
from nelsa.lanes.values import Value, constant
from nelsa.runtime.devices import resident

# Less work than this is done by torch, which has nothing to compile.
LEAST_COMPILED_VALUES = 2**14
MOST_COMPILED_COMPONENTS = 32
# The sums of so many terms stay in registers, while the rows that they read stay in the cache.
TERMS_TOGETHER = 32


def summed(
    formula: Callable[..., Tensor], values: Tensor, sites: np.ndarray | Tensor, weights: Tensor | None = None
) -> Tensor:
    """The float64 sum of `formula` over the rows of `sites`, perhaps weighted, as (quantity, sample).

    `values` is (site, component, sample). The formula, a module's function, gets the values at each column of
    `sites`, and returns (row, quantity, sample). Without weights, small whole numbers are summed exactly.
    """
    span, (_, components, n) = _span(values.is_floating_point()), values.shape
    places = (sites if isinstance(sites, Tensor) else resident(sites, values.device)).contiguous()
    short = len(sites) * n < LEAST_COMPILED_VALUES or n < span // 4 or components > MOST_COMPILED_COMPONENTS
    if short or values.requires_grad or not values.is_cpu:
        terms = formula(*(values.index_select(0, each) for each in places.T))
        return (terms if weights is None else terms * weights[:, None, None]).sum(0, dtype=torch.float64)
    padded = torch.nn.functional.pad(values, (0, -n % span)) if n % span else values
    count = formula(*[values[:1, :, :1]] * sites.shape[1]).shape[1]
    totals = torch.zeros(count, padded.shape[2], dtype=torch.float64)
    function = kernel(_add_up, formula, sites.shape[1], components, weights is not None)
    function(padded.contiguous(), places, np.empty(0) if weights is None else weights, totals)
    return totals[:, :n]


def _span(real: bool) -> int:
    return width() * (1 if real else 4)


def _add_up(
    formula: Callable[..., Any],
    ends: int,
    components: int,
    weighted: bool,
    values: Array,
    sites: Array,
    weights: Array,
    totals: Array,
) -> None:
    def terms(row: Value, lanes: Any) -> list[Value]:
        rows = (values[sites[row, end]].view(1, components, values.shape[2]) for end in range(ends))
        given = (Symbols.read(each, lanes) for each in rows)
        # Products of bytes are slower than those of wider numbers.
        found = formula(*(x if values.dtype.kind == "f" else x.float() for x in given)).elements()
        return [each * weights[row] for each in found] if weighted else found

    for first in loop(0, sites.shape[0], TERMS_TOGETHER):
        last = clamp(first + TERMS_TOGETHER, max=sites.shape[0])
        for lanes in vectors(0, values.shape[2], _span(values.dtype.kind == "f")):
            partial = [
                Variable(constant(each, np.int32 if each.dtype == bool else None))
                for each in terms(first, lanes)
            ]
            for row in loop(first + 1, last):
                for total, term in zip(partial, terms(row, lanes), strict=True):
                    total.value += term
            for quantity, total in enumerate(partial):
                totals[quantity, lanes] += total.value
