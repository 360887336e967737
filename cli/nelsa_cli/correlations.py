"""The command that gives a run's correlation function and structure factor."""

import json

from rich import box
from rich.table import Table

import nelsa
from nelsa_cli import options
from nelsa_cli.display import VERDICT_COLOURS, console
from nelsa_cli.figure_options import EVERY_FORMAT, Form, Width

MOST_DISTANCES, MOST_PEAKS = 16, 6


def correlations(
    path: options.RunFile,
    at: options.At = None,
    figures: options.Figures = None,
    form: Form = EVERY_FORMAT,
    width: Width = "single",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    unchecked: options.Unchecked = False,
) -> None:
    """Give the correlation function and the structure factor, from the stored configurations."""
    run = nelsa.open(path, "cpu")
    if figures is not None:
        for ending in (*nelsa.figures.check_options(form, width), "csv"):
            for draw in nelsa.figures.correlation_function, nelsa.figures.structure_factor:
                nelsa.toolkit.check_output(figures / f"{draw.__name__}.{ending}", overwrite, [path])
    found = nelsa.correlations(run, unchecked=unchecked, **options.one_point(at))
    if figures is not None:
        nelsa.figures.save_all(
            nelsa.figures.of_correlations(found), figures, form, overwrite, [path], width=width
        )
    if as_json:
        print(json.dumps(found.as_dict(), allow_nan=False))
    else:
        _show(found, run.title(found.at), unchecked)
    options.exit_if_unreliable(found.verdict)


def _show(found: nelsa.Correlations, title: str, unchecked: bool) -> None:
    screen = console()
    screen.print(title, style="bold")
    screen.print(
        " ".join([f"Verdict: {found.verdict}.", *found.reasons]), style=VERDICT_COLOURS[found.verdict]
    )
    if found.verdict == "unreliable" and not unchecked:
        return
    radial, table = found.radial, Table("distance", "G", box=box.SIMPLE_HEAD)
    for place, distance in enumerate(radial.points[:MOST_DISTANCES]):
        table.add_row(f"{distance:.4g}", str(nelsa.Observable(radial.value[place], radial.error[place])))
    screen.print(table)
    factor, table = found.structure_factor, Table("k", "S", box=box.SIMPLE_HEAD)
    momenta, values, errors = (
        factor.points.reshape(factor.value.size, -1),
        factor.value.ravel(),
        factor.error.ravel(),
    )
    for place in (-values).argsort(kind="stable")[:MOST_PEAKS]:
        momentum = ", ".join(f"{part:z.4f}" for part in momenta[place])
        table.add_row(f"({momentum})", str(nelsa.Observable(values[place], errors[place])))
    screen.print(table)
    screen.print("These are the shortest distances and the highest values of S. --json has all.", style="dim")
