"""Saves figures in several formats, each with its data as CSV."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from nelsa.figures.canvas import Figure, write_picture
from nelsa.figures.plotted import write_csv
from nelsa.figures.style import Width, millimetres
from nelsa.recipes.inputs import PathName
from nelsa.runtime import interrupts
from nelsa.runtime.errors import InputError
from nelsa.storage.staging import replacing

FORMATS = ("pdf", "svg", "png")

Formats = str | Sequence[str]


class Captioned(NamedTuple):
    #: The name of its files, without their endings.
    name: str
    caption: str
    figure: Figure


def check_options(form: Formats, width: Width | None = None) -> list[str]:
    """Refuses a wrong format or width, so that a command can do so before its work. Returns the formats."""
    if width is not None:
        millimetres(width)
    given = form.split(",") if isinstance(form, str) else form
    forms = list(dict.fromkeys(str(each).strip().casefold() for each in given))
    for each in forms or [""]:
        if each not in FORMATS:
            raise InputError(f"Figures cannot be saved as '{each}'. Choose from: {', '.join(FORMATS)}.")
    return forms


def save(
    figure: Any,
    path: PathName,
    form: Formats | None = None,
    *,
    width: Width | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Writes `path`.pdf, `path`.svg and `path`.csv, or the CSV and the format that `path` ends in."""
    path = Path(path)
    ending = path.suffix[1:].casefold()
    name, usual = (path.stem, [ending]) if ending in FORMATS else (path.name, ["pdf", "svg"])
    if not name:
        raise InputError(f"'{path}' is no name for a figure. Give one such as figures/binder.")
    return save_all([Captioned(name, "", figure)], path.parent, form or usual, overwrite, width=width)


def save_all(
    figures: Iterable[Captioned],
    folder: PathName,
    form: Formats = FORMATS,
    overwrite: bool = False,
    inputs: Sequence[PathName] = (),
    *,
    width: Width | None = None,
) -> list[Path]:
    """Saves each figure and its CSV. No file is replaced until all are drawn, and no input ever is."""
    forms, paths = check_options(form, width), list[Path]()
    with interrupts.deferred(), ExitStack() as drafts:
        for name, _, figure in figures:
            with _at_width(figure, width):
                for ending in (*forms, "csv"):
                    paths.append(Path(folder, f"{name}.{ending}"))
                    draft = drafts.enter_context(replacing(paths[-1], overwrite, inputs))
                    if ending == "csv":
                        write_csv(figure, draft)
                    else:
                        write_picture(figure, draft, format=ending)
                    interrupts.check()
    return paths


@contextmanager
def _at_width(figure: Any, width: Width | None) -> Iterator[None]:
    """The figure has its former size again after the block."""
    if width is None:
        yield
        return
    if not isinstance(figure, Figure):
        raise InputError("Only nelsa's figures take a width. Size your own with set_size_inches.")
    former, inches = figure.width, figure.get_size_inches()
    figure.set_width(width)
    try:
        yield
    finally:
        figure.set_width(former)
        figure.set_size_inches(*inches)
