"""Requested errors: which can be asked for, and how many more samples they take."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nelsa.analysis.results import Observable, Result
from nelsa.interfaces.estimator import Chunk, reported
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.recipes.recipe import MAX_SAMPLES
from nelsa.runtime.errors import InputError, RunError
from nelsa.sampling.columns import random_examples
from nelsa.statistics.notation import entries

#: The standard error to reach, by the name of the observable. A vector's name stands for all its entries.
Errors = Mapping[str, float]

# A draw is sized from the samples before it, and this much larger than they call for. Its own scatter then
# seldom decides whether the work stops, which would favour errors that are too small.
MARGIN = 1.1
# An error that is this many times too large, squared, is known too roughly to aim at in one draw.
FAR, SHARE_OF_A_FAR_GOAL = 10, 0.7
# The work is given up if so many times the samples leave so much of the squared error.
FUTILE_GROWTH, FUTILE_REMAINDER = 4, 0.7
LONG_SECONDS = 3600
# What is withheld gets so many times the samples, up to so often, while that takes no longer than this.
DRAWN_TIMES_MORE, MOST_LARGER_DRAWS, LONGEST_DRAW_SECONDS = 4, 2, 150

_log = logging.getLogger("nelsa")


def reported_names(lattice: Lattice, normalised: bool) -> list[str]:
    """Those of a result, with ln Z and what follows from it if the sampler is `normalised`."""
    target = Target.of(lattice)
    averaged = Chunk.of(target, random_examples(lattice, 2)).averaged(target)
    means = {name: each.numpy() for name, each in averaged.items()} | (
        {"log_z": np.zeros(2)} if normalised else {}
    )
    with np.errstate(all="ignore"):
        derived = reported(lattice, means, target.at)
    return [key for name, rows in derived.items() for key, _ in entries(name, rows.shape[1:])]


def require_reported(errors: Errors, lattice: Lattice, normalised: bool) -> None:
    """Refuses an error on anything that the run will not report."""

    def check(names: list[str]) -> None:
        Result({}, "", 0, "", [], {}, dict.fromkeys(names, Observable(None, None))).only(errors)

    check(reported_names(lattice, normalised=True))
    try:
        check(reported_names(lattice, normalised))
    except InputError:
        raise InputError(
            "A Markov chain gives no ln Z, nor what follows from it, so no error can be asked of those. "
            "Use a network or 'sequential', or omit [sampler] and let nelsa choose."
        ) from None


def shortfall(result: Result, errors: Errors) -> float:
    """The factor by which the samples must grow. It is infinite if a requested value is withheld."""
    found = (
        (each.error, goal)
        for name, goal in errors.items()
        for each in result.only([name]).observables.values()
    )
    return max(
        (math.inf if error is None else min(error / goal, 1e150) ** 2 for error, goal in found), default=0
    )


def duration(seconds: float) -> str:
    """
    >>> duration(4.26), duration(200), duration(3e5)
    ('4.3 s', '3.3 minutes', '3.5 days')
    """
    units = (("years", 3.156e7), ("days", 86400), ("hours", 3600), ("minutes", 60))
    unit, size = next(((unit, size) for unit, size in units if seconds >= 2 * size), ("s", 1))
    return f"{float(f'{seconds / size:.2g}'):g} {unit}"


def require_possible(samples: float, seconds: float, about: str = "about") -> None:
    """Refuses a goal beyond the limit on samples, and warns of one that takes long."""
    forecast = (
        f"The requested errors need {about} {samples:.1e} samples, which would take {duration(seconds)}"
    )
    if samples > MAX_SAMPLES:
        raise InputError(f"{forecast}. A run holds at most {MAX_SAMPLES:.0e}. Ask for larger errors.")
    if seconds > LONG_SECONDS:
        _log.warning("%s. You may stop at any time, and `nelsa estimate` the samples so far.", forecast)


@dataclass
class Pursuit:
    """Sizes the draws that bring one run to its `errors`, from its samples and not from a clock."""

    errors: Errors
    #: Why the errors cannot be reached, once that is known.
    failure: str | None = None

    def __post_init__(self) -> None:
        self._earlier: list[tuple[int, float]] = []
        self._blind_draws = 0

    def next_draw(self, result: Result, seconds: float) -> int:
        """0 once the work is over. The samples of `result` took `seconds`."""
        n, factor = result.n, shortfall(result, self.errors)
        if factor <= 1 or result.verdict == "unreliable":
            return 0
        name = max(self.errors, key=lambda each: shortfall(result, {each: self.errors[each]}))
        if factor == math.inf:
            reason = next(
                each.reason for each in result.only([name]).observables.values() if each.error is None
            )
            if self._blind_draws < MOST_LARGER_DRAWS and DRAWN_TIMES_MORE * seconds <= LONGEST_DRAW_SECONDS:
                _log.warning("'%s' is withheld. Drawing on, to %d times as many.", name, DRAWN_TIMES_MORE)
                self._blind_draws += 1
                return (DRAWN_TIMES_MORE - 1) * n
            self.failure = f"'{name}' is withheld. {reason}"
        elif any(n >= FUTILE_GROWTH * few and factor > FUTILE_REMAINDER * old for few, old in self._earlier):
            self.failure = f"The error of '{name}' no longer falls with more samples. Use another sampler."
        if self.failure:
            return 0
        self._earlier.append((n, factor))
        left = seconds * (factor * MARGIN - 1)
        require_possible(n * factor * MARGIN, left)
        error = self.errors[name] * factor**0.5
        _log.info(
            "The error of %s is %.2g, and %g takes about %s more.",
            name,
            error,
            self.errors[name],
            duration(left),
        )
        return math.ceil(n * (factor * (SHARE_OF_A_FAR_GOAL if factor > FAR else MARGIN) - 1))

    def require_reached(self, path: object) -> None:
        if self.failure:
            raise RunError(
                f"{self.failure} The samples so far are in {path}; `nelsa estimate` shows the rest."
            )
