"""Turns the samples of one instance into estimates that have no bias, however few the samples are.

Each instance has few samples, and a bias of order 1 / n would survive any number of instances. So every
estimate is made from each subset of m of the independent groups, and extrapolated in 1 / m to 0. That is
exact for polynomials of up to the fourth degree in the means, and removes three orders of any other bias.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.estimator import Chunk
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.runs.disorder.plan import GROUPS, WINDOW, Plan
from nelsa.sampling.columns import Columns, random_examples
from nelsa.spaces.overlap import Overlap
from nelsa.statistics.jackknife import Means

PAIRS = np.array([*itertools.combinations(range(GROUPS), 2)])
EXAMPLES, LINES_TRIED = 8, 16


def _extrapolation(sizes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Marks the groups in each subset of these sizes, and gives the coefficient of its estimate."""
    subsets = [each for size in sizes for each in itertools.combinations(range(GROUPS), size)]
    lagrange = {m: math.prod(m / (m - other) for other in sizes if other != m) for m in sizes}
    members = np.array([[group in each for group in range(GROUPS)] for each in subsets], float)
    return members, np.array([lagrange[len(each)] / math.comb(GROUPS, len(each)) for each in subsets])


MEMBERS, COEFFICIENTS = _extrapolation(range(1, GROUPS + 1))
_OF_PAIRS, PAIR_COEFFICIENTS = _extrapolation(range(2, GROUPS + 1))
PAIR_MEMBERS = _OF_PAIRS[:, PAIRS].prod(-1)


class Quantities:
    """The names and shapes of a model's means, and which of its results belong to single instances."""

    def __init__(self, plan: Plan) -> None:
        self.plan, target = plan, Target.of(plan.lattice)
        chunk = Chunk.of(target, random_examples(plan.lattice, EXAMPLES))
        averaged = chunk.averaged(target)
        self.shapes = {name: tuple(each.shape[1:]) for name, each in averaged.items()}
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])
        self._parts = dict(zip(self.shapes, map(slice, [0, *ends[:-1]], ends, strict=True), strict=True))
        #: The places of the single numbers, once all means are laid end to end.
        self.scalars = [self._parts[name].start for name, shape in self.shapes.items() if not shape]
        hotter = self.joined(chunk, Target(plan.lattice, plan.couplings(0.5)))
        self.vary_with_beta = not np.array_equal(self.joined(chunk, target), hotter, equal_nan=True)
        self.normalised = plan.model.sampler.normalised
        self.thermal = self._polynomials()

    def joined(self, chunk: Chunk, target: Target) -> np.ndarray:
        """What is averaged, as (sample, quantity)."""
        averaged, n = chunk.averaged(target), len(chunk.log_density)
        return np.concatenate([averaged[name].numpy().reshape(n, -1) for name in self.shapes], 1, dtype=float)

    @torch.no_grad()
    def series(self, lattice: Lattice, x: Tensor) -> np.ndarray:
        """The single numbers and the action of `x`, which is (group, sample, ...), on a last axis."""
        target = Target.of(lattice)
        chunk = Chunk.of(target, x.flatten(0, 1))
        found = np.column_stack([self.joined(chunk, target)[:, self.scalars], -chunk.log_density.numpy()])
        return found.reshape(*x.shape[:2], -1)

    def plain_means(self, lattice: Lattice, x: Tensor) -> Means:
        """Of the single numbers and the overlap, from samples that need no weights."""
        names = [name for name, shape in self.shapes.items() if not shape]
        means = dict(zip(names, self.series(lattice, x).mean((0, 1)), strict=False))
        if overlap := self.plan.overlap:
            moments = _pair_moments(overlap.with_vacancies(lattice.occupied), x[None])[1]
            means |= dict(zip(overlap.averaged, moments.mean((0, 1, 2)), strict=True))
        return means

    def named(self, joined: np.ndarray) -> Means:
        """Splits the last axis."""
        leading = joined.shape[:-1]
        return {
            name: joined[..., part].reshape(*leading, *self.shapes[name])
            for name, part in self._parts.items()
        }

    def _polynomials(self) -> list[str]:
        """The results that are polynomials in the means, as a variance is. A ratio or a root is not."""
        rng, steps = np.random.default_rng(0), np.linspace(0, 1, GROUPS + 2)
        means = {}
        for name, shape in (self.shapes | ({"log_z": ()} if self.normalised else {})).items():
            start, end = np.exp(rng.normal(size=(2, LINES_TRIED, *shape)))
            means[name] = np.concatenate([start + step * (end - start) for step in steps])
        with np.errstate(all="ignore"):
            derived = self.plan.lattice.derive(means, self.plan.at)
            lines = {name: rows.reshape(len(steps), -1) for name, rows in derived.items()}
            return [
                name
                for name, rows in lines.items()
                if (abs(np.diff(rows, GROUPS + 1, axis=0)) <= 1e-10 * abs(rows).sum(0)).all()
            ]


def _pair_moments(overlap: Overlap, x: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """`Overlap.moments` of the `PAIRS` of groups, which take the place of the groups on the second axis."""
    rows = np.arange(x.shape[:3].numel()).reshape(x.shape[:3])
    return overlap.moments(x.flatten(0, 2), rows[:, PAIRS[:, 0]], rows[:, PAIRS[:, 1]])


class Tally:
    """The weighted sums of one instance, for each node and group."""

    def __init__(self, quantities: Quantities, lattice: Lattice) -> None:
        plan = quantities.plan
        self.quantities, self.lattice, self._target = quantities, lattice, Target.of(lattice)
        self._scales, self._rung_of = plan.scales, plan.rung_of
        self._overlap = plan.overlap and plan.overlap.with_vacancies(lattice.occupied)
        self._sums: dict[str, np.ndarray] = {}
        self._unit: np.ndarray | None = None
        self._first: list[np.ndarray] = []

    @torch.no_grad()
    def add(self, x: Tensor, log_w: np.ndarray | None = None) -> None:
        """`x` is (rung, group, sample, ...), and `log_w` (group, sample). Without it, all weigh the same."""
        plan, n = self.quantities.plan, x.shape[2]
        chunk = Chunk.of(self._target, x.flatten(0, 2))
        actions, values = -chunk.log_density.numpy().reshape(-1, GROUPS, n), self._values(chunk, GROUPS * n)
        logs = (plan.ladder[self._rung_of] - self._scales)[:, None, None] * actions[self._rung_of]
        logs += 0 if log_w is None else log_w
        if self._unit is None:
            self._unit = logs.max((1, 2), keepdims=True)
        if self._sums.get("n", 0) < WINDOW:
            self._first.append(np.dstack([values[0][..., self.quantities.scalars], actions[0]]))
        w = np.exp(logs - self._unit)
        sums = {"n": np.array(n), "w": w.sum(2), "w2": np.square(w).sum((1, 2))}
        sums["values"] = (w[:, :, None] @ values)[:, :, 0]
        if self._overlap:
            q, moments = (each[self._rung_of] for each in _pair_moments(self._overlap, x))
            w = w[:, PAIRS].prod(2)
            sums |= {"pair_w": w.sum(2), "pair_w2": np.square(w).sum((1, 2))}
            sums["pairs"] = np.dstack([(w[:, :, None] @ moments)[:, :, 0], self._overlap.histograms(q, w)])
        self._sums = {name: each + self._sums.get(name, 0) for name, each in sums.items()}

    def _values(self, chunk: Chunk, size: int) -> np.ndarray:
        """What is averaged, as (node, group, sample, quantity). Each rung has `size` samples."""
        quantities, shape = self.quantities, (GROUPS, size // GROUPS, -1)
        if not quantities.vary_with_beta:
            return quantities.joined(chunk, self._target).reshape(len(quantities.plan.ladder), *shape)[
                self._rung_of
            ]
        found = []
        for scale, rung in zip(self._scales, self._rung_of, strict=True):
            target = Target(self.lattice, quantities.plan.couplings(scale))
            found.append(quantities.joined(chunk.take(slice(rung * size, (rung + 1) * size)), target))
        return np.reshape(found, (len(found), *shape))

    def series(self) -> np.ndarray:
        """As `Quantities.series`, of the first samples at the run's own temperature."""
        return np.concatenate(self._first, 1)

    def effective_samples(self) -> float:
        """At the run's own temperature, by the weights alone. It is that of the pairs, if they have less."""
        names = ["w", "pair_w"] if self._overlap else ["w"]
        return min(self._sums[name][0].sum() ** 2 / self._sums[f"{name}2"][0] for name in names)

    def _by_subset(self) -> Means:
        """As (node, subset, ...)."""
        weights = MEMBERS @ self._sums["w"][..., None]
        means = self.quantities.named(MEMBERS @ self._sums["values"] / weights)
        if self.quantities.normalised:
            means["log_z"] = (np.log(weights / MEMBERS.sum(1)[:, None] / self._sums["n"]) + self._unit)[
                ..., 0
            ]
        return means

    @np.errstate(all="ignore")
    def row(self) -> Columns:
        """The instance's estimates, by their paths in the table."""
        sums, by_subset, plan = self._sums, self._by_subset(), self.quantities.plan
        derived = [
            self.lattice.derive({name: rows[node] for name, rows in by_subset.items()}, plan.couplings(scale))
            for node, scale in enumerate(self._scales)
        ]
        row = {f"means/{name}": rows for name, rows in by_subset.items()}
        row |= {
            f"results/{name}": np.array([each[name] for each in derived]) for name in self.quantities.thermal
        }
        row = {path: np.einsum("s,ks...->k...", COEFFICIENTS, rows) for path, rows in row.items()}
        row["ess"] = sums["w"].sum(1) ** 2 / sums["w2"] / (GROUPS * sums["n"])
        if self._overlap:
            names = self._overlap.averaged
            pairs = PAIR_COEFFICIENTS @ (
                PAIR_MEMBERS @ sums["pairs"] / (PAIR_MEMBERS @ sums["pair_w"][..., None])
            )
            row |= {f"means/{name}": pairs[:, place] for place, name in enumerate(names)}
            row["overlap_histogram"] = pairs[:, len(names) :].astype(np.float32)
        return row
