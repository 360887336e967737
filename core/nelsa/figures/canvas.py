"""A figure at its printed size, with its panels and their labels. Nothing here uses pyplot."""

import io
import math
import textwrap
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from matplotlib import figure
from matplotlib.axes import Axes
from matplotlib.gridspec import GridSpec
from matplotlib.layout_engine import ConstrainedLayoutEngine

from nelsa.figures import legends
from nelsa.figures.labels import Label, symbol
from nelsa.figures.plotted import record_of
from nelsa.figures.style import AS_LABEL, FONT_POINTS, MM_PER_INCH, WIDTHS, Width, millimetres, styled
from nelsa.runtime.errors import InputError

SCREEN_DPI = 200
# A longer name is broken into lines, so that it fits beside an axis.
LETTERS_IN_A_LINE = 32
MOST_CORRECTIONS = 8
WITHOUT_DATES = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


class _Layout(ConstrainedLayoutEngine):
    """Also keeps legends off the data. It starts afresh each time, so that saving twice gives equal files."""

    def execute(self, fig: Any) -> Any:
        for ax in fig.panels:
            if ax.get_in_layout():
                ax.set_subplotspec(ax.get_subplotspec())
            legends.put_inside(ax)
        super().execute(fig)
        if sum(legends.move_off_the_data(ax) for ax in fig.panels):
            super().execute(fig)
        # matplotlib measures the margins of a panel with equal scales at its former size, so they need time.
        for _ in range(MOST_CORRECTIONS * any(ax.get_aspect() != "auto" for ax in fig.panels)):
            if all(fig.bbox_inches.contains(*corner) for corner in fig.get_tightbbox().get_points()):
                break
            super().execute(fig)


class Figure(figure.Figure):
    """A matplotlib figure whose size is the printed one. `savefig` embeds the fonts and writes no date."""

    def __init__(self, count: int, width: Width, aspect: float, narrowest: float) -> None:
        with styled():
            super().__init__(layout=_Layout(w_pad=0.02, h_pad=0.02))
            self.panels: list[Axes] = list(self.subplots(1, count, squeeze=False)[0])
        self._aspect, self._narrowest = aspect, narrowest
        self.set_width(width)

    def set_width(self, width: Width) -> None:
        """Lays the panels out at "single", "double" or so many millimetres. The letters keep their size."""
        total, count = millimetres(width), len(self.panels)
        #: The width in millimetres that its panels were laid out for.
        self.width = total
        rows = math.ceil(count / max(1, total // self._narrowest))
        across = math.ceil(count / rows)
        grid = GridSpec(rows, across, self)
        for place, ax in enumerate(self.panels):
            ax.set_subplotspec(grid[place])
        # A panel that is wider than a column gets flatter, or it would fill the page.
        height = self._aspect * min(total / across, math.sqrt(total / across * WIDTHS["single"]))
        height += max(legends.extra_height(ax, total / across) for ax in self.panels)
        self.set_size_inches(total / MM_PER_INCH, rows * height / MM_PER_INCH)

    def savefig(self, fname: Any, **options: Any) -> None:
        write_picture(self, fname, **options)

    def png(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=SCREEN_DPI)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png()


def write_picture(page: figure.Figure, file: Any, **options: Any) -> None:
    """matplotlib's `savefig`, for any figure, with embedded fonts and without a date."""
    suffix = Path(file).suffix[1:] if isinstance(file, str | Path) else ""
    if undated := WITHOUT_DATES.get((options.get("format") or suffix).casefold()):
        options["metadata"] = undated | (options.get("metadata") or {})
    with styled():
        figure.Figure.savefig(page, file, **options)


def panels(
    count: int = 1, width: Width = "single", *, aspect: float = 0.75, narrowest: float = 75
) -> list[Axes]:
    """The axes of a new figure. They stand side by side as far as each gets `narrowest` millimetres.

    `aspect` is the height of a panel over its width.
    """
    if count < 1:
        raise InputError(f"A figure needs at least one panel, not {count}.")
    page = Figure(count, width, aspect, narrowest)
    for ax in page.panels:
        ax.locator_params("x", nbins=5, steps=[1, 2, 2.5, 5, 10])
        # Otherwise the number of ticks would follow the font size of whoever draws it.
        ax.tick_params(which="both", labelsize=FONT_POINTS)
    return list(page.panels)


def style_of(ax: Axes) -> AbstractContextManager[None]:
    """Axes that users made keep their fonts and sizes."""
    return styled() if isinstance(ax.figure, Figure) else nullcontext()


def wrapped(label: Label, letters: int = LETTERS_IN_A_LINE) -> str:
    if label.printed is not None:
        return label.printed
    return Label(textwrap.fill(label.text, letters)).mathtext


def labelled(ax: Axes, x: Label | str, y: Label | str, **settings: Any) -> Any:
    """Names the axes, adds the legend, and returns the figure. `settings` are those of `Axes.set`.

    A string is printed as its `symbol`.
    """
    x, y = symbol(x), symbol(y)
    record_of(ax).names = x.text, y.text
    with style_of(ax):
        ax.set(**settings)
        ax.set_xlabel(wrapped(x), **AS_LABEL)
        ax.set_ylabel(wrapped(y), **AS_LABEL)
        legends.add(ax)
    if isinstance(page := ax.figure, Figure) and legends.extra_height(ax, WIDTHS["single"]):
        page.set_width(page.width)
    return page
