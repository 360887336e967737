"""The short way in: `run`, `train` and `open`."""

import copy
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from nelsa.assembly import assemble
from nelsa.errors import RunError
from nelsa.inputs import Inputs
from nelsa.interfaces.lattice import Target
from nelsa.progress import Observer, silent
from nelsa.recipe import RecipeSource, load_recipe
from nelsa.resources import choose_device, generator, stream_seed
from nelsa.runs import PathName, Run
from nelsa.sampling import stored_bytes
from nelsa.storage.staging import Destination, free_name
from nelsa.storage.writing import write_inputs, write_model
from nelsa.training import Diverged, fit


def open(path: PathName, device: str = "auto") -> Run:
    """Open a run file."""
    return Run(path, device)


def train(
    recipe: RecipeSource,
    out: PathName | None = None,
    *,
    overrides: Iterable[str] = (),
    overwrite: bool = False,
    device: str = "auto",
    observer: Observer = silent,
) -> Run:
    """Train the sampler of a recipe (a file, a bundled name or a dict), and save it in a new run file.

    Without `out`, the file is named after the recipe, in the current folder, with a number if that is taken.
    """
    filled, where = load_recipe(recipe, overrides), choose_device(device)
    inputs = Inputs(Path() if isinstance(recipe, Mapping) else Path(recipe).parent)
    if out is None:
        named = Path(f"{filled.lattice.name if isinstance(recipe, Mapping) else Path(recipe).stem}.h5")
        out = named if overwrite else free_name(named)
    destination = Destination(Path(out), overwrite)
    model, gradient = assemble(filled, where, inputs)
    destination.require_space(
        stored_bytes(copy.deepcopy(model.lattice).cpu(), filled.sample.n or 0, filled.sample.configurations)
    )

    start = time.perf_counter()

    def save(history: Mapping[str, np.ndarray]) -> None:
        with destination.writing() as file:
            write_model(file, filled, model.modules(), history, time.perf_counter() - start)
            write_inputs(file, inputs)

    try:
        history = fit(
            model.sampler,
            Target.of(model.lattice),
            gradient,
            generator(stream_seed(filled.seed or 0, "train"), where),
            strategies=model.strategies,
            observer=observer,
            **filled.train.model_dump(exclude={"gradient", "strategies"}),
        )
    except Diverged as stop:
        save(stop.history)
        raise RunError(f"{stop} The last good state is saved in {out}.") from None
    save(history)
    trained = Run(out, device)
    trained.model = model
    return trained


def run(
    recipe: RecipeSource,
    out: PathName | None = None,
    *,
    overrides: Iterable[str] = (),
    overwrite: bool = False,
    device: str = "auto",
    observer: Observer = silent,
) -> Run:
    """`train`, and then draw the recipe's samples. The estimate is the returned run's `result`."""
    trained = train(recipe, out, overrides=overrides, overwrite=overwrite, device=device, observer=observer)
    return trained.sample(observer=observer)
