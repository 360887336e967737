"""A scan, from its axes to its table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch

from nelsa import interrupts
from nelsa.errors import InputError, RunError, suggest
from nelsa.exporting import write_table
from nelsa.inputs import Inputs
from nelsa.progress import Observer, silent
from nelsa.recipe import RecipeSource, load_recipe
from nelsa.resources import choose_device
from nelsa.results import Result
from nelsa.runs import PathName, Run
from nelsa.scans.crossing import Crossing, crossing
from nelsa.scans.launch import run_in_processes, submit_to_slurm
from nelsa.scans.points import SIZE, Point, file_stem, lines_of, overrides_of, points_of
from nelsa.scans.work import Line
from nelsa.settings import build
from nelsa.tables import spelling
from nelsa.team import Team


@dataclass
class ScanPoint:
    """It has a `result`, or else a `failure` that says why not."""

    settings: Point
    path: Path
    result: Result | None = None
    failure: str | None = None


@dataclass
class Scan:
    points: list[ScanPoint]
    #: The axis along which points start from each other, and the lattice's name for it.
    axis: str | None
    coupling: str | None

    def rows(self) -> list[dict[str, Any]]:
        """One for each point and observable."""
        found = []
        for point in self.points:
            own = point.result.rows() if point.result else [{"verdict": "failed", "reason": point.failure}]
            found += [point.settings | row | {"file": point.path.name} for row in own]
        return found

    def crossings(self, observable: str = "binder") -> list[Crossing]:
        """Between successive sizes, with seeds averaged. Other axes are kept apart."""
        families: dict[str, dict[str, list[Result]]] = {}
        for point in (each for each in self.points if each.result):
            labels = {name: f"{name}={value}" for name, value in point.settings.items() if name != self.axis}
            sizes = [
                labels.pop(name)
                for name in list(labels)
                if name.casefold() in (SIZE.casefold(), "shape", "lattice.shape")
            ]
            rest = [label for name, label in labels.items() if name.casefold() != "seed"]
            assert point.result is not None
            families.setdefault(str(rest), {}).setdefault(", ".join(sizes + rest), []).append(point.result)
        known = {name: None for point in self.points if point.result for name in point.result.observables}
        if (observable := spelling(observable, known)) not in known:
            raise InputError(f"The scan has no observable '{observable}'. {suggest(observable, known)}")
        pairs = [pair for lines in families.values() for pair in pairwise(lines.items())]
        if self.coupling is None or not pairs:
            raise InputError(
                "A crossing needs a coupling and two sizes, as in --over beta=0.43:0.45:5 --over L=8,16."
            )
        return [
            Crossing((a, b), crossing(one, other, observable, self.coupling))
            for (a, one), (b, other) in pairs
        ]


def scan(
    recipe: RecipeSource,
    over: Mapping[str, Sequence[Any]],
    out: PathName,
    *,
    overrides: Iterable[str] = (),
    warm: bool = True,
    jobs: int = 1,
    slurm: Mapping[str, str] | None = None,
    wait: bool = True,
    device: str = "auto",
    observer: Observer = silent,
) -> Scan:
    """Runs the recipe at every combination of the values `over`, with one run file each in the folder `out`.

    The same call continues it. With `warm`, each point starts from the network of the one before it along the
    longest axis of a coupling. `slurm` holds options for sbatch. The table is also saved as `table.csv`.
    """
    folder, overrides, points = Path(out), list(overrides), points_of(over)
    if Team.of_launcher(torch.device("cpu")).size > 1:
        raise InputError(
            "A scan shares out its points by itself. Start it without torchrun, and use --jobs or --slurm."
        )
    base = load_recipe(recipe, overrides)
    dimensions = (
        len(shape)
        if isinstance(shape := base.lattice.settings.get(spelling("shape", base.lattice.settings)), list)
        else 2
    )
    settings = {file_stem(point): [*overrides, *overrides_of(point, dimensions)] for point in points}
    couplings = _couplings(recipe, settings.values())
    varied = {name: spelling(name.rpartition(".")[2], couplings) for name in over if len(over[name]) > 1}
    axis = max(
        (name for name, each in varied.items() if each in couplings),
        key=lambda name: len(over[name]),
        default=None,
    )
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{out} is a file. Name a folder for the scan's runs.")
    if slurm is None:
        choose_device(device)
        folder.mkdir(parents=True, exist_ok=True)

    source = (
        recipe
        if isinstance(recipe, Mapping)
        else str(Path(recipe).resolve() if Path(recipe).is_file() else recipe)
    )
    lines = [
        Line(
            source,
            [
                (str(folder.resolve() / f"{file_stem(point)}.h5"), settings[file_stem(point)])
                for point in line
            ],
            device,
        )
        for line in lines_of(points, axis if warm and base.train.start is None else None)
    ]
    with interrupts.deferred():
        if slurm is not None:
            submit_to_slurm(lines, folder.resolve(), slurm, wait)
        elif jobs > 1:
            # Larger lattices usually come last, and should not be left to run alone.
            run_in_processes(lines[::-1], jobs)
        else:
            for line in lines:
                line.run(observer)
        done = Scan(
            [_read(point, folder / f"{file_stem(point)}.h5") for point in points],
            axis,
            varied.get(axis or ""),
        )
    write_table(done.rows(), folder / "table.csv", overwrite=True)
    return done


def _couplings(recipe: RecipeSource, settings: Iterable[list[str]]) -> dict[str, float]:
    """Those of the first point that makes a lattice. If none does, the fault is the scan's own."""
    inputs, faults = Inputs(Path() if isinstance(recipe, Mapping) else Path(recipe).parent), []
    for overrides in settings:
        try:
            return build("lattice", load_recipe(recipe, overrides).lattice, inputs)[0].couplings
        except InputError as error:
            faults.append(error)
    raise faults[0]


def _read(settings: Point, path: Path) -> ScanPoint:
    if (failure := path.with_suffix(".error")).exists():
        return ScanPoint(settings, path, failure=failure.read_text(encoding="utf-8"))
    try:
        if path.exists() and (run := Run(path, "cpu")).finished and run.n:
            return ScanPoint(settings, path, run.result)
    except (InputError, RunError) as error:
        return ScanPoint(settings, path, failure=str(error))
    return ScanPoint(
        settings, path, failure="It is unfinished. Repeat the command, once no job is working on it."
    )
