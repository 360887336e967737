"""Places a legend inside its panel where it covers no data, and else above it."""

import math
import re
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import ScaledTranslation

from nelsa.figures.plotted import record_of
from nelsa.figures.style import AS_LABEL, MM_PER_INCH

# In millimetres: a letter, what an entry needs beside its letters, a row, and the labels left of a panel.
LETTER, HANDLE, ROW, MARGIN = 1.35, 12, 3.7, 12
# A panel has room for a legend of so many rows. For more, the figure grows.
ROWS_THAT_FIT = 4
LETTERS_IN_A_LINE = 44


def _entries(ax: Axes) -> list[tuple[Any, str]]:
    """Ours in the order of drawing, even those that begin with "_", and then what users have added."""
    ours = [(each.handle, each.label) for each in record_of(ax).shown() if each.label.text and each.handle]
    known = {id(each.handle) for each in record_of(ax).plotted}
    others = [pair for pair in zip(*ax.get_legend_handles_labels(), strict=True) if id(pair[0]) not in known]
    return [(handle, _broken(label.mathtext)) for handle, label in ours] + others


def _letters(text: str) -> int:
    """About as many as its longest line prints."""
    return max(
        map(len, re.sub(r"\\math\w+|[${}^_]", "", re.sub(r"\\(?!math)[a-zA-Z]+", "x", text)).split("\n"))
    )


def _broken(text: str) -> str:
    """Long entries take several lines. No break falls within a formula."""
    if _letters(text) <= LETTERS_IN_A_LINE:
        return text
    if "$" not in text:
        return textwrap.fill(text, LETTERS_IN_A_LINE)
    lines = [""]
    for word in re.findall(r"(?:\\\$|\$[^$]*\$|\S)+\s*", text):
        if lines[-1] and _letters(lines[-1] + word) > LETTERS_IN_A_LINE:
            lines.append("")
        lines[-1] += word
    return "\n".join(line.rstrip() for line in lines)


def _columns_above(texts: list[str], width: float) -> int:
    most = max(1, int(width // (HANDLE + LETTER * max(map(_letters, texts)))))
    return math.ceil(len(texts) / math.ceil(len(texts) / most))


def extra_height(ax: Axes, width: float) -> float:
    """The millimetres that a long legend adds to a panel of this width."""
    if not (texts := [text for _, text in _entries(ax)]):
        return 0
    lines = sum(text.count("\n") + 1 for text in texts)
    return ROW * max(0, math.ceil(lines / _columns_above(texts, width - MARGIN)) - ROWS_THAT_FIT)


def add(ax: Axes, **placement: Any) -> None:
    if entries := _entries(ax):
        legend = ax.legend(*zip(*entries, strict=True), **placement)
        for text in legend.get_texts():
            text.set(**AS_LABEL)
        record_of(ax).legend = legend


def _is_ours(ax: Axes) -> bool:
    return ax.get_legend() is not None and ax.get_legend() is record_of(ax).legend


def put_inside(ax: Axes, ncols: int = 1) -> None:
    if _is_ours(ax):
        add(ax, loc="best", ncols=ncols)
        ax.get_legend().set_in_layout(False)  # type: ignore[union-attr]


def move_off_the_data(ax: Axes) -> bool:
    """Moves the legend above the panel and its title if it covers data. Returns whether it did."""
    if not _is_ours(ax) or _is_clear(ax):
        return False
    if len(_entries(ax)) > ROWS_THAT_FIT:
        put_inside(ax, ncols=2)
        if _is_clear(ax):
            return False
    columns = _columns_above([text for _, text in _entries(ax)], ax.bbox.width / ax.figure.dpi * MM_PER_INCH)
    texts = (each for each in ax.get_children() if isinstance(each, Text) and each.get_text())
    inches = max([0, *(each.get_window_extent().y1 - ax.bbox.y1 for each in texts)]) / ax.figure.dpi
    top = ax.transAxes + ScaledTranslation(0, inches, ax.figure.dpi_scale_trans)
    above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "bbox_transform": top}
    add(ax, ncols=columns, borderaxespad=0, frameon=False, **above)
    return True


def _is_clear(ax: Axes) -> bool:
    box = ax.get_legend().get_window_extent()  # type: ignore[union-attr]
    inside = ax.bbox.contains(*box.min) and ax.bbox.contains(*box.max)
    return inside and not _covers_data(ax, box.padded(0.6 * ax.figure.dpi / MM_PER_INCH))


def _covers_data(ax: Axes, box: Any) -> bool:
    for line in ax.lines:
        path = line.get_transform().transform_path(line.get_path())
        joined = line.get_linestyle() != "None"
        if box.count_contains(path.vertices) or (joined and path.intersects_bbox(box, filled=False)):
            return True
    shapes: list[Path] = [each.get_transform().transform_path(each.get_path()) for each in ax.patches]
    for each in ax.collections:
        shapes += map(each.get_transform().transform_path, each.get_paths())
    drawn = (shape for shape in shapes if np.isfinite(shape.vertices).any())
    return bool(ax.images) or any(shape.intersects_bbox(box, filled=len(shape) > 2) for shape in drawn)
