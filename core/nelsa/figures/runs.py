"""Figures of a run's training, its samples and its results."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from nelsa.analysis.overlaps import OVERLAP
from nelsa.analysis.results import Result
from nelsa.figures.canvas import Figure, labelled, panels
from nelsa.figures.labels import Label, plain
from nelsa.figures.marks import bars, guide, line, series
from nelsa.figures.sources import MOST_DOTS, MOST_SAMPLES, Source, diagnosis_of, label_in, run_of, stored
from nelsa.figures.style import BLACK
from nelsa.runtime.errors import InputError, spelling, suggest

Results = Sequence[Result] | Mapping[str, Sequence[Result]] | Mapping[Label, Sequence[Result]]


def training(source: Source, ax: Axes | None = None) -> Figure:
    """1 - ESS of each training batch. Small batches overstate the ESS, and exploring ones do not."""
    ax, rows = ax or panels()[0], run_of(source).history()
    scale = "linear"
    if len(rows.get("step", ())):
        parts = min(200, len(rows["step"]))
        seconds, ess = ([part.mean() for part in np.array_split(rows[k], parts)] for k in ("seconds", "ess"))
        line(ax, seconds, loss := np.maximum(1 - np.array(ess), 1e-9))
        scale = "log" if loss.max() > 10 * loss.min() else "linear"
    return labelled(ax, "seconds of training", Label("1 - ESS", r"$1-\mathrm{ESS}$ of a batch"), yscale=scale)


def histograms(source: Source, observable: str | None = None, ax: Axes | None = None, **at: float) -> Figure:
    """An observable's distribution as it was drawn, and reweighted."""
    ax, run = ax or panels()[0], run_of(source)
    name = observable or (OVERLAP if run.recipe.disorder else None)
    if name and name.casefold() == OVERLAP:
        name = OVERLAP
    else:
        name = stored(run, name, ("magnetization", *run.lattice.sectors, run.lattice.featured))[0]
    found = run.histogram(name, **at)
    bars(ax, found.values, found.raw, "raw")
    label = "reweighted: withheld" if found.reasons else "reweighted"
    series(ax, found.values, found.probability, found.probability * found.error, label)
    return labelled(ax, label_in([run], name, sample=True), "probability")


def running_estimate(source: Source, observable: str | None = None, ax: Axes | None = None) -> Figure:
    """The weighted mean of the first n samples. Under a heavy tail it jumps, however large n is."""
    ax, found = ax or panels()[0], diagnosis_of(source)
    run = run_of(found)
    name, values = stored(run, observable, (run.lattice.featured,))
    log_w = found.log_weights(MOST_SAMPLES)
    w = np.exp(np.maximum(log_w - log_w.max(), -700))
    counts = np.unique(np.geomspace(np.clip(len(log_w) // 2, 1, 100), len(log_w), 600).astype(int))
    line(ax, counts, ((w * values).cumsum() / w.cumsum())[counts - 1], label="reweighted")
    line(ax, counts, values.cumsum()[counts - 1] / counts, label="raw")
    if (final := found.result.observables.get(name)) and final.exact is not None:
        guide(ax, y=final.exact, label="exact")
    return labelled(ax, "samples", label_in([run], name), xscale="log")


def history(
    source: Source, observable: str | None = None, ax: Axes | None = None, label: str | None = None
) -> Figure:
    """An observable over the run, at evenly spaced samples. Chains follow one another."""
    ax, run = ax or panels()[0], run_of(source)
    name, values = stored(run, observable, whole=True)
    rows = np.arange(run.n)[run.ensemble().spread_out(MOST_DOTS)]
    # A line would fill the panel when a chain flips its sign at every step.
    series(ax, rows, values, label=label or "", ms=1.8 if label else 1, mew=0.3, rasterized=True)
    return labelled(ax, "sample", label_in([run], name, sample=True))


def curve(results: Results, observable: str, coupling: str, ax: Axes | None = None) -> Figure:
    """An observable against a coupling, for one list of results or several named ones. Crosses are exact."""
    named = results if isinstance(results, Mapping) else {"": results}
    every = [result for each in named.values() for result in each]
    observable = _known("observable", observable, [name for each in every for name in each.observables])
    shared = [name for name in every[0].at if all(name in each.at for each in every)]
    coupling, ax = _known("coupling", coupling, shared), ax or panels()[0]
    exact = []
    for label, own in named.items():
        points = [(each.at[coupling], each[observable]) for each in own if observable in each.observables]
        points.sort(key=lambda point: point[0])
        x, values, errors = np.array([[at, o.value, o.error] for at, o in points], float).reshape(-1, 3).T
        series(ax, x, values, errors, label, joined=True)
        if known := [(at, o.exact) for at, o in points if o.exact is not None]:
            exact.append((Label(f"{plain(label).text}, exact".removeprefix(", "), "exact"), known))
    for number, (name, known) in enumerate(exact):
        crosses: dict[str, Any] = {
            "marker": "x",
            "ms": 3,
            "mew": 0.5,
            "ls": "none",
            "color": BLACK,
            "zorder": 3,
        }
        x, values = np.array(known).T
        line(ax, x, values, label=name, look=0, legend=not number, **crosses)
    return labelled(ax, coupling, label_in(every, observable))


def _known(kind: str, name: str, names: list[str]) -> str:
    if (found := spelling(name, names)) not in names:
        raise InputError(f"These results have no {kind} '{name}'. {suggest(name, names)}")
    return found
