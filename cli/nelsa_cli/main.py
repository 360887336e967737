"""The entry point: lists the commands, and turns errors into messages."""

import logging
from importlib import metadata
from typing import Annotated

import typer

from nelsa import InputError, RunError
from nelsa_cli import catalogue, work

app = typer.Typer(
    help="Neural samplers for lattice models. Try: nelsa run ising",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    work.run,
    work.train,
    work.sample,
    work.estimate,
    work.histogram,
    catalogue.init,
    catalogue.plugins,
    catalogue.describe,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"nelsa {metadata.version('nelsa')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    logging.basicConfig(format="Warning: %(message)s")


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 when done, 1 when work failed, 2 for bad input, and 3 for an unreliable verdict."""
    try:
        app(arguments, prog_name="nelsa")
    except (InputError, RunError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise SystemExit(2 if isinstance(error, InputError) else 1) from None
