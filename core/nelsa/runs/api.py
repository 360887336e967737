"""The entry points of the Python interface: `run`, `train` and `open`."""

from collections.abc import Iterable

from nelsa.recipes.inputs import PathName
from nelsa.recipes.recipe import RecipeSource
from nelsa.runs.job import Job
from nelsa.runs.remedies import choose_remedy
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

    If the estimate is unreliable and the recipe fixes no training budget, known remedies are tried first.
    """
    job = Job(recipe, overrides, choose_device(device), "run")
    with interrupts.deferred(), job.claiming(out, overwrite):
        while True:
            done = _trained(job, observer, checkpoint)
            done.draw_as_planned(job.destination, job.processes, observer, checkpoint)
            if not (remedy := job.processes.on_leader(lambda: choose_remedy(job, done))):  # noqa: B023
                break
            job.apply(remedy, done)
    done.path = job.destination.name
    return done


def _trained(job: Job, observer: Observer, checkpoint: float) -> Run:
    job.train(observer, checkpoint)
    job.destination.wait_until_visible()
    trained = Run(job.destination.working_name, str(job.device))
    trained.model = job.model
    return trained
