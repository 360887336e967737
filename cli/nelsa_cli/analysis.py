"""The commands that diagnose runs, report on them, and import and export samples."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.table import Table

import nelsa
from nelsa_cli import options
from nelsa_cli.display import console, show_verdict
from nelsa_cli.figure_options import EVERY_FORMAT, Form, Width
from nelsa_cli.work import show_estimates

DATA_FORMATS = (
    "A .npy or text file of chains; a .npz or HDF5 file of configurations, with log_q if known; "
    "or the NERSC or ILDG files of one chain."
)


def diagnose(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A run, or a .npz with log_w.")],
    reference: Annotated[
        Path | None, typer.Option(metavar="CHAIN.h5", help="A Markov chain of the same model.")
    ] = None,
    smoothed: Annotated[
        Path | None, typer.Option(metavar="OUT.npz", help="Save Pareto-smoothed log weights.")
    ] = None,
    figures: options.Figures = None,
    form: Form = EVERY_FORMAT,
    width: Width = "single",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Examine the weights' tail, and whether the samples cover the model."""
    inputs = [path] if reference is None else [path, reference]
    if figures is not None:
        nelsa.figures.check_options(form, width)
    if smoothed is not None:
        nelsa.toolkit.check_output(smoothed, overwrite, inputs)
    start, found = time.perf_counter(), nelsa.diagnose(path, reference)
    described = found.as_dict()
    if smoothed is not None:
        import numpy as np

        log_w = found.smoothed_log_weights()
        with nelsa.toolkit.replacing(smoothed, overwrite) as draft, draft.open("wb") as file:
            np.savez(file, log_w=log_w)
    if figures is not None:
        nelsa.figures.save_all(nelsa.figures.of_run(found), figures, form, overwrite, inputs, width=width)
    if as_json:
        seconds = (found.run.seconds if found.run else {}) | {"estimate": time.perf_counter() - start}
        print(json.dumps({"results": [described], "seconds": seconds, "files": [str(path)]}, allow_nan=False))
    else:
        _show_diagnosis(found, path)
    options.exit_if_unreliable(found.result.verdict)


def _exponent(k: float) -> str:
    """The tail's exponent b, from its Pareto shape k."""
    return f"{1 / k:.3g}" if k > 0 else "inf"


def _show_diagnosis(found: nelsa.Diagnosis, path: Path) -> None:
    screen, numbers = console(), found.result.diagnostics
    model = f" of {found.run.title()}" if found.run else ""
    screen.print(f"{path}: {found.n:,} samples{model}", style="bold")
    show_verdict(found.result)
    facts = Table(box=None, show_header=False, padding=(0, 2))
    facts.add_row("ESS", str(nelsa.Observable(numbers["ess"], numbers["ess_error"])))
    facts.add_row("largest weight", f"{numbers['largest_weight']:.3g} of the sum")
    if numbers.get("tau") is not None:
        facts.add_row("tau", f"{numbers['tau']:.3g} samples")
    if numbers.get("ess_from_p") is not None:
        facts.add_row("ESS seen from p", f"{numbers['ess_from_p']:.3g}")
        covered = nelsa.Observable(numbers["covered_share"], numbers["covered_share_error"])
        facts.add_row("covered share of p", str(covered))
    screen.print("", facts)
    if found.tails:
        tails = Table("largest weights", "k", "b = 1/k", "95% interval of b", box=box.SIMPLE_HEAD)
        for fit in found.tails:
            interval = f"{_exponent(fit.k_high)} to {_exponent(fit.k_low)}"
            tails.add_row(f"{fit.size:,}", f"{fit.k:.2f}", _exponent(fit.k), interval)
        unstable = "b moves with the threshold, so the tail is no single power law."
        screen.print(tails)
        screen.print("b is stable against the threshold." if found.tail_is_stable else unstable)
    support = Table("eps", "share of p with q > eps p", "by Markov chains", box=box.SIMPLE_HEAD)
    for row in found.support:
        support.add_row(*("" if value is None else f"{value:.4g}" for value in row.values()))
    screen.print(support, *found.checks, sep="\n")


def report(
    paths: options.RunFiles,
    out: Annotated[Path | None, options.out("By default, beside the first run.")] = None,
    figures: options.Figures = None,
    form: Form = EVERY_FORMAT,
    width: Width = "single",
    overwrite: options.Overwrite = False,
) -> None:
    """Write one HTML page with the verdict, results, diagnostics and figures."""
    runs = [nelsa.open(path, "cpu") for path in paths]
    out = out or (paths[0].with_suffix(".html") if len(paths) == 1 else paths[0].with_name("report.html"))
    verdict = nelsa.report(runs, out, figures=figures, form=form, width=width, overwrite=overwrite)
    typer.echo(f"Wrote {out}. Verdict: {verdict}")
    options.exit_if_unreliable(verdict)


def import_(
    recipe: options.Recipe,
    data: Annotated[list[Path], typer.Argument(metavar="DATA...", help=DATA_FORMATS)],
    overrides: options.Overrides = None,
    out: Annotated[Path | None, options.out("By default DATA-run.h5.")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    unchecked: options.Unchecked = False,
) -> None:
    """Make a run of an ensemble from elsewhere, and estimate its observables."""
    done = nelsa.import_ensemble(recipe, data, out, overrides=overrides or (), overwrite=overwrite)
    show_estimates([done], as_json, unchecked)


def export(
    path: options.RunFile,
    out: Annotated[Path, options.out("Ends in .csv, .npz, .json.gz for pyerrors, .nersc or .ildg.")],
    at: options.At = None,
    overwrite: options.Overwrite = False,
    unchecked: options.Unchecked = False,
    count: Annotated[int | None, typer.Option(help="NERSC and ILDG: so many files. By default all.")] = None,
    precision: Annotated[
        int | None, typer.Option(help="NERSC and ILDG: 32 bits, the default, or 64.")
    ] = None,
    rows: Annotated[int | None, typer.Option(help="NERSC and ILDG: N, the default, or N - 1.")] = None,
) -> None:
    """Write a run's samples and weights in another format."""
    run, couplings = nelsa.open(path, "cpu"), options.one_point(at)
    written = nelsa.export(
        run,
        out,
        at=couplings,
        unchecked=unchecked,
        overwrite=overwrite,
        count=count,
        precision=precision,
        rows=rows,
    )
    result = nelsa.estimate([run], [couplings], "importance")[0]
    typer.echo(f"Wrote {written}.")
    show_verdict(result)
    options.exit_if_unreliable(result.verdict)
