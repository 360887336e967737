"""Draws a value for each point of a plane as a colour, and records it for the figure's CSV."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.colors import LogNorm, Normalize

from nelsa.figures.canvas import style_of, wrapped
from nelsa.figures.labels import Label
from nelsa.figures.plotted import Plotted, record_of
from nelsa.figures.style import AS_LABEL, BLACK

# A plane that is longer than this many times its width is stretched to fill its panel.
MOST_OBLONG = 4
# More discs than this are too small for an outline.
MOST_OUTLINED = 2000
# A map whose values span more than the first factor has a log scale, which spans at most the second.
WIDE_RANGE, WIDEST_RANGE = 30, 1e6


def grid_map(ax: Axes, values: np.ndarray, quantity: Label, **colouring: Any) -> Any:
    """A pixel for each entry, with the first axis running down. Returns what `colour_bar` takes."""
    rows, columns = values.shape
    aspect: Any = "equal" if 1 / MOST_OBLONG <= rows / columns <= MOST_OBLONG else "auto"
    image = ax.imshow(values, interpolation="none", aspect=aspect, **colouring)
    y, x = np.broadcast_arrays(*np.indices(values.shape, sparse=True))
    record_of(ax).plotted.append(
        Plotted(image, None, Label(""), {"x": x, "y": y, "value": values}, quantity.text)
    )
    return image


def disc_map(ax: Axes, positions: np.ndarray, values: np.ndarray, quantity: Label, **colouring: Any) -> Any:
    """A disc at each position whose value is known. They are at least 1 apart."""
    known, few = np.isfinite(values), len(values) <= MOST_OUTLINED
    size = 0.78 if few else 1
    discs = EllipseCollection(
        size, size, 0, units="xy", offsets=positions[known], offset_transform=ax.transData
    )
    discs.set(array=values[known], cmap=colouring["cmap"], clim=(colouring["vmin"], colouring["vmax"]))
    discs.set(edgecolor=BLACK, linewidth=0.2 if few else 0, rasterized=not few, zorder=2)
    ax.add_collection(discs)
    (left, bottom), (right, top) = positions.min(0) - 0.6, positions.max(0) + 0.6
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal", frame_on=False)
    columns = {"x": positions[:, 0], "y": positions[:, 1], "value": values}
    record_of(ax).plotted.append(Plotted(discs, None, Label(""), columns, quantity.text))
    return discs


def mesh_map(
    ax: Axes,
    points: np.ndarray,
    values: np.ndarray,
    errors: np.ndarray,
    quantity: Label,
    label: Label,
    reach: float | None,
) -> Any:
    """A cell around each of `points`, an even grid that may be oblique. A wide range gets a log scale.

    With `reach`, the panel shows only the square that extends so far from the origin.
    """
    down, across = points[1, 0] - points[0, 0], points[0, 1] - points[0, 0]
    rows, columns = np.indices([count + 1 for count in values.shape])[..., None] - 0.5
    corners = points[0, 0] + rows * down + columns * across
    known = values[np.isfinite(values)]
    low, high = (known.min(), known.max()) if known.size else (0, 1)
    wide = high > WIDE_RANGE * max(low, 0) and known.size
    norm = LogNorm(max(low, high / WIDEST_RANGE), high, clip=True) if wide else Normalize(min(0, low), high)
    mesh = ax.pcolormesh(corners[..., 0], corners[..., 1], values, cmap="viridis", norm=norm, rasterized=True)
    ax.set_aspect("equal")
    ax.tick_params(which="both", direction="out", top=False, right=False)
    data = {"x": points[..., 0], "y": points[..., 1], "value": values, "value_error": errors}
    if reach:
        ax.set(xlim=(-reach, reach), ylim=(-reach, reach))
        seen = (abs(points) < reach + (abs(down) + abs(across)) / 2).all(-1)
        data = {name: column[seen] for name, column in data.items()}
    record_of(ax).plotted.append(Plotted(mesh, None, label, data, quantity.text))
    return mesh


def colour_bar(ax: Axes, drawn: Any, quantity: Label, **options: Any) -> None:
    """It is an inset, so that it stays with its panel when the figure changes its width."""
    with style_of(ax):
        bar = ax.figure.colorbar(drawn, cax=ax.inset_axes((1.04, 0, 0.05, 1)), **options)
        bar.set_label(wrapped(quantity), **AS_LABEL)
        bar.ax.tick_params(which="both", direction="out")
