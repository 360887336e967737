"""Prints progress to standard error, and results to standard output."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column, Table

import nelsa
from nelsa.runtime.launcher import launched_rank
from nelsa.runtime.progress import Observer

SECONDS_BETWEEN_LOG_LINES = 30
VERDICT_COLOURS = {"ok": "green", "heavy-tailed": "yellow", "biased": "yellow", "unreliable": "red"}


def console(stderr: bool = False) -> Console:
    """A console that prints users' text as it is, never as markup."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def is_leader() -> bool:
    """Whether this process prints. Under torchrun or srun, only rank 0 does."""
    return launched_rank() in (None, 0)


@contextmanager
def live_progress() -> Iterator[Observer]:
    """An observer that shows progress bars on a terminal, and writes an occasional line to a log file."""
    screen = console(stderr=True) if is_leader() else Console(quiet=True)
    phase, ess = TextColumn("{task.description:<6}"), TextColumn("{task.fields[ess]}")
    columns = phase, BarColumn(), TaskProgressColumn(), ess, TimeRemainingColumn(elapsed_when_finished=True)
    bars = Progress(*columns, console=screen, refresh_per_second=4)
    tasks: dict[str, TaskID] = {}
    logged = time.monotonic()

    def observe(progress: nelsa.Progress) -> None:
        nonlocal logged
        ess = "" if progress.ess is None else f"ESS {progress.ess:.3f}"
        if progress.phase not in tasks:
            tasks[progress.phase] = bars.add_task(progress.phase, total=1, ess=ess)
        elif progress.fraction < bars.tasks[tasks[progress.phase]].completed:
            bars.reset(tasks[progress.phase], ess=ess)
        bars.update(tasks[progress.phase], completed=progress.fraction, ess=ess)
        if screen.is_terminal:
            bars.start()
        elif progress.fraction == 1 or time.monotonic() - logged > SECONDS_BETWEEN_LOG_LINES:
            logged, left = time.monotonic(), bars.tasks[tasks[progress.phase]].time_remaining
            remaining = f"  {left} s left" if left else ""
            screen.print(f"{progress.phase} {progress.fraction:.0%}  {ess}{remaining}")

    try:
        yield observe
    finally:
        if bars.live.is_started:
            bars.stop()


def show_results(
    results: Sequence[nelsa.Result],
    runs: Sequence[nelsa.Run],
    seconds: dict[str, float],
    as_json: bool,
    brief: bool = False,
) -> None:
    files = [str(run.path) for run in runs]
    if as_json:
        document = {"results": [result.as_dict() for result in results], "seconds": seconds, "files": files}
        print(
            json.dumps({"method": runs[0].method, "choices": runs[0].choices()} | document, allow_nan=False)
        )
        return
    screen = console()
    if brief:
        _show_side_by_side(results)
    for result in () if brief else results:
        screen.print(f"\n{runs[0].title(result.at)}", style="bold")
        if result.label:
            screen.print(result.label, style="yellow")
        screen.print(_table(result), _summary(result))
        show_verdict(result)
    for run in (each for each in runs if not each.finished):
        screen.print(f"{run.path} is unfinished; these are the samples that it has so far.", style="yellow")
    times = ", ".join(f"{phase} {spent:.1f} s" for phase, spent in seconds.items())
    method = f" ({runs[0].method})" if runs[0].choices() else ""
    screen.print(f"\n{', '.join(files)}{method}: {times}", style="dim", soft_wrap=True)


def _summary(result: nelsa.Result) -> str:
    found = result.diagnostics
    if "instances" not in found:
        return result.summary()
    sweeps = (
        f", median {found['median_sweeps']:,.0f} sweeps, most {found['most_sweeps']:,}"
        if "most_sweeps" in found
        else ""
    )
    return f"average over {result.n:,} instances{sweeps}"


def _show_side_by_side(results: Sequence[nelsa.Result]) -> None:
    first, screen = results[0], console()
    varied = [name for name in first.at if any(each.at[name] != first.at[name] for each in results)]
    varied = varied or list(first.at)
    table, notes = Table(*varied, *first.observables, "verdict", box=box.SIMPLE_HEAD), []
    for result in results:
        at = [f"{result.at[name]:.10g}" for name in varied]
        table.add_row(*at, *map(str, result.observables.values()), result.verdict)
        notes += [f"At {', '.join(at)}: {line}" for line in (*result.reasons, *result.remarks())]
    screen.print(*filter(None, [first.label]), table, *notes, sep="\n")


def show_verdict(result: nelsa.Result) -> None:
    screen = console()
    screen.print(f"Verdict: {result.verdict}", style=f"bold {VERDICT_COLOURS[result.verdict]}")
    for line in (*result.reasons, *result.remarks()):
        screen.print(line)


def show_histogram(found: nelsa.Histogram, observable: str, quantity: str, as_json: bool) -> None:
    values, raw = found.values.tolist(), found.raw.tolist()
    logs, errors = ([None if math.isnan(x) else float(x) for x in v] for v in (found.log_weight, found.error))
    if as_json:
        document = {"observable": observable, "values": values, "raw": raw, quantity: logs, "error": errors}
        print(json.dumps(document | {"reasons": found.reasons}, allow_nan=False))
        return
    table, screen = Table(observable, "share of samples", quantity, box=box.SIMPLE_HEAD), console()
    for value, share, log, error in zip(values, raw, logs, errors, strict=True):
        table.add_row(f"{value:z.8g}", f"{share:.3g}", str(nelsa.Observable(log, error)))
    screen.print(table, *found.reasons, sep="\n")


def _table(result: nelsa.Result) -> Table:
    (first, *others), *rows = result.cells()
    table = Table(first, *(Column(header, justify="right") for header in others), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    return table
