"""The command that runs a grid of recipes."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.table import Table

import nelsa
from nelsa.runtime.errors import spelling
from nelsa.studies.points import parse_axes
from nelsa_cli import options
from nelsa_cli.display import console, live_progress

# The terminal shows the first MOST_SHOWN of these observables that the model has. table.csv has them all.
USUAL = (
    "energy",
    "overlap_binder",
    "overlap_correlation_length",
    "specific_heat",
    "plaquette",
    "charge_squared",
    "field_squared",
    "abs_magnetization",
    "binder",
)
MOST_SHOWN = 3


def scan(
    recipe: options.Recipe,
    over: Annotated[
        list[str],
        typer.Option(metavar="KEY=VALUES", help="An axis: beta=0.4:0.5:11, L=8,16 or seed=1,2. Repeatable."),
    ],
    overrides: options.Overrides = None,
    out: Annotated[Path | None, options.out("The folder; by default RECIPE-scan.")] = None,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Replace runs of other settings, and a table.csv from elsewhere."),
    ] = False,
    crossing: Annotated[
        str | None, typer.Option(metavar="OBSERVABLE", help="Find where the sizes' curves meet.")
    ] = None,
    cold: Annotated[bool, typer.Option("--cold", help="Train each point from scratch.")] = False,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=1024,
            help="Processes on this machine; by default 1, or one a core for a scaling study.",
        ),
    ] = None,
    slurm: Annotated[
        list[str] | None,
        typer.Option(metavar="OPTION=VALUE", help="Submit with sbatch, as in time=120. Repeatable."),
    ] = None,
    wait: Annotated[bool, typer.Option(help="Whether to wait for the Slurm jobs to end.")] = True,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Run a recipe over a grid of couplings, sizes and seeds. The same command continues it."""
    folder = out or Path(f"{Path(recipe).stem}-scan")
    sbatch = _sbatch_options(slurm) if slurm else None
    with live_progress() as observer:
        done = nelsa.scan(
            recipe,
            parse_axes(over),
            folder,
            overrides=overrides or (),
            overwrite=overwrite,
            crossing=crossing,
            warm=not cold,
            jobs=jobs,
            slurm=sbatch,
            wait=wait,
            device=device,
            observer=observer,
        )
    if slurm and not wait:
        later = f"When the jobs have ended, the same command without --slurm gives the table in {folder}."
        typer.echo(f"Submitted. {later}")
        return
    try:
        crossings = done.crossings(crossing) if crossing else []
    except nelsa.InputError:
        # The request was checked before the work, so points have failed, and the table says why.
        if not any(point.failure for point in done.points):
            raise
        crossings = []
        typer.echo("Too few points have a result to find a crossing.", err=True)
    if as_json:
        points = [
            {"settings": each.settings, "file": str(each.path), "failure": each.failure}
            | (each.result.as_dict() if each.result else {})
            for each in done.points
        ]
        found = [{"sizes": each.sizes} | vars(each.at) for each in crossings]
        print(json.dumps({"results": points, "crossings": found}, allow_nan=False, default=str))
    else:
        _show(done, crossing)
        for sizes, at in crossings:
            curves = f"{crossing} of {' and '.join(sizes)}"
            console().print(f"{curves} cross at {done.coupling} = {at}. {at.reason or ''}")
        console().print(f"All observables are in {folder / 'table.csv'}.", style="dim", soft_wrap=True)
    if any(point.failure for point in done.points):
        raise typer.Exit(1)
    options.exit_if_unreliable(*(point.result.verdict for point in done.points if point.result))


def _sbatch_options(texts: list[str]) -> dict[str, str]:
    if not all(re.fullmatch(r"[^=\n]+=.+", text) for text in texts):
        raise nelsa.InputError("Write each --slurm option with its value, as in --slurm partition=short.")
    return dict(text.split("=", 1) for text in texts)


def _show(done: nelsa.Scan, first: str | None) -> None:
    known = {name: None for point in done.points if point.result for name in point.result.observables}
    wanted = [spelling(first or "", known), *USUAL, *known]
    shown = list(dict.fromkeys(name for name in wanted if name in known))[:MOST_SHOWN]
    headers = *done.points[0].settings, *shown, "ESS", "verdict"
    table = Table(*headers, box=box.SIMPLE_HEAD, collapse_padding=True)
    for point in done.points:
        settings, result = [str(value) for value in point.settings.values()], point.result
        if result is None:
            table.add_row(*settings, *[""] * (len(shown) + 1), "failed")
        else:
            values = (str(result.observables.get(name, "")) for name in shown)
            table.add_row(*settings, *values, f"{result.diagnostics.get('ess') or 0:.3f}", result.verdict)
    labels = dict.fromkeys(point.result.label for point in done.points if point.result and point.result.label)
    console().print(*labels, table, sep="\n")
    for point in done.points:
        for reason in point.result.reasons if point.result else [point.failure]:
            console().print(f"{point.path.stem}: {reason}")
