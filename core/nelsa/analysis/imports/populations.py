"""Reads which annealed population each imported sample belongs to."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from nelsa.analysis.imports.arrays import Arrays
from nelsa.runtime.errors import InputError
from nelsa.sampling.populations import FAMILIES

#: The array with the number of each sample's population.
POPULATION = "population"
# The stretches are an attribute of the run file, and HDF5 limits those to 64 kB.
MOST_STRETCHES = 2000


class Populations(NamedTuple):
    #: For each stretch of equally large populations, its number of samples and their size.
    draws: list[tuple[int, int]]
    #: For each sample, the effective number of families in its population.
    families: np.ndarray


def read_populations(arrays: Arrays, leading: tuple[int, ...], has_log_q: bool) -> Populations | None:
    """None if the file does not name any. `leading` are the extents that count the samples."""
    if POPULATION not in arrays:
        return None
    if not has_log_q or FAMILIES not in arrays:
        raise InputError(f"{arrays.path} has '{POPULATION}', so it needs 'log_q' and '{FAMILIES}' too.")
    labels, families = (arrays.column(name, leading) for name in (POPULATION, FAMILIES))
    if (
        not len(labels) == len(families) == math.prod(leading)
        or not ((families > 0) & (families < np.inf)).all()
    ):
        raise InputError(
            f"In {arrays.path}, '{POPULATION}' and '{FAMILIES}' need one number for each configuration, and "
            "the families must be positive."
        )
    sizes = np.unique(labels, return_counts=True)[1].tolist()
    draws = [(sum(equal), size) for size, equal in itertools.groupby(sizes)]
    if not (np.diff(labels) >= 0).all() or len(draws) > MOST_STRETCHES:
        raise InputError(
            f"In {arrays.path}, the samples must be sorted by '{POPULATION}', and the size of a population "
            f"may change at most {MOST_STRETCHES:,} times. Number them by size, and sort them."
        )
    return Populations(draws, families)
