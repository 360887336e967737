"""Remembers the numbers that were drawn on a figure, and writes them as CSV."""

import csv
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend

from nelsa.figures.labels import Label
from nelsa.runs.exporting import csv_file, escaped
from nelsa.runtime import interrupts

ROWS_AT_ONCE = 2**14


@dataclass
class Plotted:
    """One series. Its `columns` are among x, x_error, y, y_error and, for a map, value and value_error."""

    artist: Artist
    #: What the legend shows for it.
    handle: Any
    label: Label
    columns: dict[str, np.ndarray]
    #: The name of a map's values.
    quantity: str = "value"


@dataclass
class Record:
    """What one panel shows."""

    names: tuple[str, str] = ("x", "y")
    plotted: list[Plotted] = field(default_factory=list)
    looks_taken: int = 0
    #: The legend that nelsa made, and may therefore move.
    legend: Legend | None = None

    def shown(self) -> list[Plotted]:
        return [each for each in self.plotted if each.artist.axes is not None and each.artist.get_visible()]


def record_of(ax: Axes) -> Record:
    """It is kept on the axes, so that it goes wherever they do, and users' own axes have one too."""
    return vars(ax).setdefault("_nelsa_record", Record())


def _headed(record: Record, series: Plotted) -> dict[str, np.ndarray]:
    """The columns under the names of their quantities. No two get the same name."""
    found: dict[str, np.ndarray] = {}
    taken = {"panel", "series"}
    for axis, name in zip(("x", "y", "value"), (*record.names, series.quantity), strict=True):
        name = name or axis
        while {name, f"{name}_error"} & taken:
            name += f"_{axis}"
        taken |= {name, f"{name}_error"}
        found |= {
            name + end: series.columns[axis + end] for end in ("", "_error") if axis + end in series.columns
        }
    return found


def _cells(values: np.ndarray) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]


def _with_insets(axes: list[Any]) -> Iterator[Axes]:
    for ax in axes:
        yield ax
        yield from _with_insets(ax.child_axes)


def write_csv(figure: Figure, path: Path) -> None:
    """A row for each point, with every digit. A cell is empty where a value is withheld or has no meaning."""
    records = [record for ax in _with_insets(figure.axes) if (record := record_of(ax)).shown()]
    tables = [
        (panel, series.label.text, _headed(record, series))
        for panel, record in enumerate(records, 1)
        for series in record.shown()
    ]
    names = list(dict.fromkeys(name for *_, columns in tables for name in columns))
    with csv_file(path, ["panel", "series", *names]) as file:
        for panel, label, columns in tables:
            for start in range(0, max(each.size for each in columns.values()), ROWS_AT_ONCE):
                part = {
                    name: _cells(each.flat[start : start + ROWS_AT_ONCE]) for name, each in columns.items()
                }
                cells = (part.get(name, repeat(None)) for name in names)
                csv.writer(file).writerows(zip(repeat(panel), repeat(escaped(label)), *cells, strict=False))
                interrupts.check()
