"""Measures configurations into the columns that a run file stores."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from nelsa.interfaces.lattice import Lattice, Target, named_under
from nelsa.runtime.streams import generator

#: Arrays by their paths within a group of the run file.
Columns = dict[str, np.ndarray]


class Lowest(NamedTuple):
    """The least total energy among some configurations, and the bytes of that one as it is stored."""

    energy: float
    packed: bytes


class Measured(NamedTuple):
    """The samples from `start` on."""

    start: int
    columns: Columns
    lowest: Lowest | None = None


def measure(
    target: Target, x: Tensor, log_density: Tensor | None = None, configurations: bool = False
) -> Columns:
    """Without `log_density`, the samples are those of a chain that aimed at `target`."""
    lattice, at = target.lattice, target.at
    terms = lattice.terms(x)
    log_q = -target.action(terms) if log_density is None else log_density
    columns = {"log_q": log_q, "log_w": Target(lattice, at).log_weight(terms, log_q)}
    columns |= {f"terms/{name}": value for name, value in terms.items()}
    measured = lattice.measure(x, terms, at) | lattice.own.measure(x, terms, storing=True)
    columns |= {f"observables/{name}": value for name, value in measured.items()}
    return arrays(columns) | ({"configurations": lattice.space.pack(x)} if configurations else {})


def lowest_of(target: Target, x: Tensor, columns: Columns, ceiling: float) -> Lowest | None:
    """From the `columns` of the configurations `x`. None if there is no energy at or below the `ceiling`."""
    lattice = target.lattice
    if not lattice.has_energy:
        return None
    energy, row = lattice.total_energy(named_under(columns, "terms"), target.at).min(0)
    return (
        Lowest(float(energy), lattice.space.pack(x[int(row)][None]).tobytes()) if energy <= ceiling else None
    )


def arrays(columns: dict[str, Tensor]) -> Columns:
    return {name: value.double().cpu().numpy() for name, value in columns.items()}


def random_examples(lattice: Lattice, n: int) -> Tensor:
    """On the device of the lattice's own tensors."""
    return lattice.space.random(n, generator(0)).to(next((each.device for each in lattice.buffers()), "cpu"))


def example_row(lattice: Lattice, configurations: bool) -> Columns:
    """Shows the names, shapes and types of what is stored."""
    return measure(Target.of(lattice), lattice.space.random(1, generator(0)), None, configurations)


def row_bytes(example: Columns) -> int:
    return sum(column.nbytes for column in example.values())
