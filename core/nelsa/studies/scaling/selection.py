"""Reads a scan for scaling: its runs, their sizes, and the coupling that it varies."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nelsa.analysis.ensembles import CheckedEnsemble
from nelsa.analysis.results import Result
from nelsa.recipes.inputs import PathName
from nelsa.runs.disorder.run import DisorderRun
from nelsa.runs.run import Run
from nelsa.runtime.errors import InputError, spelling, suggest
from nelsa.storage.reading import reading
from nelsa.studies.folder import UNFINISHED, Folder, failure_file
from nelsa.studies.outcome import Scan, ScanPoint
from nelsa.studies.points import FEWEST_SIZES, SIZE

FEWEST_COUPLINGS, FEWEST_WITHOUT_REWEIGHTING = 2, 4
POINTS_OF_A_SPAN = 13
EXAMPLE = "nelsa scan RECIPE --over beta=0.43:0.45:5 --over L=8,12,16,24,32"

#: By the name of a setting: its value, a list of values, or their range as a pair.
Where = Mapping[str, Any]


@dataclass(eq=False)
class Member:
    """A finished run of the scan."""

    run: Run
    point: ScanPoint
    size: int = 0
    coupling: float = math.nan

    @cached_property
    def result(self) -> Result:
        found = self.point.result or self.run.result
        # The curves are always reweighted, whatever the recipe's estimator makes of the samples.
        return self.run.estimate("importance") if found.label else found

    @cached_property
    def ensemble(self) -> CheckedEnsemble:
        return self.run.ensemble()

    @property
    def settings(self) -> dict[str, Any]:
        """Those of its lattice, and the axes of the scan."""
        axes = {name.removeprefix("lattice."): value for name, value in self.point.settings.items()}
        own = self.run.recipe.lattice.settings
        return {SIZE: self.run.lattice.extents[0]} | own | {spelling(k, [SIZE, *own]): axes[k] for k in axes}


@dataclass
class Study:
    members: list[Member]
    coupling: str
    #: The axes of the lattice that grow.
    axes: list[int]
    #: Why a point is not used, by the name of its file.
    left_out: dict[str, str]

    @property
    def dimension(self) -> int:
        return len(self.axes)

    @property
    def by_size(self) -> dict[int, list[Member]]:
        """Both the sizes and their couplings rise."""
        found: dict[int, list[Member]] = {}
        for each in sorted(self.members, key=lambda each: (each.size, each.coupling)):
            found.setdefault(each.size, []).append(each)
        return found

    @property
    def has_spans(self) -> bool:
        """Whether each run covers a range of the coupling by itself, as a disorder average does."""
        return self.members[0].run.recipe.disorder is not None and self.coupling == "beta"

    @property
    def span(self) -> tuple[float, float]:
        """The range of the coupling that was scanned."""
        runs = [
            each.run
            for each in self.by_size[max(self.by_size)]
            if self.has_spans and isinstance(each.run, DisorderRun)
        ]
        ends = [*(each.coupling for each in self.members), *(end for run in runs for end in run.span)]
        return min(ends), max(ends)

    @cached_property
    def results(self) -> dict[int, list[tuple[float, Result]]]:
        """For each size, its couplings and results. A lone run that spans a range gives several."""
        found = {}
        for size, own in self.by_size.items():
            found[size] = [(each.coupling, each.result) for each in own]
            if self.has_spans and len(own) == 1 and isinstance(run := own[0].run, DisorderRun):
                betas = np.linspace(*run.span, POINTS_OF_A_SPAN).tolist()
                found[size] = [(beta, run.estimate(beta=beta)) for beta in betas]
        return found

    @cached_property
    def reported(self) -> list[str]:
        """The observables of the smallest lattices, which are the quickest to ask."""
        smallest = self.by_size[min(self.by_size)]
        return list(dict.fromkeys(name for each in smallest for name in each.result.observables))

    def require_enough(self) -> None:
        if any(each.run.lattice.has_disorder and each.run.recipe.disorder is None for each in self.members):
            raise InputError(
                "Each run of the scan is one instance of a disordered model, and single instances do not "
                "scale. Add a [disorder] table to the recipe."
            )
        if len(sizes := self.by_size) < FEWEST_SIZES:
            raise InputError(
                f"The scan is too small to fit: scaling needs {FEWEST_SIZES} sizes or more, and it has "
                f"{len(sizes)}.{self._unfinished()} Add sizes, as in: {EXAMPLE}"
            )
        if self.has_spans:
            return
        run = self.members[0].run
        fewest = FEWEST_COUPLINGS if self.coupling in run.lattice.reweightable else FEWEST_WITHOUT_REWEIGHTING
        if sum(len({each.coupling for each in own}) >= fewest for own in sizes.values()) < FEWEST_SIZES:
            what = f"values of {self.coupling}" if self.coupling else "values of a coupling"
            raise InputError(
                f"The scan is too small to fit: scaling needs {fewest} or more {what} for each of "
                f"{FEWEST_SIZES} sizes.{self._unfinished()} Add some, as in: {EXAMPLE}"
            )

    def _unfinished(self) -> str:
        return f" {len(self.left_out)} of its points have failed or are unfinished." * bool(self.left_out)


def read_study(source: Scan | PathName, where: Where | None = None) -> Study:
    """Opens the runs, but reads none of their samples."""
    members, left_out = [], {}
    for point in source.points if isinstance(source, Scan) else _points_in(Path(source)):
        if point.failure is None and (run := Run(point.path, "cpu")).finished and run.n:
            members.append(Member(run, point))
        else:
            left_out[point.path.name] = point.failure or UNFINISHED
    if not members:
        raise InputError(f"The scan has no finished run. Make one first, as in: {EXAMPLE}")
    for name, wanted in (where or {}).items():
        members = _selected(members, name, wanted)
    coupling, axes = _varied_coupling(members), _growing_axes(members)
    for each in members:
        each.size = each.run.lattice.extents[axes[0] if axes else 0]
        each.coupling = float((each.settings | each.run.at).get(coupling, math.nan))
    return Study(members, coupling, axes, left_out)


def _points_in(path: Path) -> list[ScanPoint]:
    """Those that scans have recorded there. Without a record, every run in the folder is one."""
    if not path.is_dir():
        raise InputError(f"There is no folder {path}. Name that of a scan, as made by: {EXAMPLE}")
    folder = Folder(path, overwrite=False)
    points = [ScanPoint(each, folder.run_file(each)) for each in folder.recorded_points()]
    for point in points:
        if failure_file(point.path).is_file():
            point.failure = failure_file(point.path).read_text(encoding="utf-8")
        elif not point.path.is_file():
            point.failure = UNFINISHED
    return points or [ScanPoint({}, each) for each in sorted(path.glob("*.h5"))]


def _selected(members: list[Member], name: str, wanted: Any) -> list[Member]:
    known = {key: None for each in members for key in each.settings}
    if (key := spelling(name.removeprefix("lattice."), known)) not in known:
        raise InputError(f"The scan has no setting '{name}' to select by. {suggest(name, known)}")

    def matches(value: Any) -> bool:
        if isinstance(wanted, tuple) and len(wanted) == 2:
            return isinstance(value, int | float) and min(wanted) <= value <= max(wanted)
        return value == wanted or (isinstance(wanted, list | tuple) and value in wanted)

    if not (kept := [each for each in members if matches(each.settings.get(key))]):
        values = dict.fromkeys(str(each.settings.get(key)) for each in members)
        raise InputError(f"No run of the scan has that {key}. Choose from: {', '.join(values)}.")
    return kept


def _varied_coupling(members: Sequence[Member]) -> str:
    """The one setting of the lattice, apart from its shape, in which the runs differ."""
    recipes = [each.run.recipe for each in members]
    if len({(each.lattice.name, each.disorder is None) for each in recipes}) > 1:
        raise InputError("The folder holds runs of different models. Give each scan a folder of its own.")
    # A setting that no recipe gave was filled in, perhaps from the coupling or the size.
    given = {key.casefold() for each in members for key in _requested_settings(each.run)} - {"shape", "seed"}
    settings = [each.lattice.settings for each in recipes]
    names = dict.fromkeys(name for each in settings for name in each if name.casefold() in given)
    values = {name: {json.dumps(each.get(name), default=str) for each in settings} for name in names}
    varied = sorted((name for name in names if len(values[name]) > 1), key=lambda name: -len(values[name]))
    couplings = [name for name in varied if all(isinstance(each.get(name), float) for each in settings)]
    if others := [name for name in varied if name not in couplings[:1]]:
        raise InputError(
            f"The runs differ in {' and '.join(varied)}, but scaling follows one coupling of one model. "
            f"Select runs, as in --where {others[-1]}={min(values[others[-1]]).replace(' ', '')}."
        )
    return couplings[0] if couplings else "beta" * ("beta" in members[0].run.at)


def _requested_settings(run: Run) -> dict[str, Any]:
    with reading(run.path) as file:
        return json.loads(file.attrs.get("request", file.attrs["recipe"]))["lattice"]


def _growing_axes(members: Sequence[Member]) -> list[int]:
    shapes = sorted({each.run.lattice.extents for each in members})
    if len(set(map(len, shapes))) == 1:
        axes = np.flatnonzero(np.ptp(shapes, 0))
        grown = np.array(shapes)[:, axes]
        if all((np.outer(each, grown[0]) == np.outer(grown[0], each)).all() for each in grown):
            return axes.tolist()
    named = ", ".join(" x ".join(map(str, each)) for each in shapes)
    raise InputError(f"Scaling needs lattices of one aspect ratio, and these have the shapes {named}.")
