"""The entry points of the Python interface: `run`, `train` and `open`."""

from collections.abc import Iterable
from functools import partial

from nelsa.recipes.inputs import PathName
from nelsa.recipes.recipe import RecipeSource, load_recipe
from nelsa.runs.choice import choose
from nelsa.runs.disorder.job import DisorderJob
from nelsa.runs.job import Job
from nelsa.runs.run import CHECKPOINT_SECONDS, Run
from nelsa.runs.workflow import finished, trained
from nelsa.runtime import interrupts
from nelsa.runtime.devices import choose_device
from nelsa.runtime.errors import InputError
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
    if job.recipe.disorder:
        raise InputError(
            "A disorder average has no one sampler to train. Use `nelsa run`, or remove [disorder]."
        )
    with interrupts.deferred(), job.claiming(out, overwrite):
        done = trained(job, observer, checkpoint)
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
    With a [disorder] table, the result is an average over instances of the model.
    """
    overrides = list(overrides)
    kind = DisorderJob if load_recipe(recipe, overrides).disorder else Job
    job = kind(recipe, overrides, choose_device(device), "run")
    with interrupts.deferred(), job.claiming(out, overwrite, partial(choose, job, observer)):
        if isinstance(job, DisorderJob):
            done, pursuit = job.finish(observer, checkpoint)
        else:
            done, pursuit = finished(job, observer, checkpoint)
    done.path = job.destination.name
    pursuit.require_reached(done.path)
    return done
