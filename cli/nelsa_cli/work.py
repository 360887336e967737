"""The commands that train, sample and estimate."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import nelsa
from nelsa_cli.display import live_progress, show_histogram, show_results

Recipe = Annotated[str, typer.Argument(metavar="RECIPE", help="A TOML file, or a bundled recipe's name.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change the recipe, as in train.seconds=30. Repeatable."),
]
Out = Annotated[
    Path | None,
    typer.Option("--out", "-o", help="The run file. By default a new one, named after the recipe."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output file if it exists.")]
Device = Annotated[str, typer.Option(help="auto (CUDA when there is one), cpu, cuda or cuda:N.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")]
Unchecked = Annotated[bool, typer.Option("--unchecked", help="Also show numbers that cannot be trusted.")]
At = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="Other couplings, as in beta=0.45. Repeatable."),
]


def run(
    recipe: Recipe,
    overrides: Overrides = None,
    out: Out = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    as_json: Json = False,
    unchecked: Unchecked = False,
) -> None:
    """Train a sampler, draw from it, and estimate the observables."""
    with live_progress() as observer:
        done = nelsa.run(
            recipe, out, overrides=overrides or (), overwrite=overwrite, device=device, observer=observer
        )
    _report([done], None, None, as_json, unchecked)


def train(
    recipe: Recipe,
    overrides: Overrides = None,
    out: Out = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
) -> None:
    """Train a sampler, and save it in a new run file."""
    with live_progress() as observer:
        done = nelsa.train(
            recipe, out, overrides=overrides or (), overwrite=overwrite, device=device, observer=observer
        )
    typer.echo(f"Trained for {done.seconds['train']:.1f} s. Saved in {done.path}; draw with `nelsa sample`.")


def sample(
    path: Annotated[Path, typer.Argument(metavar="RUN.h5")],
    n: Annotated[
        float | None,
        typer.Option("-n", metavar="N", help="How many, such as 1e6. By default, as in the recipe."),
    ] = None,
    at: At = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Put the samples in this new file.")] = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
) -> None:
    """Add fresh samples to a run, or draw at other couplings into a new file."""
    couplings = _one_point(at)
    with live_progress() as observer:
        done = nelsa.open(path, device).sample(
            n, at=couplings, out=out, overwrite=overwrite, observer=observer
        )
    typer.echo(f"{done.path} holds {done.n:,} samples; see the results with `nelsa estimate`.")


def estimate(
    paths: Annotated[list[Path], typer.Argument(metavar="RUN.h5...")],
    estimator: Annotated[str | None, typer.Option(help="By default, the recipe's.")] = None,
    at: At = None,
    as_json: Json = False,
    unchecked: Unchecked = False,
) -> None:
    """Estimate observables from stored samples. --at also takes a grid, as in beta=0.4:0.5:11."""
    _report([nelsa.open(path, "cpu") for path in paths], at, estimator, as_json, unchecked)


def histogram(
    path: Annotated[Path, typer.Argument(metavar="RUN.h5")],
    observable: Annotated[str, typer.Argument(help="A stored observable or term.")] = "energy",
    at: At = None,
    states: Annotated[
        bool, typer.Option("--states", help="Give ln g, the log of the density of states.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Print an observable's distribution, as drawn and reweighted, or its density of states."""
    opened, couplings = nelsa.open(path, "cpu"), _one_point(at)
    if states and couplings:
        raise nelsa.InputError("The density of states does not depend on the couplings. Leave --at away.")
    found = opened.density_of_states(observable) if states else opened.histogram(observable, **couplings)
    show_histogram(found, observable, "log_g" if states else "log_probability", as_json)
    if found.reasons:
        raise typer.Exit(3)


def _one_point(at: list[str] | None) -> dict[str, float]:
    couplings, *more = nelsa.parse_couplings(at or ())
    if more:
        raise nelsa.InputError("This command takes one set of couplings. Give one value for each.")
    return couplings


def _report(
    runs: "Sequence[nelsa.Run]", at: list[str] | None, estimator: str | None, as_json: bool, unchecked: bool
) -> None:
    start = time.perf_counter()
    results = nelsa.estimate(runs, nelsa.parse_couplings(at or ()), estimator, unchecked=unchecked)
    seconds = {phase: sum(each.seconds[phase] for each in runs) for phase in ("train", "sample")}
    show_results(results, runs, seconds | {"estimate": time.perf_counter() - start}, as_json)
    if any(result.verdict == "unreliable" for result in results):
        raise typer.Exit(3)
