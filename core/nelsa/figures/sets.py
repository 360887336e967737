"""Chooses the figures that suit a run."""

from collections.abc import Iterator
from typing import Any

from nelsa.figures import pictures, runs, weights
from nelsa.figures.disorder import of_disorder
from nelsa.figures.saving import Captioned
from nelsa.figures.sources import Source, diagnosis_of, opened
from nelsa.runs.disorder.run import DisorderRun


def of_run(source: Source) -> Iterator[Captioned]:
    """The figures that suit a run, a disorder average or bare weights, drawn one at a time."""
    if isinstance(source := opened(source), DisorderRun):
        return of_disorder(source)
    found = diagnosis_of(source)
    chosen: list[Any] = [weights.weight_tail, weights.support]
    if found.run is not None:
        chain, trained = found.ensemble.serial, len(found.run.history().get("step", ())) > 0
        of_weights = [*chosen, weights.densities, weights.weights_against, weights.quotient]
        chosen = [runs.training] if trained and not chain else []
        chosen.extend([runs.histograms, runs.running_estimate, *([runs.history] if chain else of_weights)])
        if found.run.recipe.sample.configurations:
            chosen.append(pictures.configurations)
    return (Captioned(draw.__name__, draw.__doc__, draw(found)) for draw in chosen)
