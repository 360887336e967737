"""The commands that train, sample and estimate."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import nelsa
from nelsa.recipes.couplings import parse_couplings
from nelsa_cli import options
from nelsa_cli.display import is_leader, live_progress, show_histogram, show_results

Out = Annotated[Path | None, options.out("The run file. By default it is named after the recipe.")]
Checkpoint = Annotated[float, typer.Option(metavar="SECONDS", min=0, help="How often the work is saved.")]


def _with_progress(work: Callable[..., nelsa.Run], *arguments: Any, **keywords: Any) -> nelsa.Run:
    with live_progress() as observer:
        return work(*arguments, **keywords, observer=observer)


def run(
    recipe: options.Recipe,
    overrides: options.Overrides = None,
    errors: options.Errors = None,
    out: Out = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    checkpoint: Checkpoint = 30,
    as_json: options.Json = False,
    unchecked: options.Unchecked = False,
) -> None:
    """Train a sampler, draw from it, and estimate the observables. The same command continues it."""
    settings = {"overwrite": overwrite, "device": device, "checkpoint": checkpoint}
    done = _with_progress(
        nelsa.run, recipe, out, overrides=options.with_errors(overrides, errors), **settings
    )
    if is_leader():
        show_estimates([done], as_json, unchecked)


def train(
    recipe: options.Recipe,
    overrides: options.Overrides = None,
    out: Out = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    checkpoint: Checkpoint = 30,
) -> None:
    """Train a sampler, and save it in a run file."""
    settings = {"overwrite": overwrite, "device": device, "checkpoint": checkpoint}
    done = _with_progress(nelsa.train, recipe, out, overrides=overrides or (), **settings)
    if is_leader():
        seconds = done.seconds["train"]
        typer.echo(f"Trained for {seconds:.1f} s. Saved in {done.path}; draw with `nelsa sample`.")


def sample(
    path: options.RunFile,
    n: Annotated[
        float | None, typer.Option("-n", metavar="N", help="How many, such as 1e6. By default, the recipe's.")
    ] = None,
    errors: options.Errors = None,
    at: options.At = None,
    out: Annotated[Path | None, options.out("Put the samples in this new file.")] = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    checkpoint: Checkpoint = 30,
) -> None:
    """Add fresh samples or instances to a run, or draw at other couplings into a new file."""
    wanted = {"errors": options.read_errors(errors), "at": options.one_point(at)}
    opened = nelsa.open(path, device)
    done = _with_progress(opened.sample, n, **wanted, out=out, overwrite=overwrite, checkpoint=checkpoint)
    if is_leader():
        unit = "instances" if done.recipe.disorder else "samples"
        typer.echo(f"{done.path} holds {done.n:,} {unit}; see the results with `nelsa estimate`.")
        options.exit_if_unreliable(*[done.result.verdict] if errors else [])


def estimate(
    paths: options.RunFiles,
    estimator: Annotated[str | None, typer.Option(help="By default, the recipe's.")] = None,
    at: options.At = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OBSERVABLE", help="Show only this, in one table for all couplings. Repeatable."
        ),
    ] = None,
    table: Annotated[
        Path | None, typer.Option("--csv", metavar="FILE", help="Also save the results as a table.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    unchecked: options.Unchecked = False,
) -> None:
    """Estimate observables from stored samples. --at also takes a grid, as in beta=0.4:0.5:11."""
    if table is not None:
        nelsa.toolkit.check_output(table, overwrite, paths)
    runs = [nelsa.open(path, "cpu") for path in paths]
    show_estimates(runs, as_json, unchecked, at, estimator, table, overwrite, only)


def histogram(
    path: options.RunFile,
    observable: Annotated[
        str | None,
        typer.Argument(help="A stored observable or term, or overlap for P(q). By default energy."),
    ] = None,
    at: options.At = None,
    states: Annotated[
        bool, typer.Option("--states", help="Give ln g, the log of the density of states.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Print an observable's distribution, as drawn and reweighted, or its density of states."""
    opened, couplings = nelsa.open(path, "cpu"), options.one_point(at)
    observable = observable or ("overlap" if opened.recipe.disorder else "energy")
    if states and couplings:
        raise nelsa.InputError("The density of states does not depend on the couplings. Omit --at.")
    found = opened.density_of_states(observable) if states else opened.histogram(observable, **couplings)
    show_histogram(found, observable, "log_g" if states else "log_probability", as_json)
    if found.reasons:
        raise typer.Exit(3)


def show_estimates(
    runs: Sequence[nelsa.Run],
    as_json: bool,
    unchecked: bool,
    at: list[str] | None = None,
    estimator: str | None = None,
    table: Path | None = None,
    overwrite: bool = False,
    only: list[str] | None = None,
) -> None:
    # A run has made its estimate already, to choose a remedy.
    start = time.perf_counter() - runs[0].estimating_seconds
    if len(runs) == 1 and not (at or estimator or unchecked):
        results = [runs[0].result]
    else:
        results = nelsa.estimate(runs, parse_couplings(at or ()), estimator, unchecked=unchecked)
    results = [result.only(only) for result in results] if only else results
    seconds = {phase: sum(each.seconds[phase] for each in runs) for phase in runs[0].seconds}
    if table is not None:
        nelsa.toolkit.write_table([row for result in results for row in result.rows()], table, overwrite)
    show_results(results, runs, seconds | {"estimate": time.perf_counter() - start}, as_json, bool(only))
    options.exit_if_unreliable(*(result.verdict for result in results))
