"""The difference of ln Z between two runs, and the interface tension."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nelsa.analysis.imports.sharing import dependence
from nelsa.analysis.results import Observable, Result, make_result
from nelsa.analysis.reweighting import reweight
from nelsa.interfaces.lattice import Target
from nelsa.recipes.inputs import PathName
from nelsa.runs.changes import log_z_change
from nelsa.runs.run import Run, as_run
from nelsa.runtime.errors import InputError
from nelsa.runtime.memory import reporting_exhaustion
from nelsa.statistics.jackknife import jackknife_error
from nelsa.statistics.verdict import VERDICTS
from nelsa.storage.reading import read_inputs, reading

# With a larger error on its logarithm, a ratio is no longer normally distributed.
LARGEST_ERROR_OF_LOG, LARGEST_LOG = 0.3, 700
OVERLAP = "The runs share some of their samples, so their errors are added, which holds for any correlation."


class _Side:
    """One run at some couplings."""

    def __init__(self, run: Run | PathName, at: Mapping[str, float]) -> None:
        self.run = run = as_run(run)
        if run.recipe.disorder is not None:
            raise InputError(f"{run.path} averages over disorder. Compare the runs of single instances.")
        self.target, self.whole = Target(run.lattice, run.couplings(at)), run.ensemble()
        if not self.whole.normalised:
            raise InputError(
                f"{run.path} is a Markov chain, which gives no ln Z. Run it with a network, or 'sequential'."
                if self.whole.serial
                else f"{run.path} was annealed from equilibrium, and gives no ln Z. Name it alone."
            )
        self.ensemble = self.whole.nearest(self.target.at)

    def estimate(self, unchecked: bool) -> None:
        self.replicas = reweight([self.ensemble], self.target)
        self.result = make_result(self.replicas, self.target, "importance")
        if "log_z" not in self.result.observables:
            raise InputError(f"The model of {self.run.path} does not report log_z. Let its `derive` do so.")
        self.sound = self.result["log_z"].value is not None
        self.log_z = make_result(self.replicas, self.target, "importance", unchecked)["log_z"]

    def settings(self) -> dict[str, Any]:
        """Of the lattice, except for its boundary."""
        with reading(self.run.path) as file:
            tables = read_inputs(file).by_content(self.run.recipe.model_dump(include={"lattice"}))
        return tables["lattice"] | dict(self.target.at) | {"boundary": None}


@reporting_exhaustion()
def log_z_difference(
    run: Run | PathName,
    reference: Run | PathName | None = None,
    *,
    at: Mapping[str, float] | None = None,
    reference_at: Mapping[str, float] | None = None,
    unchecked: bool = False,
) -> Result:
    """ln Z of `run` less that of `reference`, the ratio of their Z, and any interface tension.

    Both are reweighted to `at`, unless the reference has its own `reference_at`. Without a `reference`, the
    run at `at` is compared with itself at `reference_at`, or at its own couplings. A run that was annealed
    from equilibrium gives its `log_z_change`.
    """
    if reference is None and not at and not reference_at and _began_in_equilibrium(run := as_run(run)):
        return log_z_change(run, unchecked=unchecked)
    if reference_at is None:
        reference_at = {} if reference is None else at or {}
    one, other = _Side(run, at or {}), _Side(run if reference is None else reference, reference_at)
    if one.run.path.resolve() == other.run.path.resolve() and one.target.at == other.target.at:
        raise InputError("There is nothing to compare. Name a second run, or other couplings with --at.")
    reasons = []
    for side in (one, other):
        side.estimate(unchecked)
        own = side.result.reasons or ([] if side.sound else [f"ln Z is withheld. {side.log_z.reason}"])
        reasons += [f"{side.run.path}: {reason}" for reason in own]
    verdicts = (side.result.verdict if side.sound else "unreliable" for side in (one, other))
    difference = _difference(one, other)
    observables = {"log_z_difference": difference, "z_ratio": _ratio(difference)}
    observables |= {name: _times(factor, difference) for name, factor in _per_area(one, other).items()}
    n = one.result.n + other.result.n * (not _same_samples(one, other))
    return Result(
        dict(one.target.at), "importance", n, max(verdicts, key=VERDICTS.index), reasons, {}, observables
    )


def _began_in_equilibrium(run: Run) -> bool:
    return run.recipe.disorder is None and run.ensemble().began_in_equilibrium


def _same_samples(one: _Side, other: _Side) -> bool:
    return all(getattr(one.whole, key) == getattr(other.whole, key) for key in ("streams", "rows", "groups"))


def _difference(one: _Side, other: _Side) -> Observable:
    first, second = one.log_z, other.log_z
    exact = None if first.exact is None or second.exact is None else first.exact - second.exact
    reason = second.reason if one.sound and not other.sound else first.reason or second.reason
    if first.value is None or first.error is None or second.value is None or second.error is None:
        return Observable(None, None, exact, reason)
    # A point on an annealing path may lack some populations, and then has other blocks.
    aligned = all(len(side.ensemble.groups) == len(side.whole.groups) for side in (one, other))
    comparable = one.run.lattice.space.shape == other.run.lattice.space.shape
    if _same_samples(one, other) and aligned:
        error = _paired_error(one, other)
    elif comparable and dependence([one.whole, other.whole]):
        error, reason = first.error + second.error, reason or OVERLAP
    else:
        error = math.hypot(first.error, second.error)
    return Observable(first.value - second.value, error, exact, reason)


def _paired_error(*sides: _Side) -> float:
    """The jackknife is of the difference. What each error allows for beyond the jackknife does not cancel."""
    first, second = rows = [side.replicas.means["log_z"][1:] for side in sides]
    widenings = [side.replicas.assessment.widening for side in sides]
    beyond = (
        max(0, (side.log_z.error or 0) ** 2 - (widening * jackknife_error(own)) ** 2)
        for side, widening, own in zip(sides, widenings, rows, strict=True)
    )
    return math.sqrt((max(widenings) * jackknife_error(first - second)) ** 2 + sum(beyond))


def _ratio(log: Observable) -> Observable:
    exact = math.exp(log.exact) if log.exact is not None and abs(log.exact) < LARGEST_LOG else None
    if log.value is None or log.error is None:
        return replace(log, exact=exact)
    if abs(log.value) > LARGEST_LOG or log.error > LARGEST_ERROR_OF_LOG:
        return Observable(
            None, None, exact, "It is too large, too small or too uncertain. Use its logarithm."
        )
    return Observable(math.exp(log.value), math.exp(log.value) * log.error, exact, log.reason)


def _times(factor: float, each: Observable) -> Observable:
    value, exact = (None if number is None else factor * number for number in (each.value, each.exact))
    return Observable(value, each.error and abs(factor) * each.error, exact, each.reason)


def _per_area(one: _Side, other: _Side) -> dict[str, float]:
    """The factor on the difference, if the models differ only in one boundary and it is periodic in one."""
    ours, theirs = (getattr(side.run.lattice, "geometry", None) for side in (one, other))
    if ours is None or theirs is None or ours.cell is None or one.settings() != other.settings():
        return {}
    axes = np.flatnonzero(np.not_equal(ours.boundaries, theirs.boundaries)).tolist()
    if len(axes) != 1 or 1 not in (pair := (ours.boundaries[axes[0]], theirs.boundaries[axes[0]])):
        return {}
    # The area is the volume over the length along that axis.
    volume = math.prod(ours.extents) * abs(np.linalg.det(ours.cell.basis))
    factor = (1 if pair[0] == 1 else -1) * float(ours.extents[axes[0]] * ours.cell.spacings[axes[0]] / volume)
    return {"interface_tension": factor} if -1 in pair else {"surface_free_energy": factor / 2}
