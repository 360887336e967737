"""The arguments and options that several commands share, and the exit status for a bad verdict."""

from pathlib import Path
from typing import Annotated, Any

import typer

import nelsa
from nelsa.recipes.couplings import parse_couplings

Recipe = Annotated[str, typer.Argument(metavar="RECIPE", help="A TOML file, or a bundled recipe's name.")]
RunFile = Annotated[Path, typer.Argument(metavar="RUN.h5")]
RunFiles = Annotated[list[Path], typer.Argument(metavar="RUN.h5...")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change the recipe, as in train.seconds=30. Repeatable."),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace the output, once the new one is complete.")
]
Device = Annotated[str, typer.Option(help="auto (CUDA when there is one), cpu, cuda or cuda:N.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")]
Unchecked = Annotated[bool, typer.Option("--unchecked", help="Also show numbers that cannot be trusted.")]
At = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="Other couplings, as in beta=0.45. Repeatable.")
]
Errors = Annotated[
    list[str] | None,
    typer.Option(
        "--error", metavar="NAME=VALUE", help="Work until this error, as in energy=1e-4. Repeatable."
    ),
]
Figures = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Save each figure in this folder.")]


def out(description: str) -> Any:
    return typer.Option("--out", "-o", help=description)


def one_point(at: list[str] | None) -> dict[str, float]:
    couplings, *more = parse_couplings(at or ())
    if more:
        raise nelsa.InputError("This command takes one set of couplings. Give one value for each.")
    return couplings


def read_errors(texts: list[str] | None) -> dict[str, float]:
    errors = {}
    for text in texts or ():
        name, _, value = text.partition("=")
        try:
            errors[name.strip()] = float(value)
        except ValueError:
            raise nelsa.InputError(f"Cannot read the error '{text}'. Write it as in energy=1e-4.") from None
    return errors


def with_errors(overrides: list[str] | None, texts: list[str] | None) -> list[str]:
    """Errors on the command line are the overrides sample.errors.NAME=VALUE."""
    return [
        *(overrides or ()),
        *(f"sample.errors.{name}={value}" for name, value in read_errors(texts).items()),
    ]


def exit_if_unreliable(*verdicts: str) -> None:
    if "unreliable" in verdicts:
        raise typer.Exit(3)
