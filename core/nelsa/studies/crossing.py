"""Finds the coupling at which an observable's curves for two lattice sizes cross."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nelsa.analysis.overlaps import overlap_of
from nelsa.analysis.results import Observable, Result
from nelsa.interfaces.lattice import Lattice
from nelsa.runs.goals import reported_names

# The fit takes this many couplings around the change of sign.
NEAREST = 4
# The sign of a difference between the curves counts only if the difference exceeds this many errors.
CLEAR = 2


class Crossing(NamedTuple):
    sizes: tuple[str, str]
    at: Observable


def observable_names(lattice: Lattice) -> list[str]:
    """The observables that a run may report."""
    overlap = overlap_of(lattice)
    return [*reported_names(lattice, normalised=True), *(overlap.reported if overlap else ())]


def _points(results: Sequence[Result], observable: str, coupling: str) -> dict[float, tuple[float, float]]:
    """The mean over seeds, and its variance, at each coupling."""
    found: dict[float, list[tuple[float, float]]] = {}
    for result in results:
        if (each := result.observables.get(observable)) and each.value is not None and each.error:
            found.setdefault(result.at[coupling], []).append((each.value, each.error**2))
    return {at: (np.mean(rows, 0)[0], np.mean(rows, 0)[1] / len(rows)) for at, rows in found.items()}


def crossing(first: Sequence[Result], second: Sequence[Result], observable: str, coupling: str) -> Observable:
    """The root of a parabola fitted to the curves' difference. Its error includes the curvature's effect."""
    one, other = (_points(each, observable, coupling) for each in (first, second))
    x = np.array(sorted(one.keys() & other.keys()))
    gaps = np.array([one[at][0] - other[at][0] for at in x])
    errors = np.array([(one[at][1] + other[at][1]) ** 0.5 for at in x])
    clear = np.flatnonzero(abs(gaps) > CLEAR * errors)
    changes = np.flatnonzero(np.diff(np.sign(gaps[clear])))
    if len(changes) != 1:
        reason = f"The curves clearly cross {len(changes)} times in this range. Change the range."
        return Observable(None, None, reason=reason)
    left, right = clear[changes[0]], clear[changes[0] + 1]
    guess = x[left] + (x[right] - x[left]) * gaps[left] / (gaps[left] - gaps[right])
    near = np.union1d(np.argsort(abs(x - guess))[:NEAREST], [left, right])
    design = np.vander(x[near] - guess, min(3, len(near)), increasing=True) / errors[near, None]
    solution = np.linalg.pinv(design)
    curve, root = np.polynomial.Polynomial(solution @ (gaps / errors)[near]), 0.0
    for _ in range(8):
        root -= curve(root) / curve.deriv()(root)
    error = np.linalg.norm(root ** np.arange(len(solution)) @ solution) / abs(curve.deriv()(root))
    # Two points say nothing of the curvature.
    bend = abs(root) if len(near) > 2 else (x[right] - x[left]) / 4
    return Observable(float(guess + root), float(np.hypot(error, bend)))
