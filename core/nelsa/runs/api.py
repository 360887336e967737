"""The entry points of the Python interface: `run`, `train` and `open`."""

from collections.abc import Iterable
from functools import partial

from nelsa.recipes.inputs import PathName
from nelsa.recipes.recipe import RecipeSource
from nelsa.runs.choice import Unpromising, choose, watching
from nelsa.runs.goals import Pursuit
from nelsa.runs.job import Job
from nelsa.runs.remedies import ANOTHER_METHOD, choose_remedy, first_reason
from nelsa.runs.run import CHECKPOINT_SECONDS, Run
from nelsa.runtime import interrupts
from nelsa.runtime.devices import choose_device
from nelsa.runtime.memory import reporting_exhaustion
from nelsa.runtime.progress import Observer, silent


def open(path: PathName, device: str = "auto") -> Run:
    """Open a run file."""
    return Run(path, device)


@reporting_exhaustion()
def train(
    recipe: RecipeSource,
    out: PathName | None = None,
    *,
    overrides: Iterable[str] = (),
    overwrite: bool = False,
    device: str = "auto",
    checkpoint: float = CHECKPOINT_SECONDS,
    observer: Observer = silent,
) -> Run:
    """Train the sampler of a recipe (a file, a bundled name or a dict), and save it in a run file.

    Work is saved every `checkpoint` seconds, and the same call continues it. Without `out`, the file is named
    after the recipe, in the current folder, with a number if that is taken. With `overwrite`, the old file
    stays until the new one is complete.
    """
    job = Job(recipe, overrides, choose_device(device), "train")
    with interrupts.deferred(), job.claiming(out, overwrite):
        done = _trained(job, observer, checkpoint)
    done.path = job.destination.name
    return done


@reporting_exhaustion()
def run(
    recipe: RecipeSource,
    out: PathName | None = None,
    *,
    overrides: Iterable[str] = (),
    overwrite: bool = False,
    device: str = "auto",
    checkpoint: float = CHECKPOINT_SECONDS,
    observer: Observer = silent,
) -> Run:
    """`train`, and then draw the recipe's samples. The estimate is the returned run's `result`.

    With `sample.errors`, it draws until they are reached. If the estimate would be withheld, remedies are
    tried first. A recipe with no sampler and no training settings leaves nelsa to choose the method.
    """
    job = Job(recipe, overrides, choose_device(device), "run")
    with interrupts.deferred(), job.claiming(out, overwrite, partial(choose, job, observer)):
        done, pursuit = _finished(job, observer, checkpoint)
    done.path = job.destination.name
    pursuit.require_reached(done.path)
    return done


def _finished(job: Job, observer: Observer, checkpoint: float) -> tuple[Run, Pursuit]:
    """Trains, draws and applies remedies, until the result stands or nothing is left to try."""
    leader, destination = job.processes.on_leader, job.destination
    while True:
        try:
            done = _trained(job, watching(job, observer), checkpoint)
        except Unpromising as cause:
            job.adopt(leader(partial(choose, job, observer, str(cause))))
            continue
        done.draw_as_planned(destination, job.processes, observer, checkpoint)
        pursuit = done.pursue(job.errors, destination, job.processes, observer, checkpoint, planned=True)
        remedy = leader(partial(choose_remedy, job, done))
        if remedy == ANOTHER_METHOD:
            decision = leader(lambda: choose(job, observer, first_reason(done)))  # noqa: B023
            if decision is None:
                return done, pursuit
            job.adopt(decision, replacing=True)
        elif remedy:
            job.apply(remedy, done)
        else:
            return done, pursuit


def _trained(job: Job, observer: Observer, checkpoint: float) -> Run:
    job.train(observer, checkpoint)
    job.destination.wait_until_visible()
    trained = Run(job.destination.working_name, str(job.device))
    trained.model = job.model
    return trained
