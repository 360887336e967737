"""Finds damage in samples that have no checksums, from the columns that follow from one another.

Every row must satisfy log_w = -S - log_q. A stretch of zeros, as an interrupted copy leaves, can satisfy that
and can also be real, as in a frozen charge. So some rows of each column's longest stretch are measured again.
"""

from collections.abc import Mapping

import h5py
import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.lattice import Named, Target, named_under
from nelsa.runtime.streams import generator
from nelsa.storage.checksums import Mismatch

ROWS_MEASURED_AGAIN = 16
SMALLEST_CHANCE = 1e-15

Rows = Mapping[str, np.ndarray]


def check_rows(rows: Rows, target: Target, correlated: bool, is_chain: bool) -> None:
    if not len(rows["log_q"]):
        return
    terms, log_q = _terms(rows), torch.from_numpy(rows["log_q"])
    action = Target(target.lattice, target.at).action(terms)
    if _differ(rows["log_w"] + rows["log_q"], -action, 1e-6).any():
        raise Mismatch("its weights do not follow from its actions and densities")
    if is_chain and _differ(log_q.numpy(), -target.action(terms), 1e-6).any():
        raise Mismatch("its densities do not follow from its actions")
    for name, column in rows.items():
        # log_q and log_w have been checked against the action above.
        if name not in ("log_q", "log_w") and len(stretch := _longest_zeros(column)):
            if "configurations" not in rows and _beyond_chance(column, stretch, correlated):
                raise Mismatch(f"'samples/{name}' has a stretch of zeros that chance cannot explain")
            # Rows from all over show which observables vary.
            picked = np.concatenate([_spread(stretch), _spread(range(len(column)))])
            some = {key: values[picked] for key, values in rows.items()}
            again = _measured_again(some, target)
            compared = {name} if name in again else again.keys() & some.keys()
            if any(_differ(some[key], again[key]).sum() > ROWS_MEASURED_AGAIN / 4 for key in compared):
                raise Mismatch(f"'samples/{name}' has a stretch of zeros that the other columns contradict")


def check_lattice(rows: Rows, target: Target) -> None:
    """Checks that the lattice's stored tensors, such as its bonds, give the stored terms."""
    if "configurations" in rows and len(rows["log_q"]) and target.lattice.state_dict():
        some = {name: column[:ROWS_MEASURED_AGAIN] for name, column in rows.items()}
        terms = target.lattice.terms(target.lattice.space.unpack(some["configurations"]))
        if any(_differ(value.numpy(), terms[name]).mean() > 1 / 2 for name, value in _terms(some).items()):
            raise Mismatch("its lattice does not give the stored actions")


def check_reference(file: h5py.File, target: Target) -> None:
    if (chains := file.get("reference")) is not None:
        terms = {name: torch.from_numpy(column[:]) for name, column in chains["terms"].items()}
        if _differ(chains["log_q"][:], -Target(target.lattice, target.at).action(terms), 1e-6).any():
            raise Mismatch("the densities of its reference chains do not follow from their actions")


def _terms(rows: Rows) -> Named:
    return named_under(rows, "terms")


def _differ(stored: np.ndarray, expected: Tensor, tolerance: float = 1e-3) -> np.ndarray:
    """Whether each row differs. The default tolerance allows for configurations rounded to float32."""
    close = np.isclose(stored, expected.double().numpy(), tolerance, tolerance, equal_nan=True)
    return ~close.reshape(len(close), -1).all(1)


def _zero_rows(column: np.ndarray) -> np.ndarray:
    return ~column.reshape(len(column), -1).any(1)


def _longest_zeros(column: np.ndarray) -> range:
    zero = _zero_rows(column)
    starts, stops = np.flatnonzero(np.diff(zero, prepend=False, append=False)).reshape(-1, 2).T
    if not len(starts):
        return range(0)
    longest = (stops - starts).argmax()
    return range(starts[longest], stops[longest])


def _beyond_chance(column: np.ndarray, stretch: range, correlated: bool) -> bool:
    """Whether a stretch of zeros is too long for chance. A chain may stay at zero in a discrete quantity."""
    n, others = len(column), column[~_zero_rows(column)]
    if correlated:
        continuous = len(np.unique(others, axis=0)) > max(ROWS_MEASURED_AGAIN, len(others) / 4)
        if not continuous or len(others) + len(stretch) < n:
            return False
    return n * (1 - len(others) / n) ** len(stretch) < SMALLEST_CHANCE


def _spread(rows: range) -> np.ndarray:
    return np.linspace(rows[0], rows[-1], ROWS_MEASURED_AGAIN).astype(int)


@torch.no_grad()
def _measured_again(rows: Rows, target: Target) -> Named:
    """The columns that can be computed from the others, by their paths."""
    lattice = target.lattice
    if "configurations" in rows:
        x = lattice.space.unpack(rows["configurations"])
        terms = lattice.terms(x)
        groups = {"terms": terms, "observables": lattice.measure(x, terms, target.at)}
        return {f"{group}/{name}": value for group in groups for name, value in groups[group].items()}
    # An observable follows from the terms alone if it varies with them, and not with the configuration.
    one, other = (
        lattice.measure(lattice.space.random(len(rows["log_q"]), generator(seed)), _terms(rows), target.at)
        for seed in (0, 1)
    )
    return {
        f"observables/{name}": value
        for name, value in one.items()
        if torch.equal(value, other[name]) and (value != value[0]).any()
    }
