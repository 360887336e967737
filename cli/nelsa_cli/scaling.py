"""The command that takes a scan to its critical point, its exponents and their figures."""

import json
import logging
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

import nelsa
from nelsa.studies.points import parse_selection
from nelsa_cli import options
from nelsa_cli.display import console, live_progress
from nelsa_cli.figure_options import EVERY_FORMAT, Form, Width

#: The figures' usual place in the scan's folder. Each analysis replaces those of the one before it.
OWN_FOLDER = "scaling"

_log = logging.getLogger("nelsa")


def _names(metavar: str, description: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=f"{description} Repeatable.")


def scaling(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="That of a scan over sizes.")],
    observables: Annotated[
        list[str] | None,
        _names(
            "NAME[/L]", "A dimensionless one, in place of binder and correlation_length/L.", "--observable"
        ),
    ] = None,
    order: Annotated[
        str | None, typer.Option(metavar="OBSERVABLE", help="The squared order parameter, for gamma / nu.")
    ] = None,
    omega: Annotated[float | None, typer.Option(help="The leading correction's exponent, if known.")] = None,
    where: Annotated[
        list[str] | None, _names("KEY=VALUES", "Select runs: q=3, L=16,32,64 or beta=0.4:0.5.")
    ] = None,
    plot: Annotated[list[str] | None, _names("OBSERVABLE", "Also draw this against the coupling.")] = None,
    figures: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Where figures go; by default FOLDER/scaling.")
    ] = None,
    draw: Annotated[bool, typer.Option(help="Whether to save the figures.")] = True,
    form: Form = EVERY_FORMAT,
    width: Width = "single",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace figures in --figures.")] = False,
    as_json: options.Json = False,
) -> None:
    """Find the critical coupling and exponents of a scan over sizes, and draw the data collapse."""
    if draw:
        nelsa.figures.check_options(form, width)
    selection = parse_selection(where or ())
    # These need no fit, so a misspelt name shows before the work.
    plots = [(name, nelsa.figures.by_size(folder, name, where=selection)) for name in plot or ()]
    with live_progress() as observer:
        found = nelsa.scaling(
            folder,
            observables=observables or (),
            order=order,
            omega=omega,
            where=selection,
            observer=observer,
        )
    paths = []
    if not as_json:
        _show(found)
    if draw:
        drawn = nelsa.figures.of_scaling(found, plots)
        if figures is None:
            paths = _replace_own(drawn, folder / OWN_FOLDER, form, width)
        else:
            paths = nelsa.figures.save_all(drawn, figures, form, overwrite, found.evidence.files, width=width)
    if as_json:
        print(json.dumps(found.as_dict() | {"figures": list(map(str, paths))}, allow_nan=False))
    elif paths:
        names = ", ".join(dict.fromkeys(each.stem for each in paths))
        console().print(f"Figures in {paths[0].parent}: {names}.", style="dim", soft_wrap=True)
    options.exit_if_unreliable(found.verdict)


def _replace_own(drawn: list[Any], folder: Path, form: str, width: str) -> list[Path]:
    """Removes the figures that this analysis lacks. A read-only scan still gets its result."""
    from nelsa.figures.saving import FORMATS
    from nelsa.figures.scaling import NAMES

    try:
        paths = nelsa.figures.save_all(drawn, folder, form, overwrite=True, width=width)
        for stale in {folder / f"{name}.{ending}" for name in NAMES for ending in (*FORMATS, "csv")} - {
            *paths
        }:
            stale.unlink(missing_ok=True)
    except (nelsa.InputError, nelsa.RunError, OSError) as error:
        _log.warning("The figures were not saved: %s Name a folder with --figures.", error)
        return []
    return paths


def _show(found: nelsa.Scaling) -> None:
    screen = console()
    if found.crossings:
        table = Table("crossing of", "sizes", found.coupling, "value", box=box.SIMPLE_HEAD)
        for each in found.crossings:
            table.add_row(each.observable, ", ".join(map(str, each.sizes)), str(each.at), str(each.height))
        screen.print(table)
    screen.print(str(found), soft_wrap=True)
