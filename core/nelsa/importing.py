"""Makes a run of an ensemble from elsewhere, so that it gets nelsa's measurements, errors and checks."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch import Tensor, nn

from nelsa import interrupts
from nelsa.arrays import opening
from nelsa.errors import InputError
from nelsa.evidence import gather_evidence
from nelsa.inputs import Inputs
from nelsa.interfaces.lattice import Target
from nelsa.interfaces.space import Circle, Discrete, Space, wrap
from nelsa.recipe import Choice, Recipe, RecipeSource, Sample, load_recipe
from nelsa.resources import generator
from nelsa.runs import PathName, Run
from nelsa.sampling import batch_size, example_row, measure, stored_bytes
from nelsa.settings import build
from nelsa.storage.rows import Offsets, set_aside
from nelsa.storage.staging import Destination
from nelsa.storage.writing import write_group, write_model

ANGLE_SLACK = 1e-5


def import_ensemble(
    recipe: RecipeSource,
    data: PathName,
    out: PathName | None = None,
    *,
    overrides: Iterable[str] = (),
    overwrite: bool = False,
) -> Run:
    """`data` is a .npy file of a Markov chain, or a .npz or HDF5 file with `configurations`.

    If that also has `log_q`, they are independent draws with that normalised density. Of the recipe, only
    the lattice, the estimator and `sample.configurations` count.
    """
    given, data = load_recipe(recipe, overrides), Path(data)
    inputs = Inputs(Path() if isinstance(recipe, Mapping) else Path(recipe).parent)
    lattice, choice = build("lattice", given.lattice, inputs)
    destination = Destination(data.with_name(f"{data.stem}-run.h5") if out is None else Path(out))
    if destination.path == data.resolve():
        raise InputError(f"{out} is the data itself. Name another file for the run.")
    with opening(data, "configurations") as arrays, interrupts.deferred():
        array, target, keep = arrays["configurations"], Target.of(lattice), given.sample.configurations
        n, size = len(array), batch_size(lattice, torch.device("cpu"))
        _check_shape(array.shape, lattice.space, data)
        log_q = _checked_log_q(arrays.column("log_q"), n, data) if "log_q" in arrays else None
        convert, fingerprint = _survey(_batches(array, size, lattice.space), lattice.space, data)
        estimator, filled = build("estimator", given.estimate.estimator or Choice(name="importance"))
        estimator.check(log_q is None)
        kept = Recipe(lattice=choice, sample=Sample(n=n, configurations=keep))
        kept.estimate.estimator = filled
        attributes = {
            "at": json.dumps(target.at),
            "correlated": log_q is None,
            "streams": [fingerprint],
            "seconds": 0.0,
        }
        offsets: list[Offsets] = []

        def lay_out(file: h5py.File) -> None:
            write_model(file, kept, inputs, nn.ModuleDict({"lattice": lattice}), {}, 0.0)
            file.attrs["imported"] = data.name
            evidence = gather_evidence(None, target, n, 0, given.sample.reference, generator(fingerprint))
            for name, columns in evidence.items():
                write_group(file, name, columns)
            offsets.append(set_aside(file, example_row(lattice, keep), n, target, attributes))

        def fill(descriptor: int) -> None:
            for start, values in _batches(array, size, lattice.space):
                density = None if log_q is None else torch.tensor(log_q[start : start + size])
                columns = measure(target, convert(values), density, keep)
                if not (finite := np.isfinite(columns["log_w"])).all():
                    raise InputError(
                        f"Configuration {start + finite.argmin()} of {data} has no finite action. Remove it."
                    )
                offsets[0].write(descriptor, start, columns)

        with destination:
            if not overwrite:
                destination.require_new()
            destination.require_space(stored_bytes(lattice, n, keep))
            destination.write(lay_out, fill)
    return Run(destination.name, "cpu")


def _check_shape(shape: tuple[int, ...], space: Space, data: Path) -> None:
    if shape[1:] not in (space.shape, (1, *space.shape), (*space.shape, 1)) or shape[0] < 2:
        wanted = ", ".join(map(str, space.shape))
        raise InputError(
            f"The configurations in {data} have the shape {shape}, but this lattice needs (n, {wanted}), "
            "with n of 2 or more. Reorder their axes, or change lattice.shape."
        )


def _checked_log_q(log_q: np.ndarray, n: int, data: Path) -> np.ndarray:
    if len(log_q) != n:
        raise InputError(
            f"{data} has {n:,} configurations, but {len(log_q):,} values of log_q. Save one for each."
        )
    if not (finite := np.isfinite(log_q)).all():
        raise InputError(
            f"In {data}, log_q is {log_q[finite.argmin()]} for configuration {finite.argmin()}. Remove it."
        )
    return log_q


def _batches(array: Any, size: int, space: Space) -> Iterator[tuple[int, np.ndarray]]:
    for start in range(0, len(array), size):
        interrupts.check()
        yield start, np.array(array[start : start + size], float).reshape(-1, *space.shape)


def _survey(
    batches: Iterable[tuple[int, np.ndarray]], space: Space, data: Path
) -> tuple[Callable[[np.ndarray], Tensor], int]:
    """How the values become configurations, and a number that is the same for the same samples."""
    # Two states may also be written as 0 and 1. A file must keep to one spelling.
    spellings = [space.values, *[(0, 1)] * (space.q == 2)] if isinstance(space, Discrete) else []
    digest, possible = hashlib.sha256(), list(spellings)
    for start, values in batches:
        if spellings:
            fits = [np.isin(values, each) for each in possible]
            valid = max(fits, key=np.count_nonzero)
            wanted = " or ".join(str(list(each)) for each in dict.fromkeys(spellings))
            possible = [each for each, fit in zip(possible, fits, strict=True) if fit.all()]
        elif isinstance(space, Circle):
            valid = (values >= -math.pi - ANGLE_SLACK) & (values <= math.tau + ANGLE_SLACK)
            wanted = "radians, from -pi to pi or from 0 to 2 pi"
        else:
            valid, wanted = abs(values) <= np.finfo(np.float32).max, "finite numbers"
        if not valid.all():
            place = np.unravel_index(valid.argmin(), valid.shape)
            raise InputError(
                f"Configuration {start + place[0]} of {data} holds {values[place]:g}, but this lattice takes "
                f"{wanted}. Convert the values, or check the recipe's lattice."
            )
        digest.update((values > 0 if len(spellings) > 1 else values.astype(np.float32)).tobytes())

    def convert(values: np.ndarray) -> Tensor:
        if isinstance(space, Discrete):
            return space.from_states(torch.from_numpy(np.searchsorted(possible[0], values)))
        return wrap(torch.from_numpy(values)) if isinstance(space, Circle) else torch.from_numpy(values)

    return convert, int.from_bytes(digest.digest()[:8]) >> 1
