"""Figures of a run's training, its samples and its results."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Literal

import numpy as np
from matplotlib.axes import Axes

from nelsa.analysis.results import Result
from nelsa.figures import canvas
from nelsa.figures.canvas import BLUE, COLOURS, GREY, MOST_SAMPLES, ORANGE, Figure, Source, labelled, panels


def training(source: Source, ax: Axes | None = None) -> Figure:
    """1 - ESS of each training batch. Small batches overstate the ESS, and exploring ones do not."""
    ax, rows = ax or panels()[0], canvas.run_of(source).history()
    if len(rows.get("step", ())):
        parts = min(200, len(rows["step"]))
        seconds, ess = ([part.mean() for part in np.array_split(rows[k], parts)] for k in ("seconds", "ess"))
        ax.semilogy(seconds, np.maximum(1 - np.array(ess), 1e-9), color=BLUE)
    return labelled(ax, "seconds of training", "1 - ESS of a batch")


def histograms(source: Source, observable: str | None = None, ax: Axes | None = None, **at: float) -> Figure:
    """An observable's distribution as it was drawn, and reweighted."""
    ax, run = ax or panels()[0], canvas.run_of(source)
    name = canvas.stored(run, observable, ("magnetization", *run.lattice.sectors, run.lattice.featured))[0]
    found = run.histogram(name, **at)
    ax.fill_between(found.values, found.raw, step="mid", color=GREY, alpha=0.5, lw=0, label="raw")
    label = "reweighted: withheld" if found.reasons else "reweighted"
    errors = found.probability * found.error
    ax.errorbar(found.values, found.probability, errors, fmt=".", ms=4, color=BLUE, label=label)
    return labelled(ax, name, "probability")


def running_estimate(source: Source, observable: str | None = None, ax: Axes | None = None) -> Figure:
    """The weighted mean of the first n samples. Under a heavy tail it jumps, however large n is."""
    ax, found = ax or panels()[0], canvas.diagnosis_of(source)
    run = canvas.run_of(found)
    name, values = canvas.stored(run, observable, (run.lattice.featured,))
    log_w = found.log_weights(MOST_SAMPLES)
    w = np.exp(np.maximum(log_w - log_w.max(), -700))
    counts = np.unique(np.geomspace(min(100, len(log_w) // 2), len(log_w), 600).astype(int))
    ax.semilogx(counts, ((w * values).cumsum() / w.cumsum())[counts - 1], color=BLUE, label="reweighted")
    ax.semilogx(counts, values.cumsum()[counts - 1] / counts, color=GREY, label="raw")
    if (final := found.result.observables.get(name)) and final.exact is not None:
        ax.axhline(final.exact, color=ORANGE, lw=1, label="exact")
    return labelled(ax, "samples", name)


def history(
    source: Source, observable: str | None = None, ax: Axes | None = None, label: str | None = None
) -> Figure:
    """An observable over the run, at evenly spaced samples. Chains follow one another."""
    ax, run = ax or panels()[0], canvas.run_of(source)
    name, values = canvas.stored(run, observable, whole=True)
    colour, width = COLOURS[len(ax.lines) % len(COLOURS)], 0.6 if label is None else 1
    ax.plot(np.linspace(0, run.n, len(values)), values, lw=width, color=colour, label=label)
    return labelled(ax, "sample", name)


def configurations(source: Source, count: int = 4) -> Figure:
    """Configurations as they were drawn, before reweighting. One plane and one component are shown."""
    run = canvas.run_of(source)
    x, colours, (low, high), label = run.lattice.picture(run.ensemble().selection(count)[0])
    planes = x.reshape(len(x), -1, *(1, *x.shape[1:])[-2:])[:, 0].double().numpy()
    axes = panels(len(planes), (2.3, 2.2))
    for ax, plane in zip(axes, planes, strict=True):
        aspect: Literal["equal", "auto"] = (
            "equal" if 1 / 4 <= plane.shape[0] / plane.shape[1] <= 4 else "auto"
        )
        image = ax.imshow(plane, cmap=colours, vmin=low, vmax=high, interpolation="nearest", aspect=aspect)
        ax.set(xticks=[], yticks=[])
    ax.figure.colorbar(image, ax=axes, shrink=0.8, label=label)
    return ax.figure  # type: ignore[return-value]


def curve(
    results: Sequence[Result] | Mapping[str, Sequence[Result]],
    observable: str,
    coupling: str,
    ax: Axes | None = None,
) -> Figure:
    """An observable against a coupling, for one list of results or several named ones. Crosses are exact."""
    ax = ax or panels()[0]
    lines = results if isinstance(results, Mapping) else {"": results}
    for (label, line), colour in zip(lines.items(), cycle(COLOURS)):
        points = [(each.at[coupling], each[observable]) for each in line if observable in each.observables]
        rows = [[at, o.value, o.error, o.exact] for at, o in sorted(points, key=lambda point: point[0])]
        x, values, errors, exact = np.array(rows, float).reshape(-1, 4).T
        ax.errorbar(x, values, errors, fmt="o-", ms=3, lw=1, color=colour, label=label or None)
        ax.plot(x, exact, "x", color="black", ms=4)
    ax.locator_params("x", nbins=6)
    return labelled(ax, coupling, observable)
