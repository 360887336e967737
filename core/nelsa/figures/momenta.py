"""Cuts the line or plane that a figure shows from a structure factor's grid of momenta."""

from typing import NamedTuple

import numpy as np

from nelsa.runs.correlations import Curve

# An oblique grid is repeated to fill a square, which reaches this share of a period from k = 0.
REACH = 0.7


class Section(NamedTuple):
    #: Its `points` have a coordinate for each of `axes`, which are named as in "x" or "1".
    curve: Curve
    axes: list[str]
    #: The momentum of the highest peak, if the section is one of several through the grid.
    through: np.ndarray | None
    #: If set, only so much of each axis is to be shown on each side of zero.
    reach: float | None


class _Grid:
    """The momentum at the index i is origin + i @ steps. An axis with one momentum has no step."""

    def __init__(self, factor: Curve) -> None:
        self.factor, self.shape = factor, np.array(factor.value.shape)
        self.origin = factor.points[*0 * self.shape]
        self.steps = factor.points[*np.diag(self.shape > 1).astype(int)] - self.origin
        #: 1 on an antiperiodic axis, whose momenta lie half a step from zero.
        self.halves = (2 * self.origin @ np.linalg.pinv(self.steps)).round().astype(int)

    def at(self, indices: np.ndarray) -> Curve:
        """The last axis of `indices` is that of the grid's axes. They may lie beyond its period."""
        stored = tuple(np.moveaxis(indices % self.shape, -1, 0))
        return Curve(self.origin + indices @ self.steps, self.factor.value[stored], self.factor.error[stored])

    def is_a_period(self) -> bool:
        """S(-k) = S(k) shows it. It is not if the sites of a cell lie at irrational places."""
        opposite = -np.moveaxis(np.indices(self.factor.value.shape), 0, -1) - self.halves
        return np.allclose(self.at(opposite).value, self.factor.value, equal_nan=True)


def section(factor: Curve) -> Section:
    """Along the last two axes that have several momenta, through the highest peak, and centred on k = 0."""
    grid = _Grid(factor)
    peak = np.unravel_index(np.nan_to_num(factor.value).argmax(), factor.value.shape)
    shown = np.flatnonzero(grid.shape > 1)[-2:] if factor.value.size > 1 else np.array([0])
    steps, counts, halves = grid.steps[shown], grid.shape[shown], grid.halves[shown]
    names, directions = _axes_of(steps)
    first, last, reach = 0 * counts, counts - 1, None
    if grid.is_a_period():
        first, last = -((counts + halves) // 2), (counts - halves) // 2
        if len(shown) == len(grid.shape) == 2 and abs(steps[0] @ steps[1]) > 1e-9:
            reach = REACH * float((counts * np.linalg.norm(steps, axis=1)).max())
            last = np.ceil(reach * abs(np.linalg.inv(steps)).sum(0)).astype(int) + 1
            first = -last
    indices = np.tile(peak, (*(last + 1 - first), 1))
    indices[..., shown] = first + np.moveaxis(np.indices(last + 1 - first), 0, -1)
    cut = grid.at(indices)
    through = factor.points[peak] if (grid.shape > 1).sum() > 2 else None
    return Section(Curve(cut.points @ directions.T, cut.value, cut.error), names, through, reach)


def _axes_of(steps: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The names and directions of the figure's axes: Cartesian ones, if as many of them span the steps."""
    used = np.flatnonzero(abs(steps).max(0) > 1e-9)
    if len(used) == len(steps):
        return ["xyzw"[axis] for axis in used], np.eye(steps.shape[1])[used]
    return ["1", "2"][: len(steps)], np.linalg.qr(steps.T)[0].T
