"""Errors of derived quantities, from jackknife replicas."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nelsa.statistics.autocorrelation import integrated_time, relative_variance_of_time
from nelsa.statistics.verdict import Assessment, Doubt

# The relative uncertainty that rounding leaves in a mean.
ROUNDING = 64 * np.finfo(float).eps
# A quantity is withheld if it is undefined in this share of replicas that scatter by so many errors.
# That takes a margin of about four errors.
SCATTER, FRAGILE_SHARE = 3.0, 0.09
# A quantity is withheld if states that are known to be missing could move it by so many errors.
LARGEST_GAP_IN_ERRORS = 6
NEVER_VARIED = Doubt(
    np.inf, "It rests on a quantity that never varied, so its error is unknown. Draw more samples."
)


#: Arrays by name, with the jackknife replica or the sample first.
Means = dict[str, np.ndarray]


@dataclass
class Replicas:
    """In each array of `means`, row 0 uses every sample, and each later row leaves one block out."""

    means: Means
    n: int
    assessment: Assessment = field(default_factory=Assessment)
    #: Means whose quantity had one value in every sample, so that their error is unknown.
    constant: frozenset[str] = frozenset()
    #: Changes to the means that the jackknife cannot see. Each is propagated, and added in quadrature.
    shifts: list[Means] = field(default_factory=list)
    #: Says what the means are, when they are not expectations under the target.
    label: str | None = None
    #: The rows after the first, as (count, serial) for each independent set of samples.
    groups: list[tuple[int, bool]] = field(default_factory=list)
    #: Whether the samples have met the checks of coverage.
    checked: bool = False


class Derived(NamedTuple):
    value: np.ndarray
    error: np.ndarray
    #: The gravest doubt about the means that it rests on.
    doubt: Doubt | None
    #: Where it stops being defined within the means' errors, as the log of a number near zero does.
    fragile: np.ndarray


def jackknife_error(replicas: np.ndarray, correlated: bool = False) -> np.ndarray:
    """The standard error from delete-one-block replicas, widened when it rests on few blocks."""
    squares = np.square(replicas - replicas.mean(0))
    total = squares.sum(0)
    # An error that comes from k rare events is itself uncertain, and too small just when k is.
    one_over_events = np.square(squares / np.where(total > 0, total, 1)).sum(0)
    tau = integrated_time(replicas) if correlated else 0.5
    # The same holds for tau. As with Student's t, two errors then cover the truth as often as they should.
    inflation = 2 * tau * (1 + 3 * relative_variance_of_time(tau, len(replicas)))
    return np.sqrt(total * (1 - 1 / len(replicas)) * (1 + 4 * one_over_events) * inflation)


def _variance(replicas: np.ndarray, groups: list[tuple[int, bool]]) -> np.ndarray:
    groups = groups or [(len(replicas), False)]
    parts = np.split(replicas, np.cumsum([count for count, _ in groups])[:-1])
    return np.sum(
        [jackknife_error(part, group[1]) ** 2 for part, group in zip(parts, groups, strict=True)], 0
    )


def propagate(replicas: Replicas, derive: Callable[[Means], Means]) -> dict[str, Derived]:
    """Apply `derive` to the means, and carry their errors through it."""
    means, widening, doubts = replicas.means, replicas.assessment.widening, dict(replicas.assessment.doubts)
    doubts |= dict.fromkeys(replicas.constant, NEVER_VARIED)
    gaps = replicas.assessment.gaps
    shifts = [*replicas.shifts, *({name: ROUNDING * abs(mean[0])} for name, mean in means.items())]
    # Row 0 is unchanged. A NaN then shows what rests on each doubted mean, and each later row is one shift.
    shifts = [{}, *({name: np.array(np.nan)} for name in doubts), *(gap.shift for gap in gaps), *shifts]
    moved = {
        name: np.stack([mean[0] + shift.get(name, 0) for shift in shifts]) for name, mean in means.items()
    }
    found = {}
    with np.errstate(all="ignore"):
        responses, reach = derive(moved), SCATTER * widening * np.sqrt(len(next(iter(means.values()))))
        scattered = derive({name: mean[0] + reach * (mean[1:] - mean[0]) for name, mean in means.items()})
        for name, rows in derive(dict(means)).items():
            marks, moves, changes = np.split(
                responses[name][1:] - responses[name][0], [len(doubts), len(doubts) + len(gaps)]
            )
            touched = (
                each
                for each, mark in zip(doubts.values(), marks, strict=True)
                if (np.isnan(mark) > np.isnan(rows[0])).any()
            )
            doubt = max((each for each in touched if each.widening > widening), default=None)
            factor = doubt.widening if doubt and doubt.widening < np.inf else widening
            error = np.sqrt(factor**2 * _variance(rows[1:], replicas.groups) + np.square(changes).sum(0))
            allowance = 0
            for gap, move in zip(gaps, moves, strict=True):
                if gap.reason and (abs(move) > LARGEST_GAP_IN_ERRORS * error).any():
                    doubt = Doubt(np.inf, gap.reason)
                else:
                    allowance += move**2
            error = np.sqrt(error**2 + allowance)
            found[name] = Derived(rows[0], error, doubt, np.isnan(scattered[name]).mean(0) > FRAGILE_SHARE)
    return found
