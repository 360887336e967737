"""Reads what figures show from a run, a diagnosis or a file."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from nelsa.analysis.results import Result
from nelsa.figures.labels import Label, symbol
from nelsa.recipes.inputs import PathName
from nelsa.runs.diagnosis import Diagnosis, diagnose
from nelsa.runs.run import Run, as_run
from nelsa.runtime.errors import InputError, spelling, suggest

MOST_SAMPLES, MOST_DOTS = 2**20, 4000
# The default observable of a figure is the first of these that the model has.
ORDER_PARAMETERS = ("magnetization", "charge")

Source = Run | Diagnosis | PathName


def diagnosis_of(source: Source) -> Diagnosis:
    return source if isinstance(source, Diagnosis) else diagnose(source)


def opened(source: Source) -> Run | Diagnosis:
    """A file that holds no run may hold bare weights. The diagnosis says so if it does not."""
    if not isinstance(source, Diagnosis):
        with suppress(InputError):
            return as_run(source)
    return diagnosis_of(source)


def run_of(source: Source) -> Run:
    found = opened(source)
    if (run := found if isinstance(found, Run) else found.run) is None:
        raise InputError("This figure needs a run, not bare weights. Make one with `nelsa import`.")
    return run


def label_in(sources: Iterable[Run | Result], name: str, sample: bool = False) -> Label:
    """An observable's symbol. What users defined is plain text, even if some model has a symbol for it."""
    stem = name.partition("[")[0]
    own = (
        stem in each.own if isinstance(each, Result) else each.lattice.own.defines(stem) for each in sources
    )
    return Label(name) if any(own) else symbol(name, sample)


def stored(
    run: Run, name: str | None, preferred: tuple[str, ...] = ORDER_PARAMETERS, whole: bool = False
) -> tuple[str, np.ndarray]:
    """The name and values of an observable or term, in the first samples or spread over the `whole` run."""
    ensemble = run.ensemble()
    first = next(ensemble.chunks())
    columns = {"observables": first.measured, "terms": first.terms}
    groups = {key: group for group in columns for key, values in columns[group].items() if values.dim() == 1}
    name = spelling(name or next((each for each in preferred if each in groups), next(iter(groups))), groups)
    if name not in groups:
        raise InputError(f"No observable '{name}' is stored. {suggest(name, groups)}")
    rows = ensemble.spread_out(MOST_DOTS) if whole else slice(MOST_SAMPLES)
    return name, ensemble.column(f"{groups[name]}/{name}", rows)
