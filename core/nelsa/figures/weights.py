"""Figures of the importance weights, as in Bialas's study of their tails."""

import numpy as np
from matplotlib.axes import Axes

from nelsa.figures import canvas
from nelsa.figures.canvas import BLUE, GREY, MOST_DOTS, MOST_SAMPLES, ORANGE, Figure, Source, labelled, panels
from nelsa.runs.diagnosis import Diagnosis
from nelsa.statistics.pareto import exponent, fit_tail, tail_length

LOG_RATIO = "ln(w / mean w)"


def _log_ratios(found: Diagnosis) -> np.ndarray:
    return found.log_weights(MOST_SAMPLES) - found.weights.log_mean()


def _log_histogram(ax: Axes, values: np.ndarray) -> None:
    values = values[np.isfinite(values)]
    # Weights that differ only by rounding would be too close to cut into bins.
    reach = values.min() - 1e-6, values.max() + 1e-6
    density, edges = np.histogram(values, 80, reach, density=True)
    ax.stairs(density, edges, fill=True, color=BLUE, alpha=0.6)
    ax.set(yscale="log", ylim=(density[density > 0].min() / 2, 2 * density.max()))


def weight_tail(source: Source, ax: Axes | None = None) -> Figure:
    """The distribution of log w, with the Pareto tail that is fitted to it."""
    ax, ratios = ax or panels()[0], _log_ratios(canvas.diagnosis_of(source))
    _log_histogram(ax, ratios)
    largest = np.sort(ratios)[-tail_length(len(ratios)) - 1 :]
    if (tail := fit_tail(largest)) and np.ptp(largest) > 1e-6:
        w = np.exp(np.linspace(max(largest[0] - largest[-1], -700), 0, 100))
        base = np.maximum(1 + tail.shape * (w - w[0]) / tail.scale, 1e-9)
        density = tail.size / len(ratios) * w / tail.scale * base ** (-1 / tail.shape - 1)
        b = exponent(tail.k)
        label = f"fitted tail, b = {b:.2f}" if b else "fitted tail, bounded"
        ax.plot(np.log(w) + largest[-1], density, color=ORANGE, label=label)
    return labelled(ax, LOG_RATIO, "density")


def _dots(ax: Axes, x: np.ndarray, y: np.ndarray, ratios: np.ndarray) -> None:
    """Plots the first samples, and in another colour those with the largest weights."""
    tail = np.argsort(ratios)[-tail_length(len(ratios)) :]
    ax.plot(x[:MOST_DOTS], y[:MOST_DOTS], ".", color=BLUE, ms=2, alpha=0.4, rasterized=True, label="samples")
    label = f"the {len(tail):,} largest weights"
    ax.plot(x[tail], y[tail], ".", color=ORANGE, ms=2, rasterized=True, label=label)


def densities(source: Source, ax: Axes | None = None) -> Figure:
    """log q against log p. A perfect sampler lies on the diagonal."""
    ax, found = ax or panels()[0], canvas.diagnosis_of(source)
    ratios, log_q = _log_ratios(found), canvas.run_of(found).ensemble().column("log_q", slice(MOST_SAMPLES))
    ax.axline((log_q[0], log_q[0]), slope=1, color=GREY, lw=1)
    _dots(ax, log_q + ratios, log_q, ratios)
    return labelled(ax, "ln p", "ln q")


def weights_against(source: Source, observable: str | None = None, ax: Axes | None = None) -> Figure:
    """log w against the magnetisation or another observable.

    A tail that gathers on one side is a partial collapse.
    """
    ax, found = ax or panels()[0], canvas.diagnosis_of(source)
    (name, values), ratios = canvas.stored(canvas.run_of(found), observable), _log_ratios(found)
    _dots(ax, values, ratios, ratios)
    return labelled(ax, name, LOG_RATIO)


def quotient(source: Source, axes: list[Axes] | None = None) -> Figure:
    """The tail of small q beside that of large w. If p and q were independent, they would have one slope."""
    (left, right), found = axes or panels(2), canvas.diagnosis_of(source)
    log_q, ratios = canvas.run_of(found).ensemble().column("log_q", slice(MOST_SAMPLES)), _log_ratios(found)
    for ax, values, sign in ((left, log_q, -1), (right, ratios, 1)):
        _log_histogram(ax, values)
        tail = np.sort(sign * values)[-tail_length(len(values)) - 1 :]
        if np.ptp(tail) > 1e-6:
            # Hill's estimate: the mean excess of an exponential tail is one over its slope.
            slope, ends = 1 / np.mean(tail[1:] - tail[0]), tail[[0, -1]]
            line = slope * (len(tail) - 1) / len(values) * np.exp(-slope * (ends - ends[0]))
            ax.plot(sign * ends, line, color=ORANGE, label=f"slope {-sign * slope:.2f}")
    labelled(left, "ln q", "density")
    return labelled(right, LOG_RATIO, "density")


def support(source: Source, ax: Axes | None = None) -> Figure:
    """The share of p in the effective support, where q > eps p."""
    ax, rows = ax or panels()[0], canvas.diagnosis_of(source).support
    curves = ("from_q", BLUE, "by the run's weights"), ("from_p", ORANGE, "by Markov chains")
    for key, colour, label in curves:
        if rows[0][key] is not None:
            eps, shares = np.array([[row["eps"], row[key]] for row in rows]).T
            ax.plot(eps, shares, "o-", color=colour, ms=4, label=label)
    return labelled(ax, "eps", "share of p with q > eps p", xscale="log", ylim=(0, 1.03))
