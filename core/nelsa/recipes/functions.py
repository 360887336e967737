"""Calls users' functions of configurations and of means, and checks what they return."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa.runtime.errors import InputError
from nelsa.runtime.streams import generator
from nelsa.spaces.space import Space
from nelsa.statistics.jackknife import Means

TRIED_ALONE = 8
FEWEST_TRIED, MOST_TRIED, MOST_TRIED_SITES = 4, 32, 2**20


def by_row(given: Any, rows: int, what: str, row: str) -> np.ndarray:
    """`given` as floats. `what` begins the message if it is not real, or has no entry for each `row`."""
    try:
        value = given.detach().cpu().numpy() if isinstance(given, Tensor) else np.asarray(given)
    except ValueError, TypeError, RuntimeError:
        value = np.array(None)
    if value.shape[:1] != (rows,) or value.dtype.kind not in "biuf" or not value.size:
        found = f"a {type(given).__name__}" if value.dtype == object else value.dtype
        raise InputError(
            f"{what} as {found} of the shape {value.shape}. It must be an array of real numbers, "
            f"and keep the first axis, which has one entry for each {row} (here {rows})."
        )
    return value.astype(float)


def named_by_row(given: Any, rows: int, function: str, row: str) -> Means:
    if not isinstance(given, Mapping):
        raise InputError(f"`{function}` must return a dict of named values, not a {type(given).__name__}.")
    return {
        str(name): by_row(each, rows, f"`{function}` gives '{name}'", row) for name, each in given.items()
    }


def trial_configurations(space: Space, spread: float) -> Tensor:
    """A range of configurations from rough to uniform, on the CPU."""
    rng = generator(0)
    count = max(FEWEST_TRIED, min(MOST_TRIED, MOST_TRIED_SITES // space.size))
    rough = space.random(count, rng).contiguous()
    order = torch.linspace(0, 1, count).view(-1, *[1] * len(space.shape))
    aligned = torch.rand(count, *space.sites, *[1] * len(space.element), generator=rng) < order
    x = torch.where(aligned, space.uniform(rough), rough)
    return space.canonical(space.scaled(x, spread)) if x.is_floating_point() else x


def agree(one: np.ndarray, other: np.ndarray) -> bool:
    """Up to the rounding of float32."""
    scale = np.nan_to_num(abs(one), posinf=0).max(initial=0)
    return one.shape == other.shape and np.allclose(one, other, 1e-5, 1e-5 * scale, equal_nan=True)


def require_separate_samples(observe: Callable[[Tensor], Means], x: Tensor, who: str) -> None:
    """Refuses a function that mixes samples, since its value would get the weight of only one."""
    x = x[:: -(-len(x) // TRIED_ALONE)]
    together, alone = observe(x), [observe(x[[row]]) for row in range(len(x))]
    for name, values in together.items():
        if not all(each[name].shape[1:] == values.shape[1:] for each in alone) or not agree(
            values, np.concatenate([each[name] for each in alone])
        ):
            raise InputError(
                f"{who} gives a value of '{name}' that depends on the other samples in the batch, or "
                "on chance, so it cannot be weighted. Compute each value from its own configuration: "
                "axis 0 counts the samples, and the lattice's axes begin at 1."
            )
