"""The colours, axes and access to runs that figures share. No figure uses pyplot or a global setting."""

import io
from typing import Any

import numpy as np
from matplotlib import figure
from matplotlib.axes import Axes

from nelsa.recipes.inputs import PathName
from nelsa.runs.diagnosis import Diagnosis, diagnose
from nelsa.runs.run import Run
from nelsa.runtime.errors import InputError, spelling, suggest

# From Okabe and Ito's palette, whose colours colour-blind readers can tell apart.
BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#999999"
COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MOST_SAMPLES, MOST_DOTS = 2**20, 4000
# The default observable of a figure is the first of these that the model has.
ORDER_PARAMETERS = ("magnetization", "charge")

Source = Run | Diagnosis | PathName


class Figure(figure.Figure):
    def png(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=130)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png()


def panels(count: int = 1, size: tuple[float, float] = (4.8, 3.3)) -> list[Axes]:
    page = Figure(figsize=(size[0] * count, size[1]), layout="constrained")
    return list(page.subplots(1, count, squeeze=False)[0])


def labelled(ax: Axes, x: str, y: str, **settings: Any) -> Any:
    """Adds the axis labels and the legend, and returns the figure. Labels are users' text, never TeX."""
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.set(**settings)
    ax.spines[["top", "right"]].set_visible(False)
    if ax.get_legend_handles_labels()[0]:
        for text in ax.legend(edgecolor="none", fontsize="small", frameon=True).get_texts():
            text.set_parse_math(False)
    return ax.figure


def diagnosis_of(source: Source) -> Diagnosis:
    return source if isinstance(source, Diagnosis) else diagnose(source)


def run_of(source: Source) -> Run:
    if (run := diagnosis_of(source).run if not isinstance(source, Run) else source) is None:
        raise InputError("This figure needs a run, not bare weights. Make one with `nelsa import`.")
    return run


def stored(
    run: Run, name: str | None, preferred: tuple[str, ...] = ORDER_PARAMETERS, whole: bool = False
) -> tuple[str, np.ndarray]:
    """The name and values of an observable or term, in the first samples or spread over the `whole` run."""
    ensemble = run.ensemble()
    first = next(ensemble.chunks())
    columns = {"observables": first.measured, "terms": first.terms}
    groups = {key: group for group in columns for key, values in columns[group].items() if values.dim() == 1}
    name = spelling(name or next((each for each in preferred if each in groups), next(iter(groups))), groups)
    if name not in groups:
        raise InputError(f"No observable '{name}' is stored. {suggest(name, groups)}")
    rows = ensemble.spread_out(MOST_DOTS) if whole else slice(MOST_SAMPLES)
    return name, ensemble.column(f"{groups[name]}/{name}", rows)
