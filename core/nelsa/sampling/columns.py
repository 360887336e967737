"""Measures configurations into the columns that a run file stores."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from nelsa.interfaces.lattice import Lattice, Target
from nelsa.runtime.streams import generator

#: Arrays by their paths within a group of the run file.
Columns = dict[str, np.ndarray]


class Measured(NamedTuple):
    """The samples from `start` on."""

    start: int
    columns: Columns


def measure(
    target: Target, x: Tensor, log_density: Tensor | None = None, configurations: bool = False
) -> Columns:
    """Without `log_density`, the samples are those of a chain that aimed at `target`."""
    lattice, at = target.lattice, target.at
    terms = lattice.terms(x)
    log_q = -target.action(terms) if log_density is None else log_density
    columns = {"log_q": log_q, "log_w": Target(lattice, at).log_weight(terms, log_q)}
    columns |= {f"terms/{name}": value for name, value in terms.items()}
    columns |= {f"observables/{name}": value for name, value in lattice.measure(x, terms, at).items()}
    return arrays(columns) | ({"configurations": lattice.space.pack(x)} if configurations else {})


def arrays(columns: dict[str, Tensor]) -> Columns:
    return {name: value.double().cpu().numpy() for name, value in columns.items()}


def example_row(lattice: Lattice, configurations: bool) -> Columns:
    """Shows the names, shapes and types of what is stored."""
    return measure(Target.of(lattice), lattice.space.random(1, generator(0)), None, configurations)


def stored_bytes(lattice: Lattice, n: int, configurations: bool) -> int:
    """The space that `n` samples take in a run file."""
    return n * sum(column.nbytes for column in example_row(lattice, configurations).values())
