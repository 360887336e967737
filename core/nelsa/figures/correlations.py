"""Figures of the correlation function and of the structure factor."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.axes import Axes

from nelsa.figures.canvas import Figure, labelled, panels
from nelsa.figures.labels import Label, plain
from nelsa.figures.maps import colour_bar, mesh_map
from nelsa.figures.marks import note, series
from nelsa.figures.momenta import section
from nelsa.figures.saving import Captioned
from nelsa.recipes.inputs import PathName
from nelsa.runs.correlations import Correlations, correlations
from nelsa.runs.run import Run

Correlated = Correlations | Run | PathName

FACTOR = Label("S", r"$S(\mathbf{k})$")


def _found(source: Correlated) -> Correlations:
    return source if isinstance(source, Correlations) else correlations(source)


def _doubt(found: Correlations) -> str:
    if found.verdict != "unreliable":
        return ""
    return "withheld" if np.isnan(found.radial.value).all() else "unreliable"


def correlation_function(
    source: Correlated | Mapping[str, Correlated] | Mapping[Label, Correlated], ax: Axes | None = None
) -> Figure:
    """G against the distance, averaged over directions. Nothing is subtracted."""
    ax = ax or panels()[0]
    for label, each in (source if isinstance(source, Mapping) else {"": source}).items():
        found, name = _found(each), plain(label)
        if doubt := _doubt(found):
            name += f": {doubt}" if name.text else doubt
        series(ax, found.radial.points, found.radial.value, found.radial.error, name)
    return labelled(ax, Label("r", "$r$"), Label("G", "$G(r)$"))


def structure_factor(source: Correlated, ax: Axes | None = None) -> Figure:
    """S around k = 0. In more than two dimensions, the plane through its highest peak is shown."""
    found, where = _found(source), Label("")
    cut, axes, peak, reach = section(found.structure_factor)
    k, names = cut.points / math.pi, [Label(f"k_{axis}/pi", rf"$k_{axis}/\pi$") for axis in axes]
    if peak is not None:
        parts = ", ".join(f"{round(part / math.pi, 3):zg}" for part in peak)
        where = Label(f"through k/pi = ({parts})", rf"through $\mathbf{{k}}/\pi=({parts})$")
    if len(axes) == 1:
        ax = ax or panels()[0]
        series(ax, k[:, 0], cut.value, cut.error, joined=True)
        names.append(FACTOR)
    else:
        shape = 1 if reach else np.ptp(k[..., 1]) / np.ptp(k[..., 0])
        ax = ax or panels(aspect=0.14 + 0.66 * float(np.clip(shape, 0.4, 1.2)))[0]
        drawn = mesh_map(ax, k, cut.value, cut.error, FACTOR, where, reach and reach / math.pi)
        if np.isfinite(cut.value).any():
            colour_bar(ax, drawn, FACTOR)
    if (remark := where + ", " * bool(where.text and _doubt(found)) + _doubt(found)).text:
        note(ax, remark)
    return labelled(ax, *names)


def of_correlations(source: Correlated) -> Iterator[Captioned]:
    found = _found(source)
    for draw in correlation_function, structure_factor:
        yield Captioned(draw.__name__, draw.__doc__ or "", draw(found))
