"""Where the curves of two sizes cross."""

from collections.abc import Mapping
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from nelsa.analysis.results import Observable
from nelsa.studies.scaling.curves import Curve, error_of

# The sign of a difference between two curves counts only if it exceeds so many errors.
CLEAR = 3
SEARCHED = 48


class Crossing(NamedTuple):
    observable: str
    sizes: tuple[int, int]
    at: Observable
    #: The value that the two curves share there.
    height: Observable


def crossings_of(small: Curve, large: Curve, label: str) -> list[Crossing]:
    """The clear crossings that are like those of a critical point, where the larger lattice is steeper."""
    low, high = max(small.couplings[0], large.couplings[0]), min(small.couplings[-1], large.couplings[-1])
    x = np.union1d(np.linspace(low, high, SEARCHED), large.couplings)
    (one, its_error), (other, other_error) = small.sampled(x), large.sampled(x)
    clear = np.flatnonzero(abs(other - one) > CLEAR * np.hypot(its_error, other_error))
    found = []
    for left, right in pairwise(clear):
        if (other - one)[left] * (other - one)[right] > 0:
            continue
        root = brentq(lambda at: large.near(at)(at)[0] - small.near(at)(at)[0], x[left], x[right], xtol=1e-14)
        pieces = small.near(root), large.near(root)
        gentle, steep = (each(root, 1)[0] for each in pieces)
        rising = (other - one)[right] > 0
        if 0 < gentle < steep if rising else steep < gentle < 0:
            errors = np.array([error_of(each(root)) for each in pieces]) / (steep - gentle)
            at = Observable(root, float(np.linalg.norm(errors)))
            height = Observable(float(pieces[1](root)[0]), float(np.linalg.norm(errors * [steep, gentle])))
            found.append(Crossing(label, (small.size, large.size), at, height))
    return found


def successive_crossings(curves: Mapping[int, Curve], label: str) -> list[Crossing]:
    """Of each size with the next one that it clearly crosses."""
    found = []
    for small in curves:
        larger = (crossings_of(curves[small], curves[size], label) for size in curves if size > small)
        found += next(filter(None, larger), [])
    return found


def widest_crossings(curves: Mapping[int, Curve], label: str) -> list[Crossing]:
    """Of the largest size that has any, with the size nearest to its half that it crosses."""
    pairs = sorted(combinations(curves, 2), key=lambda pair: (-pair[1], abs(np.log(2 * pair[0] / pair[1]))))
    return next(filter(None, (crossings_of(curves[a], curves[b], label) for a, b in pairs)), [])
