"""Figures of the importance weights, as in Bialas's study of their tails."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from nelsa.figures.canvas import Figure, labelled, panels
from nelsa.figures.labels import Label, setting
from nelsa.figures.marks import bars, line, series
from nelsa.figures.sources import MOST_DOTS, MOST_SAMPLES, Source, diagnosis_of, label_in, run_of, stored
from nelsa.figures.style import BLACK
from nelsa.runs.diagnosis import Diagnosis
from nelsa.statistics.pareto import exponent, fit_tail, tail_length

LOG_RATIO = Label("ln(w / mean w)", r"$\ln(w/\bar{w})$")
LOG_P, LOG_Q = Label("ln p", r"$\ln\,p$"), Label("ln q", r"$\ln\,q$")


def _log_ratios(found: Diagnosis) -> np.ndarray:
    return found.log_weights(MOST_SAMPLES) - found.weights.log_mean()


def _log_histogram(ax: Axes, values: np.ndarray) -> None:
    values = values[np.isfinite(values)]
    # Weights that differ only by rounding would be too close to cut into bins.
    reach = values.min() - 1e-6, values.max() + 1e-6
    density, edges = np.histogram(values, 80, reach, density=True)
    bars(ax, (edges[1:] + edges[:-1]) / 2, density)
    ax.set(yscale="log", ylim=(density[density > 0].min() / 2, 2 * density.max()))


def weight_tail(source: Source, ax: Axes | None = None) -> Figure:
    """The distribution of log w, with the Pareto tail that is fitted to it."""
    ax, ratios = ax or panels()[0], _log_ratios(diagnosis_of(source))
    _log_histogram(ax, ratios)
    largest = np.sort(ratios)[-tail_length(len(ratios)) - 1 :]
    if (tail := fit_tail(largest)) and np.ptp(largest) > 1e-6:
        w = np.exp(np.linspace(max(largest[0] - largest[-1], -700), 0, 100))
        base = np.maximum(1 + tail.shape * (w - w[0]) / tail.scale, 1e-9)
        density = tail.size / len(ratios) * w / tail.scale * base ** (-1 / tail.shape - 1)
        b = exponent(tail.k)
        label = "fitted tail, " + (Label("b", "$b$") + f" = {b:.2f}" if b else Label("bounded"))
        line(ax, np.log(w) + largest[-1], density, label=label, lw=1.2)
    return labelled(ax, LOG_RATIO, "density")


def _dots(ax: Axes, x: np.ndarray, y: np.ndarray, ratios: np.ndarray) -> None:
    """Plots the first samples, and as dark crosses those with the largest weights."""
    tail = np.argsort(ratios)[-tail_length(len(ratios)) :]
    light: dict[str, Any] = {"marker": ".", "ms": 2.5, "mew": 0, "color": "#8fc1e3", "rasterized": True}
    series(ax, x[:MOST_DOTS], y[:MOST_DOTS], label="samples", **light)
    dark: dict[str, Any] = {"marker": "+", "ms": 2.5, "mew": 0.4, "color": "#8a3000", "rasterized": True}
    series(ax, x[tail], y[tail], label=f"the {len(tail):,} largest weights", **dark)


def densities(source: Source, ax: Axes | None = None) -> Figure:
    """log q against log p. A perfect sampler lies on the diagonal."""
    ax, found = ax or panels()[0], diagnosis_of(source)
    ratios, log_q = _log_ratios(found), run_of(found).ensemble().column("log_q", slice(MOST_SAMPLES))
    ax.axline((log_q[0], log_q[0]), slope=1, color=BLACK, lw=0.5)
    _dots(ax, log_q + ratios, log_q, ratios)
    return labelled(ax, LOG_P, LOG_Q)


def weights_against(source: Source, observable: str | None = None, ax: Axes | None = None) -> Figure:
    """log w against the magnetisation or another observable.

    A tail that gathers on one side is a partial collapse.
    """
    ax, found = ax or panels()[0], diagnosis_of(source)
    (name, values), ratios = stored(run_of(found), observable), _log_ratios(found)
    _dots(ax, values, ratios, ratios)
    return labelled(ax, label_in([run_of(found)], name, sample=True), LOG_RATIO)


def quotient(source: Source, axes: list[Axes] | None = None) -> Figure:
    """The tail of small q beside that of large w. If p and q were independent, they would have one slope."""
    (left, right), found = axes or panels(2), diagnosis_of(source)
    log_q, ratios = run_of(found).ensemble().column("log_q", slice(MOST_SAMPLES)), _log_ratios(found)
    for ax, values, sign in ((left, log_q, -1), (right, ratios, 1)):
        _log_histogram(ax, values)
        tail = np.sort(sign * values)[-tail_length(len(values)) - 1 :]
        if np.ptp(tail) > 1e-6:
            # Hill's estimate: the mean excess of an exponential tail is one over its slope.
            slope, ends = 1 / np.mean(tail[1:] - tail[0]), tail[[0, -1]]
            density = slope * (len(tail) - 1) / len(values) * np.exp(-slope * (ends - ends[0]))
            line(ax, sign * ends, density, label=setting("slope", round(-sign * slope, 2)), lw=1.2)
    labelled(left, LOG_Q, "density")
    return labelled(right, LOG_RATIO, "density")


def support(source: Source, ax: Axes | None = None) -> Figure:
    """The share of p in the effective support, where q > eps p."""
    ax, rows = ax or panels()[0], diagnosis_of(source).support
    for key, label in ("from_q", "by the run's weights"), ("from_p", "by Markov chains"):
        if rows[0][key] is not None:
            eps, shares = np.array([[row["eps"], row[key]] for row in rows]).T
            series(ax, eps, shares, label=label, joined=True)
    share = Label("share of p with q > eps p", r"share of $p$ with $q>\epsilon p$")
    return labelled(ax, Label("eps", r"$\epsilon$"), share, xscale="log", ylim=(0, 1.03))
