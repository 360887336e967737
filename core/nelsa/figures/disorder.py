"""Figures of disorder averages, and of the overlaps of a glass."""

from collections.abc import Iterator, Sequence
from os import PathLike

import numpy as np
from matplotlib.axes import Axes

from nelsa.analysis.overlaps import OVERLAP
from nelsa.figures.canvas import Figure, labelled, panels
from nelsa.figures.labels import Label, setting, size_label
from nelsa.figures.marks import line, note, series
from nelsa.figures.saving import Captioned
from nelsa.figures.sources import label_in
from nelsa.recipes.inputs import PathName
from nelsa.runs.disorder.run import DisorderRun
from nelsa.runs.run import Run, as_run
from nelsa.runtime.errors import InputError, spelling, suggest

type Runs = Sequence[Run | PathName] | Run | PathName

TEMPERATURES = 13
#: The curves that a report draws, of those that the model has.
REPORTED = ("overlap_correlation_length", "overlap_binder", "correlation_length", "binder", "specific_heat")


def _labelled_runs(runs: Runs) -> list[tuple[Label, Run]]:
    """From the smallest, each with its size and whatever other settings tell it from the rest."""
    given = [runs] if isinstance(runs, str | PathLike | Run) else runs
    if not (opened := sorted(map(as_run, given), key=lambda run: run.lattice.space.size)):
        raise InputError("There are no runs to draw. Give at least one.")
    settings, found = [run.recipe.lattice.settings for run in opened], []
    for run, own in zip(opened, settings, strict=True):
        label = size_label(run.lattice.extents)
        for name, value in own.items():
            if name != "shape" and any(each.get(name) != value for each in settings):
                label = label + ", " + setting(name, value)
        found.append((label, run))
    return found


def against_temperature(
    runs: Runs,
    observable: str = "overlap_correlation_length",
    ax: Axes | None = None,
    *,
    between: tuple[float, float] | None = None,
) -> Figure:
    """An observable of disorder averages against T = 1 / beta. A correlation length is divided by L.

    Each curve has its run's range of T, or as much of it as lies `between` two temperatures.
    """
    ax, labelled_runs = ax or panels()[0], _labelled_runs(runs)
    for label, run in labelled_runs:
        if not isinstance(run, DisorderRun) or not run.at.get("beta"):
            raise InputError(f"{run.path} is no disorder average at some beta. Draw it with `curve`.")
        known = run.result.observables
        if (observable := spelling(observable, known)) not in known:
            raise InputError(f"{run.path} has no observable '{observable}'. {suggest(observable, known)}")
        hottest, coldest = 1 / np.array(run.span)
        first, last = between or (1 / run.at["beta"], hottest)
        grid = np.linspace(first, last, TEMPERATURES)
        grid = grid[(grid >= coldest) & (grid <= hottest)]
        found = [run.estimate(beta=1 / each)[observable] for each in grid]
        per_size = observable.endswith("correlation_length")
        points = np.array([[each.value, each.error] for each in found], float).reshape(-1, 2)
        values, errors = points.T / (run.lattice.extents[0] if per_size else 1)
        series(ax, grid, values, errors, label, joined=True, ms=2.8)
    if all(run.result.verdict == "unreliable" for _, run in labelled_runs):
        note(ax, "Withheld: the verdict is unreliable.")
    name = label_in([run for _, run in labelled_runs], observable)
    return labelled(ax, Label("T", "$T$"), name + Label("/L", "$/L$") if per_size else name)


def overlap_distribution(runs: Runs, ax: Axes | None = None, **at: float) -> Figure:
    """P(q) as a density, in a band of one error, for runs of one instance or of disorder averages."""
    ax = ax or panels()[0]
    for label, run in _labelled_runs(runs):
        found = run.histogram(OVERLAP, **at)
        density = found.probability / (found.values[1] - found.values[0])
        line(ax, found.values, density, density * found.error, label + ", withheld" * bool(found.reasons))
    return labelled(ax, OVERLAP, Label("P(q)", "$P(q)$"), ylim=(0, None))


def of_disorder(runs: Runs) -> Iterator[Captioned]:
    """The figures of one disorder average, or of several together."""
    opened = [run for _, run in _labelled_runs(runs)]
    for name in REPORTED:
        if all(name in run.result.observables and run.at.get("beta") for run in opened):
            caption = f"{name}{' over L' * name.endswith('length')} against the temperature."
            yield Captioned(f"{name}_against_T", caption, against_temperature(opened, name))
    if all("overlap_squared" in run.result.observables for run in opened):
        caption = "The distribution of the overlap, averaged over the disorder."
        yield Captioned("overlap_distribution", caption, overlap_distribution(opened))
