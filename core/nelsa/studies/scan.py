"""`scan`, which runs a recipe over a grid of settings and writes the table of results."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from nelsa.recipes.inputs import PathName
from nelsa.recipes.recipe import RecipeSource
from nelsa.runtime import interrupts
from nelsa.runtime.devices import choose_device
from nelsa.runtime.errors import InputError, spelling
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.progress import Observer, silent
from nelsa.studies.crossing import observable_names
from nelsa.studies.defaults import is_study
from nelsa.studies.folder import Folder
from nelsa.studies.outcome import SIZE_AXES, Scan, known_observable, pairs_of_sizes
from nelsa.studies.plan import Plan
from nelsa.studies.points import FEWEST_SIZES, points_of
from nelsa.studies.processes import run_in_processes, usual_jobs
from nelsa.studies.slurm import JobArray
from nelsa.studies.work import Stops

_log = logging.getLogger("nelsa")


def scan(
    recipe: RecipeSource,
    over: Mapping[str, Sequence[Any]],
    out: PathName,
    *,
    overrides: Iterable[str] = (),
    overwrite: bool = False,
    crossing: str | None = None,
    warm: bool = True,
    jobs: int | None = 1,
    slurm: Mapping[str, str] | None = None,
    wait: bool = True,
    device: str = "auto",
    observer: Observer = silent,
) -> Scan:
    """Runs the recipe at every combination of the values `over`, with one run file each in the folder `out`.

    The same call continues it, and other values extend it. The table of all the folder's points is saved as
    `table.csv`. Runs of other settings, and a table from elsewhere, are refused unless `overwrite`.

    With `warm`, each point starts from the network of the one before it along the longest axis of a coupling.
    `slurm` holds options for sbatch. `crossing` names the observable that `Scan.crossings` will be asked for,
    so that a mistake shows before the work. With `jobs=None`, the Markov chains of a scaling study get a
    process for each core.
    """
    points = points_of(over)
    if ProcessGroup.of_launcher(torch.device("cpu")).size > 1:
        raise InputError(
            "A scan shares out its points by itself. Start one process, without torchrun or srun -n, and use "
            "--jobs or --slurm."
        )
    plan = Plan(recipe, list(overrides), Folder(Path(out), overwrite))
    couplings = next(plan.lattices(points)).couplings
    varied = {name: spelling(name.rpartition(".")[2], couplings) for name in over if len(over[name]) > 1}
    candidates = (name for name, each in varied.items() if each in couplings)
    axis = max(candidates, key=lambda name: len(over[name]), default=None)
    if crossing is not None:
        known_observable(crossing, map(observable_names, plan.lattices(points)))
        pairs_of_sizes([(point, None) for point in points], axis)
    # A setting such as a dilution is no coupling of the lattice, and can be scaled in all the same.
    has_coupling = any(isinstance(value, float) for name in varied for value in over[name])
    sizes = {str([each[name] for name in each if name.casefold() in SIZE_AXES]): each for each in points}
    study = (
        bool(axis or has_coupling)
        and len(sizes) >= FEWEST_SIZES
        and is_study(plan.lattices(list(sizes.values()), strict=False))
    )
    filled_in, chains = plan.fill_in(points, study), plan.has_only_chains(points)
    if jobs is None:
        jobs = (
            usual_jobs() if study and chains and slurm is None and choose_device(device).type == "cpu" else 1
        )
    observables = (each for found in plan.recipes(points) for each in (found.observables or {}).values())
    if (jobs > 1 or slurm is not None) and any(each.function and not each.file for each in observables):
        raise InputError(
            "Other processes cannot get a Python callable. Put it in a file, as in 'mine.py:stripes'."
        )
    # The GPUs that matter to a Slurm job are those of its own node.
    array, device = (None, str(choose_device(device))) if slurm is None else (JobArray(slurm), device)
    plan.claim(points)
    if filled_in:
        _log.info("For a scaling study, the scan sets %s.", ", ".join(filled_in))

    lines = plan.lines(points, axis if warm else None, device)
    with interrupts.deferred():
        stops: Stops = {}
        if array is not None:
            stops = array.run(lines, plan.folder.path.resolve() / "slurm", wait)
        elif jobs > 1:
            # Larger lattices usually come last. They start first, so that none runs alone at the end.
            stops = run_in_processes(plan.shares(points, jobs, device) if chains else lines[::-1], jobs)
        else:
            for line in lines:
                line.run(observer)
        # NFS remembers that a file was absent, until its folder is read again.
        os.listdir(out)  # noqa: PTH208
        done = Scan([plan.read(point, stops) for point in points], axis, varied.get(axis or ""))
        others = [plan.read(point, {}) for point in plan.folder.other_points(points) if plan.owns(point)]
        plan.folder.write_table(Scan(others + done.points).rows())
    return done
