"""The mass of the lightest state in a run's correlator."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from nelsa.analysis.observables import Extended, Observed
from nelsa.analysis.results import UNRELIABLE, Observable, Result, make_result
from nelsa.analysis.reweighting import reweight
from nelsa.interfaces.estimator import Ensemble, reported
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.recipes.inputs import PathName
from nelsa.runs.run import Run, as_run
from nelsa.runtime.errors import InputError, spelling, suggest
from nelsa.runtime.memory import reporting_exhaustion
from nelsa.statistics import cosh_fits
from nelsa.statistics.cosh_fits import Covariance, Fit
from nelsa.statistics.jackknife import Means, Replicas, propagate

#: What is shown of each fit.
SHOWN = ("start", "stop", "states", "mass", "error", "chi_squared", "degrees_of_freedom", "p_value")


@dataclass(frozen=True)
class MassFit(Result):
    """A result with the one observable "mass", and a row for each of the `fits` that it rests on."""

    fits: list[dict[str, float | None]] = field(default_factory=list)


@reporting_exhaustion()
def fit_mass(
    run: Run | PathName,
    correlator: str | Callable[[Tensor], Any] | None = None,
    *,
    start: int | None = None,
    constant: bool = False,
    axis: int | None = None,
    unchecked: bool = False,
    **at: float,
) -> MassFit:
    """Fits A cosh(m (t - T / 2)), with a `constant` added if asked, at the run's couplings or at others.

    `correlator` is the name of a vector in the run's result, or a function of the stored configurations.
    It runs along `axis`, by default the first periodic one that it fits. Without `start`, the mass is an
    average over the ranges, and its error includes their scatter.
    """
    run = as_run(run)
    if run.recipe.disorder is not None:
        raise InputError(f"{run.path} averages over disorder, which gives no single mass. Fit one instance.")
    target = Target(run.lattice, run.couplings(at))
    ensemble: Ensemble = (stored := run.ensemble().nearest(target.at))
    if callable(function := correlator):
        ensemble, correlator = Observed(stored, lambda x: {"correlator": function(x)}), "correlator"
        target = Target(Extended(run.lattice, None), target.at)
    name, length = _named_vector(ensemble, target, correlator)  # type: ignore[arg-type]
    period, spacing = _period(run.lattice, name, length, axis)
    _require_points(period, start, constant)

    def folded(means: Means) -> np.ndarray:
        rows, t = reported(target.lattice, means, target.at)[name], np.arange(period // 2 + 1)
        return rows if length == len(t) else (rows[:, t] + rows[:, -t]) / 2

    replicas = reweight([ensemble], target)
    whole = make_result(replicas, target, "importance")
    fits = _fits(replicas, folded, period, constant, start)
    entries = list(whole.only([name]).observables.values())
    fault = next((each.reason for each in entries if each.value is None), None)
    fault = fault or cosh_fits.fault(fits, period, averaged=start is None)
    mass, rows, diagnostics = Observable(None, None, reason=fault), [], dict(whole.diagnostics)
    if fits:
        fits = [fit._replace(mass=fit.mass / spacing, error=fit.error / spacing) for fit in fits]
        found = cosh_fits.average(fits)
        hidden = {"mass": None, "error": None} if fault and not unchecked else {}
        mass = mass if hidden else Observable(found.mass, found.error, reason=fault or entries[0].reason)
        for fit, weight in zip(fits, found.weights.tolist(), strict=True):
            rows.append({key: getattr(fit, key) for key in SHOWN} | {"weight": weight} | hidden)
        main = rows[int(found.weights.argmax())]
        diagnostics |= {key: main[key] for key in SHOWN if key not in ("mass", "error")}
    reasons = [*whole.reasons, *([fault] if fault and fault != UNRELIABLE else [])]
    verdict = "unreliable" if fault else whole.verdict
    return MassFit(whole.at, "importance", whole.n, verdict, reasons, diagnostics, {"mass": mass}, fits=rows)


def _fits(
    replicas: Replicas, folded: Callable[[Means], np.ndarray], period: int, constant: bool, start: int | None
) -> list[Fit]:
    """Their errors come from the whole of nelsa's error analysis, applied to each linearised fit."""
    with np.errstate(all="ignore"):
        rows = folded(dict(replicas.means))
    if not np.isfinite(rows).all():
        return []
    doubt = propagate(replicas, lambda means: {"correlator": folded(means)})["correlator"].doubt
    widening = doubt.widening if doubt and doubt.widening < math.inf else replicas.assessment.widening
    covariance = Covariance.of(widening * rows[1:], serial=replicas.groups[0][1])
    if start is None:
        fits = cosh_fits.fit_ranges(rows[0], covariance, period, constant)
    else:
        fits = cosh_fits.fit_from(rows[0], covariance, period, constant, start)
    if not fits:
        return []
    gradients = np.stack([fit.widening * fit.gradient for fit in fits], 1)
    errors = propagate(replicas, lambda means: {"masses": folded(means) @ gradients})["masses"].error
    return [fit._replace(error=float(error)) for fit, error in zip(fits, errors, strict=True)]


def _named_vector(ensemble: Ensemble, target: Target, name: str | None) -> tuple[str, int]:
    """Its name and length."""
    first = next(ensemble.chunks()).take(slice(2)).averaged(target)
    with np.errstate(all="ignore"):
        found = reported(target.lattice, {key: each.numpy() for key, each in first.items()}, target.at)
    vectors = {key: rows.shape[1] for key, rows in found.items() if rows.ndim == 2}
    name = spelling(
        name or next((key for key in vectors if key.endswith("correlator")), "correlator"), vectors
    )
    if name not in vectors:
        raise InputError(
            f"{ensemble.name} has no vector '{name}' to fit. {suggest(name, vectors)} A spin model measures "
            "one with lattice.correlator = true, and any model with [observables]."
        )
    return name, vectors[name]


def _period(lattice: Lattice, name: str, length: int, axis: int | None) -> tuple[int, float]:
    """The number of slices along the correlator's axis, and the distance between two."""
    geometry = getattr(lattice, "geometry", None)
    boundaries = geometry.boundaries if geometry else [1] * len(lattice.extents)
    for each, (extent, boundary) in enumerate(zip(lattice.extents, boundaries, strict=False)):
        if axis in (None, each) and boundary == 1 and length in (extent // 2 + 1, extent):
            return extent, float(geometry.cell.spacings[each]) if geometry else 1.0
    which = "any periodic axis" if axis is None else f"a periodic axis {axis}"
    raise InputError(
        f"The {length} entries of '{name}' do not fit {which} of the shape {list(lattice.extents)}. Along an "
        "axis of T slices, give t from 0 to T / 2, or to T - 1."
    )


def _require_points(period: int, start: int | None, constant: bool) -> None:
    latest = period // 2 - 2 - constant
    if latest < (start is None):
        raise InputError(f"A correlator of the period {period} is too short to fit. Use a longer lattice.")
    if start is not None and start not in range(latest + 1):
        raise InputError(f"A fit cannot start at {start}. Choose a whole number from 0 to {latest}.")
