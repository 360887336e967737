"""Makes a run of an ensemble from elsewhere, so that it gets nelsa's measurements, errors and checks."""

import hashlib
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import torch
from torch import Tensor, nn

from nelsa.analysis.imports.arrays import opening
from nelsa.analysis.imports.findings import examine, surveyed
from nelsa.analysis.imports.links import LinkFiles, holds_links
from nelsa.analysis.imports.order import interleaving, steps_axis
from nelsa.analysis.imports.populations import Populations, read_populations
from nelsa.analysis.imports.repeats import copies_in_sequence
from nelsa.analysis.imports.samples import NUMBERS_AT_ONCE, Samples, Take, row_batches
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.recipes.inputs import Inputs, PathName, collecting_paths
from nelsa.recipes.observables import attach_observables
from nelsa.recipes.recipe import Choice, Estimate, Recipe, RecipeSource, Sample, load_recipe
from nelsa.recipes.settings import build
from nelsa.runs.run import Run
from nelsa.runtime import interrupts
from nelsa.runtime.errors import InputError
from nelsa.runtime.memory import reporting_exhaustion
from nelsa.runtime.streams import generator
from nelsa.sampling.batches import batch_size
from nelsa.sampling.columns import example_row, measure, row_bytes
from nelsa.sampling.evidence import gather_evidence
from nelsa.sampling.populations import FAMILIES
from nelsa.spaces.discrete import Discrete
from nelsa.spaces.space import Space
from nelsa.storage.rows import Offsets, set_aside
from nelsa.storage.staging import Destination
from nelsa.storage.writing import write_group, write_model


@reporting_exhaustion()
def import_ensemble(
    recipe: RecipeSource,
    data: PathName | Iterable[PathName],
    out: PathName | None = None,
    *,
    overrides: Iterable[str] = (),
    overwrite: bool = False,
) -> Run:
    """`data` is a .npy or text file of Markov chains, or a .npz or HDF5 file with `configurations`.

    If that also has `log_q`, they are independent draws with that normalised density, or with `population`
    too, annealed populations. `data` may also be one or many NERSC or ILDG files, which make one chain.
    Of the recipe, only the lattice, the estimator, your own observables, `sample.configurations` and
    `sample.reference` count.
    """
    given = load_recipe(recipe, overrides)
    paths = [Path(data)] if isinstance(data, str | os.PathLike) else list(map(Path, data))
    if given.disorder is not None:
        raise InputError("An import holds one instance of the disorder. Remove [disorder] from the recipe.")
    inputs = Inputs(Path() if isinstance(recipe, Mapping) else Path(recipe).parent)
    read_files = [] if isinstance(recipe, Mapping) else [Path(recipe)]
    with collecting_paths(read_files):
        lattice, choice = build("lattice", given.lattice, inputs)
        attach_observables(given, lattice, drawing=True, inputs=inputs)
    lattice.check_local_action()
    with interrupts.deferred(), _opened(paths, lattice) as source:
        target, keep, data = Target.of(lattice), given.sample.configurations, source.files[0]
        leading, log_q, populations, size = source.leading, source.log_q, source.populations, source.batch
        n = math.prod(leading)
        destination = Destination(data.with_name(f"{data.stem}-run.h5") if out is None else Path(out))
        correlated = log_q is None or populations is not None
        destination.require_place()
        destination.require_apart([*source.files, *read_files])
        if not overwrite:
            destination.require_new()
        destination.require_writable()
        estimator, filled = build("estimator", given.estimate.estimator or Choice(name="importance"))
        estimator.check(correlated)
        take, digest = source.checked()
        samples, fingerprint = surveyed(target, take, n, log_q, str(data)), int.from_bytes(digest[:8]) >> 1
        if log_q is None and n > 1:
            samples = _by_walker(samples, leading, data)
        samples, row = replace(samples, in_populations=populations is not None), example_row(lattice, keep)
        # A recipe cannot ask for one sample. The file's own count is `n` all the same.
        settings = Sample(n=max(n, 2), configurations=keep, reference=given.sample.reference)
        kept = Recipe(lattice=choice, sample=settings, estimate=Estimate(estimator=filled))
        kept.observables, kept.derived = given.observables, given.derived
        attributes = {
            "at": json.dumps(target.at),
            "correlated": correlated,
            "groups": [[n, n / samples.walkers if log_q is None else 1]],
            "streams": [fingerprint],
            "seconds": 0.0,
            "walkers": samples.walkers,
            "findings": json.dumps(asdict(examine(samples))),
        }
        if populations is not None:
            attributes |= {"serial": False, "normalised": True, "groups": populations.draws}
            row[FAMILIES] = populations.families[:1]
        offsets: list[Offsets] = []

        def lay_out(file: h5py.File) -> None:
            write_model(file, kept, inputs, nn.ModuleDict({"lattice": lattice}), {}, 0.0)
            file.attrs["imported"] = data.name
            evidence = gather_evidence(None, target, n, 0, given.sample.reference, generator(fingerprint))
            for name, columns in evidence.items():
                write_group(file, name, columns)
            offsets.append(set_aside(file, row, n, target, attributes))

        def fill(descriptor: int) -> None:
            for rows in row_batches(range(n), size):
                density = None if log_q is None else torch.from_numpy(log_q[rows])
                columns = measure(target, samples.take(rows), density, keep)
                columns |= {FAMILIES: populations.families[rows]} if populations else {}
                offsets[0].write(descriptor, int(rows[0]), columns)

        with destination:
            if not overwrite:
                destination.require_new()
            destination.require_space(n * row_bytes(row))
            destination.write(lay_out, fill)
    return Run(destination.name, "cpu")


class _Source(NamedTuple):
    """The files of an import, before their configurations are read."""

    files: list[Path]
    #: The extents that count samples.
    leading: tuple[int, ...]
    #: How many configurations are measured at once.
    batch: int
    #: Refuses invalid configurations. Returns the way to them, and a digest of them.
    checked: Callable[[], tuple[Take, bytes]]
    log_q: np.ndarray | None = None
    populations: Populations | None = None


@contextmanager
def _opened(paths: list[Path], lattice: Lattice) -> Iterator[_Source]:
    if not paths:
        raise InputError("There is nothing to import. Name at least one file.")
    if (data := next((path for path in paths if not holds_links(path, lattice)), None)) is None:
        links, batch = LinkFiles(paths, lattice), max(1, 4 * NUMBERS_AT_ONCE // lattice.space.size)
        files = [each.path for each in links.payloads]
        yield _Source(files, (len(files),), batch, lambda: (links.take, links.verify()))
        return
    if len(paths) > 1:
        raise InputError(
            f"Only NERSC and ILDG files are imported together, and {data} is neither. Leave it out, or "
            "import it alone."
        )
    with opening(data, "configurations") as arrays:
        array, batch = arrays["configurations"], batch_size(lattice, torch.device("cpu"))
        n = math.prod(leading := _leading_axes(array.shape, lattice.space, data))
        log_q = _checked_log_q(arrays.column("log_q", leading), n, data) if "log_q" in arrays else None
        populations = read_populations(arrays, leading, log_q is not None)

        def read(rows: np.ndarray) -> np.ndarray:
            return arrays.rows(array, leading, rows).reshape(-1, *lattice.space.shape)

        def checked() -> tuple[Take, bytes]:
            values = ((rows[0], read(rows)) for rows in row_batches(range(n), batch))
            convert, digest = _check_values(values, lattice.space, data)
            return lambda rows: convert(read(rows)), digest

        yield _Source(arrays.files, leading, batch, checked, log_q, populations)


def _leading_axes(shape: tuple[int, ...], space: Space, data: Path) -> tuple[int, ...]:
    """The extents that count samples: one, or two for walkers and steps."""
    forms = (space.shape, (1, *space.shape), (*space.shape, 1), (space.size,))
    if shape[1:] in forms and shape[0] >= 2:
        return shape[:1]
    # V rows of V values are more likely one configuration of a larger square lattice than V walkers.
    if shape[2:] in forms and math.prod(shape[:2]) >= 2 and shape[1:] != (space.size, space.size):
        return shape[:2]
    wanted = ", ".join(map(str, space.shape))
    raise InputError(
        f"The configurations in {data} have the shape {shape}, but this lattice needs (n, {wanted}) or rows "
        f"of {space.size} values, with n of 2 or more, after an axis of walkers if there are several. "
        "Reorder their axes, or change lattice.shape."
    )


def _by_walker(samples: Samples, leading: tuple[int, ...], data: Path) -> Samples:
    """Reorders the samples so that each walker's steps are consecutive, as the errors assume."""
    if len(leading) == 2 and min(leading) > 1:
        first, second = leading
    else:
        # Walkers that take turns leave a period, and so do walkers that follow one another from like starts.
        second = interleaving(samples)
        first, rest = divmod(samples.n, second)
        # Samples that cannot be untangled, or that repeat themselves, are left for the tests to reject.
        if second == 1 or rest or copies_in_sequence(samples):
            return samples
    if steps_axis(samples, (first, second), str(data)) == 1:
        return replace(samples, walkers=first)
    return samples.transposed(second)


def _checked_log_q(log_q: np.ndarray, n: int, data: Path) -> np.ndarray:
    if len(log_q) != n:
        raise InputError(
            f"{data} has {n:,} configurations, but {len(log_q):,} values of log_q. Save one for each."
        )
    if not (finite := np.isfinite(log_q)).all():
        row = finite.argmin()
        raise InputError(f"In {data}, log_q is {log_q[row]} for configuration {row}. Remove it.")
    return log_q


def _check_values(
    batches: Iterable[tuple[int, np.ndarray]], space: Space, data: Path
) -> tuple[Callable[[np.ndarray], Tensor], bytes]:
    """Refuses invalid values. Returns their conversion to configurations, and a digest of them."""
    # Two states may also be written as 0 and 1. A file must keep to one spelling.
    spellings = [space.values, *[(0, 1)] * (space.q == 2)] if isinstance(space, Discrete) else []
    digest, possible = hashlib.sha256(), list(spellings)
    for start, values in batches:
        if spellings:
            fits = [np.isin(values, each) for each in possible]
            valid = max(fits, key=np.count_nonzero)
            wanted = " or ".join(str(list(each)) for each in dict.fromkeys(spellings))
            possible = [each for each, fit in zip(possible, fits, strict=True) if fit.all()]
        else:
            valid, wanted = space.contains(values), space.description
        if not valid.all():
            place = np.unravel_index(valid.argmin(), valid.shape)
            raise InputError(
                f"Configuration {start + place[0]} of {data} holds {values[place]:g}, but this lattice takes "
                f"{wanted}. Convert the values, or check the recipe's lattice."
            )
        digest.update((values > 0 if len(spellings) > 1 else values.astype(np.float32)).tobytes())

    def convert(values: np.ndarray) -> Tensor:
        if isinstance(space, Discrete):
            given = torch.from_numpy(values)
            return given.to(torch.int8) if possible[0] == space.values else space.from_states(given)
        return space.canonical(torch.from_numpy(values))

    return convert, digest.digest()
