"""The entry point: lists the commands, and turns errors into messages."""

import atexit
import gc
import logging
import sys
from collections.abc import Callable
from functools import wraps
from importlib import metadata
from typing import Annotated, Any

import typer

from nelsa import InputError, Interrupted, RunError, keep_freed_memory
from nelsa.runtime.launcher import follow_launcher
from nelsa.runtime.memory import reporting_exhaustion
from nelsa_cli import analysis, catalogue, correlations, derived, new_plugin, scaling, scanning, work
from nelsa_cli.display import is_leader

# The commands that train or sample, which take their ranks and threads from torchrun or srun.
LAUNCHED = ("run", "train", "sample", "scan")
# Python's default is 2,000.
COLLECT_AFTER_OBJECTS = 100_000

app = typer.Typer(
    help="Neural samplers for lattice models. Try: nelsa run ising",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _reporting_signals(command: Callable[..., None]) -> Callable[..., None]:
    """Prints which signal stopped the command, and exits with its status. Typer would assume Ctrl-C."""

    @wraps(command)
    def wrapped(*arguments: Any, **options: Any) -> None:
        try:
            command(*arguments, **options)
        except Interrupted as stop:
            typer.echo(str(stop), err=True)
            raise typer.Exit(128 + stop.number) from None

    return wrapped


for command in (
    work.run,
    work.train,
    work.sample,
    work.estimate,
    work.histogram,
    derived.difference,
    derived.mass,
    correlations.correlations,
    analysis.diagnose,
    analysis.report,
    scanning.scan,
    scaling.scaling,
    analysis.import_,
    analysis.export,
    catalogue.init,
    catalogue.plugins,
    catalogue.describe,
    new_plugin.new_plugin,
):
    app.command(command.__name__.strip("_").replace("_", "-"))(_reporting_signals(command))


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if is_leader():
            print("Warning: " * (record.levelno >= logging.WARNING) + record.getMessage(), file=sys.stderr)


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"nelsa {metadata.version('nelsa')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_version)] = False,
) -> None:
    notices = logging.getLogger("nelsa")
    notices.handlers[:] = [_Notices()]
    notices.setLevel(logging.INFO)


def _spare_the_collector() -> None:
    """torch and numba leave many lasting objects, which Python would search for cycles again and again."""
    gc.set_threshold(COLLECT_AFTER_OBJECTS)
    atexit.register(gc.freeze)


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 when done, 1 when work failed, 2 for bad input, and 3 for an unreliable verdict."""
    words = sys.argv[1:] if arguments is None else arguments
    keep_freed_memory()
    if arguments is None:
        _spare_the_collector()
    try:
        with reporting_exhaustion():
            if words and words[0] in LAUNCHED:
                follow_launcher(words)
            app(arguments, prog_name="nelsa")
    except (InputError, RunError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise SystemExit(2 if isinstance(error, InputError) else 1) from None
