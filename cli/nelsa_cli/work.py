"""The commands that train, sample and estimate."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import nelsa
from nelsa.recipes.couplings import parse_couplings
from nelsa_cli.display import leads, live_progress, show_histogram, show_results
from nelsa_cli.options import (
    At,
    Device,
    Json,
    Overrides,
    Overwrite,
    Recipe,
    RunFile,
    RunFiles,
    Unchecked,
    exit_if_unreliable,
    one_point,
)

Out = Annotated[
    Path | None,
    typer.Option("--out", "-o", help="The run file. By default it is named after the recipe."),
]
Checkpoint = Annotated[float, typer.Option(metavar="SECONDS", min=0, help="How often the work is saved.")]


def run(
    recipe: Recipe,
    overrides: Overrides = None,
    out: Out = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    checkpoint: Checkpoint = 30,
    as_json: Json = False,
    unchecked: Unchecked = False,
) -> None:
    """Train a sampler, draw from it, and estimate the observables. The same command continues it."""
    with live_progress() as observer:
        done = nelsa.run(
            recipe,
            out,
            overrides=overrides or (),
            overwrite=overwrite,
            device=device,
            checkpoint=checkpoint,
            observer=observer,
        )
    if leads():
        show_estimates([done], None, None, as_json, unchecked)


def train(
    recipe: Recipe,
    overrides: Overrides = None,
    out: Out = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    checkpoint: Checkpoint = 30,
) -> None:
    """Train a sampler, and save it in a run file."""
    with live_progress() as observer:
        done = nelsa.train(
            recipe,
            out,
            overrides=overrides or (),
            overwrite=overwrite,
            device=device,
            checkpoint=checkpoint,
            observer=observer,
        )
    if leads():
        typer.echo(
            f"Trained for {done.seconds['train']:.1f} s. Saved in {done.path}; draw with `nelsa sample`."
        )


def sample(
    path: RunFile,
    n: Annotated[
        float | None,
        typer.Option("-n", metavar="N", help="How many, such as 1e6. By default, as in the recipe."),
    ] = None,
    at: At = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Put the samples in this new file.")] = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    checkpoint: Checkpoint = 30,
) -> None:
    """Add fresh samples to a run, or draw at other couplings into a new file."""
    couplings = one_point(at)
    with live_progress() as observer:
        done = nelsa.open(path, device).sample(
            n, at=couplings, out=out, overwrite=overwrite, checkpoint=checkpoint, observer=observer
        )
    if leads():
        typer.echo(f"{done.path} holds {done.n:,} samples; see the results with `nelsa estimate`.")


def estimate(
    paths: RunFiles,
    estimator: Annotated[str | None, typer.Option(help="By default, the recipe's.")] = None,
    at: At = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OBSERVABLE", help="Show this alone, in one table for all couplings. Repeatable."
        ),
    ] = None,
    table: Annotated[
        Path | None, typer.Option("--csv", metavar="FILE", help="Also save the results as a table.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    unchecked: Unchecked = False,
) -> None:
    """Estimate observables from stored samples. --at also takes a grid, as in beta=0.4:0.5:11."""
    if table is not None:
        nelsa.toolkit.check_output(table, overwrite, paths)
    show_estimates(
        [nelsa.open(path, "cpu") for path in paths], at, estimator, as_json, unchecked, table, overwrite, only
    )


def histogram(
    path: RunFile,
    observable: Annotated[str, typer.Argument(help="A stored observable or term.")] = "energy",
    at: At = None,
    states: Annotated[
        bool, typer.Option("--states", help="Give ln g, the log of the density of states.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Print an observable's distribution, as drawn and reweighted, or its density of states."""
    opened, couplings = nelsa.open(path, "cpu"), one_point(at)
    if states and couplings:
        raise nelsa.InputError("The density of states does not depend on the couplings. Omit --at.")
    found = opened.density_of_states(observable) if states else opened.histogram(observable, **couplings)
    show_histogram(found, observable, "log_g" if states else "log_probability", as_json)
    if found.reasons:
        raise typer.Exit(3)


def show_estimates(
    runs: Sequence[nelsa.Run],
    at: list[str] | None,
    estimator: str | None,
    as_json: bool,
    unchecked: bool,
    table: Path | None = None,
    overwrite: bool = False,
    only: list[str] | None = None,
) -> None:
    start, as_planned = time.perf_counter(), len(runs) == 1 and not (at or estimator or unchecked)
    results = (
        [runs[0].result]
        if as_planned
        else nelsa.estimate(runs, parse_couplings(at or ()), estimator, unchecked=unchecked)
    )
    results = [result.only(only) for result in results] if only else results
    seconds = {phase: sum(each.seconds[phase] for each in runs) for phase in runs[0].seconds}
    if table is not None:
        nelsa.toolkit.write_table([row for result in results for row in result.rows()], table, overwrite)
    show_results(results, runs, seconds | {"estimate": time.perf_counter() - start}, as_json, bool(only))
    exit_if_unreliable(*(result.verdict for result in results))
