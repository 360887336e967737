"""The options of the commands that save figures."""

from typing import Annotated

import typer

EVERY_FORMAT = "pdf,svg,png"

Form = Annotated[
    str,
    typer.Option(
        "--format", metavar="pdf,svg,png", help="The figures' formats. Each figure also gets a CSV."
    ),
]
Width = Annotated[
    str,
    typer.Option(metavar="single|double|MM", help="The figures' printed width: 86 mm, 178 mm, or as given."),
]
