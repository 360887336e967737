"""Chooses the figures that suit a run, and saves them as files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from nelsa.figures import runs, weights
from nelsa.figures.canvas import Figure, Source, diagnosis_of
from nelsa.recipes.inputs import PathName
from nelsa.runtime import interrupts
from nelsa.runtime.errors import InputError
from nelsa.storage.staging import replacing

FORMATS = ("png", "pdf")


class Captioned(NamedTuple):
    name: str
    caption: str
    figure: Figure


def of_run(source: Source) -> Iterator[Captioned]:
    found = diagnosis_of(source)
    chosen: list[Any] = [weights.weight_tail, weights.support]
    if found.run is not None:
        chain, trained = found.ensemble.serial, len(found.run.history().get("step", ())) > 0
        of_weights = [*chosen, weights.densities, weights.weights_against, weights.quotient]
        chosen = [runs.training] if trained and not chain else []
        chosen.extend([runs.histograms, runs.running_estimate, *([runs.history] if chain else of_weights)])
        if found.run.recipe.sample.configurations:
            chosen.append(runs.configurations)
    return (Captioned(draw.__name__, draw.__doc__, draw(found)) for draw in chosen)


def save_all(
    figures: Iterable[Captioned],
    folder: PathName,
    form: str = "png",
    overwrite: bool = False,
    inputs: Sequence[PathName] = (),
) -> list[Path]:
    """Saves each figure. No file is replaced until all are drawn, and none of `inputs` ever is."""
    if (form := form.casefold()) not in FORMATS:
        raise InputError(f"Figures cannot be saved as '{form}'. Choose from: {', '.join(FORMATS)}.")
    paths = []
    with interrupts.deferred(), ExitStack() as drafts:
        for name, _, figure in figures:
            paths.append(Path(folder, f"{name}.{form}"))
            draft = drafts.enter_context(replacing(paths[-1], overwrite, inputs))
            figure.savefig(draft, format=form, dpi=200)
            interrupts.check()
    return paths
