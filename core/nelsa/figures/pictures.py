"""Pictures of configurations."""

import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from nelsa.figures.canvas import Figure, labelled, panels
from nelsa.figures.labels import Label
from nelsa.figures.maps import MOST_OUTLINED, colour_bar, disc_map, grid_map
from nelsa.figures.sources import Source, run_of
from nelsa.figures.style import BLACK
from nelsa.interfaces.lattice import Lattice
from nelsa.runtime.errors import InputError

# Beyond these, a panel is too small to show the sites as discs, or their angles as arrows.
MOST_DISCS, MOST_ARROWS = 2**14, 24**2
MOST_NAMED_VALUES = 10


def configurations(source: Source, count: int = 4) -> Figure:
    """Configurations as they were drawn, before reweighting. One plane and one component are shown."""
    if count < 1:
        raise InputError(f"Ask for at least one configuration, not {count}.")
    run = run_of(source)
    x, colours, (low, high), name = run.lattice.picture(run.ensemble().selection(count)[0])
    values, label = x.double().numpy(), Label(name)
    colouring, ticks = _colouring(run.lattice, colours, low, high)
    sites, positions = _sites_in_a_plane(run.lattice, values)
    height = 1 if positions is None else (np.ptp(positions[:, 1]) + 1) / (np.ptp(positions[:, 0]) + 1)
    axes = panels(len(values), aspect=0.87 * float(np.clip(height, 0.5, 1)), narrowest=40)
    for ax, each in zip(axes, values, strict=True):
        if positions is None:
            shown = each.reshape(-1, *(1, *each.shape)[-2:])[0]
            drawn, places = grid_map(ax, shown, label, **colouring), np.indices(shown.shape)[::-1]
        else:
            shown = each.ravel()[sites]
            drawn, places = disc_map(ax, positions, shown, label, **colouring), positions.T
            ax.add_collection(
                LineCollection(_bonds(run.lattice, sites, positions), colors=BLACK, lw=0.3, zorder=1)
            )
        if math.isclose(high - low, math.tau) and shown.size <= MOST_ARROWS and ax.get_aspect() == 1:
            _arrows(ax, places, shown)
        labelled(ax, "", "", xticks=[], yticks=[])
    ax.figure.get_layout_engine().set(wspace=0.06, hspace=0.06)  # type: ignore[union-attr, call-arg]
    colour_bar(ax, drawn, label, ticks=ticks)
    return ax.figure  # type: ignore[return-value]


def _colouring(lattice: Lattice, colours: str, low: float, high: float) -> tuple[dict[str, Any], Any]:
    """A few discrete values get a colour and a tick each."""
    levels = list(getattr(lattice.space, "values", []))
    if not 1 < len(levels) <= MOST_NAMED_VALUES or (levels[0], levels[-1]) != (low, high):
        return {"cmap": colours, "vmin": low, "vmax": high}, None
    half = (high - low) / (len(levels) - 1) / 2
    few = matplotlib.colormaps[colours].resampled(len(levels))
    return {"cmap": few, "vmin": low - half, "vmax": high + half}, levels


def _sites_in_a_plane(lattice: Lattice, values: np.ndarray) -> tuple[Any, np.ndarray | None]:
    """Those in the plane of the last two axes, and where they lie. None where pixels show them as well."""
    geometry = getattr(lattice, "geometry", None)
    if geometry is None or geometry.cell is None or values[0].size != geometry.volume:
        return None, None
    edges = geometry.cell.basis[-2:]
    square = geometry.cell_size == 1 and np.allclose(edges @ edges.T, np.eye(len(edges)))
    # In grey, a blank pixel would look like a light one.
    if len(edges) < 2 or (square and not np.isnan(values).any()):
        return None, None
    coordinates = geometry.coordinates()
    sites = np.flatnonzero(np.isclose(coordinates[:, :-2], coordinates[0, :-2]).all(1))
    if len(sites) > MOST_DISCS:
        return None, None
    # A plane of a larger lattice is turned into that of the paper.
    flat = edges if coordinates.shape[1] == 2 else np.linalg.cholesky(edges @ edges.T)
    return sites, coordinates[sites, -2:] @ flat


def _bonds(lattice: Any, sites: np.ndarray, positions: np.ndarray) -> Any:
    """The ends of those between nearest neighbours in the plane, if there are few enough to be seen."""
    if len(sites) > MOST_OUTLINED:
        return []
    bonds = lattice.geometry.bonds
    shown = np.isin(bonds, sites).all(1) & (lattice.geometry.strengths != 0)
    ends = positions[np.searchsorted(sites, bonds[shown])]
    return ends[np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1) < 1.05]


def _arrows(ax: Axes, places: np.ndarray, angles: np.ndarray) -> None:
    """No colours that go round a circle can be told apart in grey."""
    known = np.isfinite(angles)
    size: dict[str, Any] = {"scale_units": "x", "scale": 1.3, "units": "x", "width": 0.13}
    size |= {"headwidth": 3.5, "headlength": 3, "headaxislength": 3}
    ends = np.cos(angles[known]), np.sin(angles[known])
    ax.quiver(*places[:, known], *ends, pivot="mid", color="white", ec=BLACK, lw=0.25, zorder=3, **size)
