"""What a run learned, drew and found."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from nelsa.analysis.results import Result
from nelsa.figures.canvas import (
    BLUE,
    COLOURS,
    GREY,
    MOST_SAMPLES,
    ORANGE,
    Figure,
    Source,
    diagnosis_of,
    finished,
    panels,
    run_of,
    stored,
)

USUAL = ("energy", "plaquette", "field_squared")


def training(source: Source, ax: Axes | None = None) -> Figure:
    """1 - ESS of each training batch. Small batches flatter it, and exploring ones do not."""
    ax, rows = ax or panels()[0], run_of(source).history()
    if len(rows.get("step", ())):
        parts = min(200, len(rows["step"]))
        seconds, ess = (
            [part.mean() for part in np.array_split(rows[name], parts)] for name in ("seconds", "ess")
        )
        ax.semilogy(seconds, np.maximum(1 - np.array(ess), 1e-9), color=BLUE)
    return finished(ax, "seconds of training", "1 - ESS of a batch")


def histograms(source: Source, observable: str | None = None, ax: Axes | None = None, **at: float) -> Figure:
    """An observable's distribution as it was drawn, and reweighted."""
    ax, run = ax or panels()[0], run_of(source)
    name = stored(run, observable, ("magnetization", "charge", *USUAL))[0]
    found = run.histogram(name, **at)
    ax.fill_between(found.values, found.raw, step="mid", color=GREY, alpha=0.5, lw=0, label="raw")
    label = "reweighted: withheld" if found.reasons else "reweighted"
    ax.errorbar(
        found.values,
        found.probability,
        found.probability * found.error,
        fmt=".",
        ms=4,
        color=BLUE,
        label=label,
    )
    return finished(ax, name, "probability")


def running_estimate(source: Source, observable: str | None = None, ax: Axes | None = None) -> Figure:
    """The weighted mean of the first n samples. Under a heavy tail it jumps, however large n is."""
    ax, found = ax or panels()[0], diagnosis_of(source)
    (name, values), log_w = stored(run_of(found), observable, USUAL), found.log_weights(MOST_SAMPLES)
    w = np.exp(np.maximum(log_w - log_w.max(), -700))
    counts = np.unique(np.geomspace(min(100, len(log_w) // 2), len(log_w), 600).astype(int))
    ax.semilogx(counts, ((w * values).cumsum() / w.cumsum())[counts - 1], color=BLUE, label="reweighted")
    ax.semilogx(counts, values.cumsum()[counts - 1] / counts, color=GREY, label="raw")
    if (final := found.result.observables.get(name)) and final.exact is not None:
        ax.axhline(final.exact, color=ORANGE, lw=1, label="exact")
    return finished(ax, "samples", name)


def history(
    source: Source, observable: str | None = None, ax: Axes | None = None, label: str | None = None
) -> Figure:
    """An observable over the run, at evenly spaced samples. Chains follow one another."""
    ax, run = ax or panels()[0], run_of(source)
    name, values = stored(run, observable, whole=True)
    ax.plot(
        np.linspace(0, run.n, len(values)),
        values,
        lw=0.6 if label is None else 1,
        color=COLOURS[len(ax.lines) % len(COLOURS)],
        label=label,
    )
    return finished(ax, "sample", name)


def configurations(source: Source, count: int = 4) -> Figure:
    """Draws as they came, before reweighting: one plane, and one component."""
    run = run_of(source)
    x, colours, (low, high), label = run.lattice.picture(run.ensemble().selection(count)[0])
    planes = x.reshape(len(x), -1, *(1, *x.shape[1:])[-2:])[:, 0].double().numpy()
    axes = panels(len(planes), (2.3, 2.2))
    for ax, plane in zip(axes, planes, strict=True):
        square = 1 / 4 <= plane.shape[0] / plane.shape[1] <= 4
        image = ax.imshow(
            plane,
            cmap=colours,
            vmin=low,
            vmax=high,
            interpolation="nearest",
            aspect="equal" if square else "auto",
        )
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
    for index, (label, line) in enumerate(
        (results if isinstance(results, Mapping) else {"": results}).items()
    ):
        points = sorted(
            ((each.at[coupling], each[observable]) for each in line if observable in each.observables),
            key=lambda p: p[0],
        )
        x, values, errors, exact = (
            np.array([[at, o.value, o.error, o.exact] for at, o in points], float).reshape(-1, 4).T
        )
        ax.errorbar(
            x, values, errors, fmt="o-", ms=3, lw=1, color=COLOURS[index % len(COLOURS)], label=label or None
        )
        ax.plot(x, exact, "x", color="black", ms=4)
    ax.locator_params("x", nbins=6)
    return finished(ax, coupling, observable)
