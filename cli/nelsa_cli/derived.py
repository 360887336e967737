"""The commands that fit a mass, and compare the ln Z of two runs."""

import time
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.table import Table

import nelsa
from nelsa_cli import options
from nelsa_cli.display import console, show_results


def mass(
    path: options.RunFile,
    correlator: Annotated[
        str | None, typer.Argument(help="A vector in the results. By default, the model's correlator.")
    ] = None,
    at: options.At = None,
    start: Annotated[
        int | None, typer.Option(metavar="T", help="Fit from this time on, and average over no ranges.")
    ] = None,
    constant: Annotated[bool, typer.Option("--constant", help="Add a constant to the cosh.")] = False,
    axis: Annotated[
        int | None, typer.Option(help="The correlator's axis. By default, the first that fits.")
    ] = None,
    as_json: options.Json = False,
    unchecked: options.Unchecked = False,
) -> None:
    """Fit the lightest mass in a run's correlator."""
    began, run = time.perf_counter(), nelsa.open(path, "cpu")
    couplings = run.couplings(options.one_point(at))
    found = nelsa.fit_mass(
        run, correlator, start=start, constant=constant, axis=axis, unchecked=unchecked, **couplings
    )
    if found.fits and not as_json:
        table = Table("times", "states", "mass", "chi^2 / dof", "p", "weight", box=box.SIMPLE_HEAD)
        for fit in found.fits:
            table.add_row(
                f"{fit['start']} to {fit['stop']}",
                str(fit["states"]),
                str(nelsa.Observable(fit["mass"], fit["error"])),
                f"{fit['chi_squared']:.1f} / {fit['degrees_of_freedom']}",
                f"{fit['p_value']:.3f}",
                f"{fit['weight']:.2f}",
            )
        console().print(table)
    show_results([found], [run], {"estimate": time.perf_counter() - began}, as_json)
    options.exit_if_unreliable(found.verdict)


def difference(
    path: options.RunFile,
    reference: Annotated[
        Path | None,
        typer.Argument(metavar="[REFERENCE.h5]", help="By default, the run at its own couplings."),
    ] = None,
    at: options.At = None,
    reference_at: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="The reference's couplings, if not --at.")
    ] = None,
    as_json: options.Json = False,
    unchecked: options.Unchecked = False,
) -> None:
    """Give ln Z of one run less that of another, their ratio of Z, and the interface tension."""
    began, runs = time.perf_counter(), [nelsa.open(each, "cpu") for each in (path, reference) if each]
    theirs = options.one_point(reference_at) if reference_at else None
    found = nelsa.log_z_difference(*runs, at=options.one_point(at), reference_at=theirs, unchecked=unchecked)
    show_results([found], runs, {"estimate": time.perf_counter() - began}, as_json)
    options.exit_if_unreliable(found.verdict)
