"""Draws data on a panel so that it is legible in grey, and records it for the figure's CSV.

None and NaN stand for what is withheld. A `label` that is a string is plain text.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D

from nelsa.figures.canvas import style_of, wrapped
from nelsa.figures.labels import Label, plain
from nelsa.figures.plotted import Plotted, record_of
from nelsa.figures.style import AS_LABEL, BLACK, GREY, Look
from nelsa.runtime.errors import InputError

# Markers shrink when a series has more points than this, so that they stay apart.
FEW_POINTS = 40


def series(
    ax: Axes,
    x: Any,
    y: Any,
    error: Any = None,
    label: Label | str = "",
    *,
    x_error: Any = None,
    joined: bool = False,
    look: int | None = None,
    legend: bool = True,
    **style: Any,
) -> int:
    """Points with error bars, `joined` by a line if asked. `style` goes to matplotlib's `errorbar`.

    Each series takes the next look, unless it is given the number of one. Returns that number. Without
    `legend`, the label appears only in the CSV.
    """
    columns = _columns(x=x, x_error=x_error, y=y, y_error=error)
    look, (colour, marker, face, dashes) = _look(ax, look)
    size = max(1.8, 3.6 * min(1, FEW_POINTS / max(1, len(columns["x"]))) ** 0.5) * (
        0.85 if marker == "D" else 1
    )
    usual = {"color": colour, "marker": marker, "ms": size, "mfc": face, "mew": 0.6, "elinewidth": 0.6}
    usual |= {"ls": dashes if joined else "none", "lw": 0.7}
    usual["label"] = plain(label).mathtext if legend else None
    with style_of(ax):
        errors = columns.get("y_error"), columns.get("x_error")
        drawn = ax.errorbar(columns["x"], columns["y"], *errors, **_merged(usual, style))
    record_of(ax).plotted.append(Plotted(drawn.lines[0], drawn if legend else None, plain(label), columns))
    return look


def line(
    ax: Axes,
    x: Any,
    y: Any,
    error: Any = None,
    label: Label | str = "",
    *,
    look: int | None = None,
    legend: bool = True,
    **style: Any,
) -> int:
    """A curve without markers, in a band of one `error`. With the `look` of a series, it belongs to that.

    Without `legend`, the label appears only in the CSV. `style` goes to matplotlib's `plot`.
    """
    columns = _columns(x=x, y=y, y_error=error)
    look, (colour, _, _, dashes) = _look(ax, look)
    usual = {"color": colour, "ls": dashes, "lw": 0.9, "label": plain(label).mathtext if legend else None}
    with style_of(ax):
        (drawn,) = ax.plot(columns["x"], columns["y"], **_merged(usual, style))
        if error is not None:
            low, high = (columns["y"] + sign * columns["y_error"] for sign in (-1, 1))
            ax.fill_between(columns["x"], low, high, color=drawn.get_color(), alpha=0.25, lw=0)
    record_of(ax).plotted.append(Plotted(drawn, drawn if legend else None, plain(label), columns))
    return look


def guide(
    ax: Axes,
    *,
    x: float | None = None,
    y: float | None = None,
    error: float | None = None,
    label: Label | str = "",
    legend: bool = True,
) -> None:
    """A thin line across the panel at one `x` or one `y`, in a band of one `error`."""
    if (x is None) == (y is None):
        raise InputError("A guide stands at one x or at one y. Give one of the two.")
    axis, at, across, span = (
        ("x", x, ax.axvline, ax.axvspan) if y is None else ("y", y, ax.axhline, ax.axhspan)
    )
    assert at is not None
    with style_of(ax):
        named = plain(label).mathtext if legend else None
        drawn = across(at, color=BLACK, lw=0.5, ls=(0, (12, 3, 1.5, 3)), zorder=1, label=named)
        if error:
            span(at - error, at + error, color=GREY, alpha=0.3, lw=0, zorder=0)
    columns = _columns(**{axis: [at], f"{axis}_error": error})
    record_of(ax).plotted.append(Plotted(drawn, drawn if legend else None, plain(label), columns))


def bars(ax: Axes, x: Any, heights: Any, label: Label | str = "") -> None:
    """A histogram in light grey, with its bins centred on the rising values `x`."""
    columns = _columns(x=x, y=heights)
    centres = columns["x"]
    middles = (centres[1:] + centres[:-1]) / 2 if len(centres) > 1 else centres + 0.5
    edges = np.r_[2 * centres[0] - middles[0], middles[: len(centres) - 1], 2 * centres[-1] - middles[-1]]
    with style_of(ax):
        drawn = ax.stairs(
            columns["y"], np.sort(edges), fill=True, color="#c8c8c8", label=plain(label).mathtext
        )
    record_of(ax).plotted.append(Plotted(drawn, drawn, plain(label), columns))


def note(ax: Axes, text: Label | str) -> None:
    """A few words above the panel, such as "(a)", or why it is empty."""
    with style_of(ax):
        ax.set_title(wrapped(plain(text), 64), loc="left", fontsize="medium", pad=3, **AS_LABEL)


def _look(ax: Axes, number: int | None) -> tuple[int, Look]:
    record = record_of(ax)
    number = record.looks_taken if number is None else number
    record.looks_taken = max(record.looks_taken, number + 1)
    return number, Look.numbered(number)


def _merged(usual: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """matplotlib refuses a property under two of its names, such as `lw` and `linewidth`."""
    merged = normalize_kwargs(usual, Line2D) | normalize_kwargs(given, Line2D)
    if usual.get("mfc") == usual["color"] and "markerfacecolor" not in normalize_kwargs(given, Line2D):
        merged["markerfacecolor"] = merged["color"]
    return merged


def _columns(**given: Any) -> dict[str, np.ndarray]:
    """Copies of the numbers, all of one length. One error may stand for all points."""
    arrays = {name: np.array(values, float) for name, values in given.items() if values is not None}
    shape = next(iter(arrays.values())).shape
    for name, values in arrays.items():
        if len(shape) != 1 or (values.shape != shape and not (name.endswith("error") and values.ndim == 0)):
            shapes = ", ".join(f"{name} {values.shape}" for name, values in arrays.items())
            raise InputError(
                f"A series needs one number of each kind for each point, but the shapes are {shapes}."
            )
        if name.endswith("error") and (values < 0).any():
            raise InputError(
                "An error cannot be negative. Give standard errors, or None where there are none."
            )
    return {name: np.broadcast_to(values, shape) for name, values in arrays.items()}
