"""Errors of derived quantities, from jackknife replicas."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nelsa.interfaces.estimator import Replicas
from nelsa.interfaces.lattice import Means
from nelsa.statistics.autocorrelation import integrated_time

# The relative uncertainty that rounding leaves in a mean.
ROUNDING = 64 * np.finfo(float).eps
# A quantity is withheld if it is undefined in this share of replicas that scatter by so many errors.
# That takes a margin of about four errors.
SCATTER, FRAGILE_SHARE = 3.0, 0.09


class Derived(NamedTuple):
    value: np.ndarray
    error: np.ndarray
    #: Whether it depends on a quantity that never varied.
    frozen: bool
    #: Where it stops being defined within the means' errors, as the log of a number near zero does.
    fragile: np.ndarray


def jackknife_error(replicas: np.ndarray, correlated: bool = False) -> np.ndarray:
    """The standard error from delete-one-block replicas, widened when it rests on few blocks."""
    squares = np.square(replicas - replicas.mean(0))
    total = squares.sum(0)
    # An error that comes from k rare events is itself uncertain, and too small just when k is.
    one_over_events = np.square(squares / np.where(total > 0, total, 1)).sum(0)
    inflation = 2 * integrated_time(replicas) if correlated else 1
    return np.sqrt(total * (1 - 1 / len(replicas)) * (1 + 4 * one_over_events) * inflation)


def _variance(replicas: np.ndarray, groups: list[tuple[int, bool]]) -> np.ndarray:
    groups = groups or [(len(replicas), False)]
    parts = np.split(replicas, np.cumsum([count for count, _ in groups])[:-1])
    return np.sum(
        [jackknife_error(part, group[1]) ** 2 for part, group in zip(parts, groups, strict=True)], 0
    )


def propagate(replicas: Replicas, derive: Callable[[Means], Means]) -> dict[str, Derived]:
    """Apply `derive` to the means, and carry their errors through it."""
    means = replicas.means
    shifts = [*replicas.shifts, *({name: ROUNDING * abs(mean[0])} for name, mean in means.items())]
    # Row 0 is unchanged, row 1 is NaN in the constant means, and each later row is one shift.
    shifts = [{}, dict.fromkeys(replicas.constant, np.array(np.nan)), *shifts]
    moved = {
        name: np.stack([mean[0] + shift.get(name, 0) for shift in shifts]) for name, mean in means.items()
    }
    found = {}
    with np.errstate(all="ignore"):
        responses = derive(moved)
        reach = SCATTER * replicas.assessment.widening * np.sqrt(len(next(iter(means.values()))))
        scattered = derive({name: mean[0] + reach * (mean[1:] - mean[0]) for name, mean in means.items()})
        for name, rows in derive(dict(means)).items():
            response = responses[name]
            floor_squared = np.square(response[2:] - response[0]).sum(0)
            error = np.sqrt(
                replicas.assessment.widening**2 * _variance(rows[1:], replicas.groups) + floor_squared
            )
            frozen = bool((np.isnan(response[1]) & ~np.isnan(rows[0])).any())
            found[name] = Derived(rows[0], error, frozen, np.isnan(scattered[name]).mean(0) > FRAGILE_SHARE)
    return found
