"""Which observables of a scan play which part in its scaling."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nelsa.runtime.errors import InputError, spelling, suggest
from nelsa.studies.scaling.curves import logarithm
from nelsa.studies.scaling.selection import Study

PER_SIZE = "/L"


class Quantity(NamedTuple):
    """A reported observable, as scaling uses it."""

    #: The first of these that a run reports is meant.
    names: tuple[str, ...]
    per_size: bool = False
    times_beta: bool = False
    #: Whether its curve is the logarithm of the squared order parameter.
    order: bool = False

    def name_in(self, reported: Collection[str]) -> str | None:
        return next((name for name in self.names if name in reported), None)

    def scaled(self, rows: np.ndarray, name: str, size: int, at: Mapping[str, float]) -> np.ndarray:
        if self.order:
            return logarithm(rows) * (2 if name in UNSQUARED else 1)
        return rows / size if self.per_size else rows * at["beta"] if self.times_beta else rows


UNSQUARED = ("order_parameter", "abs_magnetization")
MAGNETIC = {
    "binder": Quantity(("order_binder", "binder")),
    "length": Quantity(("correlation_length",), per_size=True),
    "order": Quantity(("order_squared", UNSQUARED[0], "magnetization_squared", UNSQUARED[1]), order=True),
}
GLASSY = {
    "binder": Quantity(("overlap_binder",)),
    "length": Quantity(("overlap_correlation_length",), per_size=True),
    "order": Quantity(("overlap_squared",), order=True),
}
# A model whose magnetic Binder cumulant stays below this does not order magnetically.
MAGNETIC_ORDER = 0.3
STIFFNESS = Quantity(("helicity_modulus",), times_beta=True)


@dataclass
class Parts:
    """The quantities by key: "binder", "length", "order", "stiffness", and those that a user named."""

    quantities: dict[str, Quantity]
    #: The keys of those whose curves cross at the transition. The first is the one that is held fixed.
    dimensionless: list[str]
    #: What each is called in results and figures.
    labels: dict[str, str]


def choose_parts(study: Study, observables: Sequence[str], order: str | None) -> Parts:
    run, reported = study.members[0].run, study.reported
    usual = dict(GLASSY if "overlap_binder" in reported and _is_glass(study) else MAGNETIC)
    if not run.lattice.space.countable and "beta" in run.at:
        # A discrete model's response to an infinitesimal twist is no stiffness.
        usual["stiffness"] = STIFFNESS
    if 0 not in study.axes or study.dimension == 1:
        # The length is measured along the first axis, and means nothing on a graph.
        del usual["length"]
    if order is not None:
        usual["order"] = Quantity((_known(order, reported),), order=True)
    quantities = {key: each for key, each in usual.items() if each.name_in(reported)}
    dimensionless: list[str] = [key for key in ("length", "binder") if key in quantities and not observables]
    for text in observables:
        per_size = text.strip().casefold().endswith(PER_SIZE.casefold())
        name = _known(text.strip()[: -len(PER_SIZE)] if per_size else text, reported)
        key = f"given:{name}{PER_SIZE * per_size}"
        quantities[key] = Quantity((name,), per_size)
        dimensionless += [key] * (key not in dimensionless)
    if not dimensionless:
        raise InputError(
            "This model reports no Binder cumulant and no correlation length. Name a dimensionless "
            f"observable with --observable. {suggest('', reported)}"
        )
    labels = {key: f"{each.name_in(reported)}{PER_SIZE * each.per_size}" for key, each in quantities.items()}
    return Parts(quantities, dimensionless, labels)


def _is_glass(study: Study) -> bool:
    """A diluted magnet has overlaps too, but its largest lattice also orders magnetically somewhere."""
    results = [each.result for each in study.by_size[max(study.by_size)]]
    binders = (each[name].value for each in results if (name := MAGNETIC["binder"].name_in(each.observables)))
    return all((value or 0) < MAGNETIC_ORDER for value in binders)


def _known(name: str, reported: Collection[str]) -> str:
    if (found := spelling(name.strip(), reported)) not in reported:
        raise InputError(f"The scan has no observable '{name}'. {suggest(name, reported)}")
    return found
