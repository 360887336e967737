"""An observable of one lattice size as a function of the coupling, with its correlated errors.

A number is an array of *rows*. Row 0 is its value, and the last is the error of interpolating it. Each row
between is its response to one independent source of noise, such as a jackknife block. All the observables of
one size share those sources, and different sizes are independent.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial
from scipy.interpolate import make_interp_spline
from scipy.special import chdtrc

SPLINE_DEGREE = 5
# Where no reweighting reaches, a polynomial is fitted to so many of the nearest estimates.
NEAREST, HIGHEST_DEGREE = 8, 5
# Its degree is the lowest whose chi^2 has this chance.
ACCEPTABLE = 0.05


def error_of(rows: np.ndarray) -> np.ndarray:
    return np.linalg.norm(rows[1:], axis=0)


def covariance(numbers: Sequence[np.ndarray]) -> np.ndarray:
    """Of numbers of one size."""
    rows = np.array(numbers)
    return rows[:, 1:-1] @ rows[:, 1:-1].T + np.diag(rows[:, -1] ** 2)


def logarithm(rows: np.ndarray) -> np.ndarray:
    """ln |x|."""
    with np.errstate(all="ignore"):
        return np.concatenate([np.log(abs(rows[:1])), rows[1:] / rows[0]])


class Segment(NamedTuple):
    """Estimates at rising couplings that are so close that a spline joins them, or at a single coupling."""

    couplings: np.ndarray
    #: (row, coupling)
    rows: np.ndarray


class Piece(NamedTuple):
    """A smooth part of a curve. `smooth` gives the rows of a derivative at a coupling."""

    low: float
    high: float
    smooth: Callable[[float, int], np.ndarray]
    interpolated: bool = False

    def __call__(self, coupling: float, derivative: int = 0) -> np.ndarray:
        """Beyond its ends it goes on straight, so that a fit can tell that it has left them."""
        inside = min(max(coupling, self.low), self.high)
        found = self.smooth(inside, derivative)
        return (
            found if inside == coupling else found + (coupling - inside) * self.smooth(inside, derivative + 1)
        )

    def coupling_at(self, value: float, start: float) -> float | None:
        """Where it has this value, if Newton's method finds that between its ends."""
        for _ in range(40):
            if not (slope := self(start, 1)[0]):
                return None
            step, most = (value - self(start)[0]) / slope, (self.high - self.low) / 8
            start += min(max(step, -most), most)
            if abs(step) < 1e-9 * most:
                return start if self.low <= start <= self.high else None
        return None


@dataclass(eq=False)
class Curve:
    size: int
    segments: list[Segment]

    def __post_init__(self) -> None:
        self._polynomials: dict[tuple[int, ...], Piece] = {}

    @cached_property
    def couplings(self) -> np.ndarray:
        return np.unique(np.concatenate([each.couplings for each in self.segments]))

    @property
    def is_unbroken(self) -> bool:
        """Whether reweighting joins all its runs, or was not possible for any."""
        return len(self.segments) == 1 or all(len(each.couplings) == 1 for each in self.segments)

    def covers(self, coupling: float) -> bool:
        return len(self.couplings) > 2 and self.couplings[0] <= coupling <= self.couplings[-1]

    def near(self, coupling: float) -> Piece:
        """The part around a coupling that it `covers`. Independent segments that reach there are averaged."""
        reaching = [each for each in self._splines if each.low <= coupling <= each.high]
        if len(reaching) < 2:
            return reaching[0] if reaching else self._polynomial(coupling)
        weights = np.array([error_of(each(coupling)) ** -2 for each in reaching])

        def mean(at: float, derivative: int) -> np.ndarray:
            return np.average([each.smooth(at, derivative) for each in reaching], 0, weights)

        return Piece(max(each.low for each in reaching), min(each.high for each in reaching), mean)

    def sampled(self, couplings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its values and errors, which are NaN beyond its ends."""
        found = np.full((2, len(couplings)), np.nan)
        for place, coupling in enumerate(couplings):
            if self.covers(coupling):
                rows = self.near(coupling)(coupling)
                found[:, place] = rows[0], error_of(rows)
        return found[0], found[1]

    @cached_property
    def _splines(self) -> list[Piece]:
        return [
            Piece(x[0], x[-1], make_interp_spline(x, rows.T, SPLINE_DEGREE))
            for x, rows in self.segments
            if len(x) > SPLINE_DEGREE
        ]

    @cached_property
    def _anchors(self) -> Segment:
        """The ends and the middle of each segment. More of its estimates would only repeat these."""
        picks = [np.unique([0, len(x) // 2, len(x) - 1]) for x, _ in self.segments]
        couplings = np.concatenate([x[pick] for (x, _), pick in zip(self.segments, picks, strict=True)])
        rows = np.hstack([rows[:, pick] for (_, rows), pick in zip(self.segments, picks, strict=True)])
        return Segment(couplings, rows)

    def _polynomial(self, coupling: float) -> Piece:
        x, rows = self._anchors
        distinct = np.unique(x)
        first = int(np.searchsorted(distinct, coupling)) - NEAREST // 2
        window = distinct[max(0, min(first, len(distinct) - NEAREST)) :][:NEAREST]
        chosen = tuple(np.flatnonzero((window[0] <= x) & (x <= window[-1])).tolist())
        if chosen not in self._polynomials:
            self._polynomials[chosen] = _fitted(x[list(chosen)], rows[:, chosen])
        return self._polynomials[chosen]


def _fitted(x: np.ndarray, rows: np.ndarray) -> Piece:
    """The polynomial of least degree that fits. Its distance from that of the next degree is an error too.

    If none fits, the errors of the highest are widened until it does.
    """
    centre, unit, distinct = x.mean(), np.ptp(x) / 2, len(np.unique(x))
    matrix = covariance(list(rows.T))
    whiten = np.linalg.inv(np.linalg.cholesky(matrix + 1e-8 * np.diag(matrix.diagonal())))

    def solve(degree: int) -> tuple[np.ndarray, float]:
        design, data = whiten @ polynomial.polyvander((x - centre) / unit, degree), whiten @ rows.T
        terms = np.linalg.lstsq(design, data)[0]
        return terms, float(np.square(design @ terms[:, 0] - data[:, 0]).sum())

    highest = min(HIGHEST_DEGREE, distinct - 1)
    for degree in range(2, highest + 1):
        terms, chi_squared = solve(degree)
        if len(x) == degree + 1 or chdtrc(len(x) - degree - 1, chi_squared) > ACCEPTABLE:
            break
    else:
        terms[:, 1:] *= (chi_squared / (len(x) - degree - 1)) ** 0.5
    other = solve(degree + 1 if degree + 1 < distinct else degree - 1)[0][:, 0]

    def smooth(at: float, derivative: int) -> np.ndarray:
        found, rival = (
            polynomial.polyval((at - centre) / unit, polynomial.polyder(each, derivative, 1 / unit))
            for each in (terms, other)
        )
        found[-1] = found[0] - rival
        return found

    return Piece(x.min(), x.max(), smooth, interpolated=True)


def joined_curves(size: int, parts: Sequence[tuple[np.ndarray, dict[str, np.ndarray]]]) -> dict[str, Curve]:
    """The curves from independent `parts`. Each has its couplings and, by name, its value and noise there.

    An estimate that is NaN or has no error is left out, and cuts its segment in two.
    """
    counts = [len(next(iter(named.values()))) - 1 for _, named in parts]
    segments: dict[str, list[Segment]] = {}
    for (couplings, named), end, count in zip(parts, np.cumsum(counts), counts, strict=True):
        for name, own in named.items():
            rows = np.zeros((sum(counts) + 2, len(couplings)))
            rows[0], rows[1 + end - count : 1 + end] = own[0], own[1:]
            known = np.flatnonzero(np.isfinite(own).all(0) & own[1:].any(0))
            for stretch in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1) if len(known) else ():
                segments.setdefault(name, []).append(Segment(couplings[stretch], rows[:, stretch]))
    return {name: Curve(size, each) for name, each in segments.items()}
