"""Draws a value for each point of a plane as a colour, and records it for the figure's CSV."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from nelsa.figures.canvas import style_of, wrapped
from nelsa.figures.labels import Label
from nelsa.figures.plotted import Plotted, record_of
from nelsa.figures.style import AS_LABEL

# A plane that is longer than this many times its width is stretched to fill its panel.
MOST_OBLONG = 4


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


def colour_bar(ax: Axes, drawn: Any, quantity: Label, **options: Any) -> None:
    """It is an inset, so that it stays with its panel when the figure changes its width."""
    with style_of(ax):
        bar = ax.figure.colorbar(drawn, cax=ax.inset_axes((1.04, 0, 0.05, 1)), **options)
        bar.set_label(wrapped(quantity), **AS_LABEL)
        bar.ax.tick_params(which="both", direction="out")
