"""Reads run files. Nothing in one is ever executed."""

import json
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import torch
from torch import Tensor, nn

from nelsa.interfaces.estimator import Chunk, Ensemble
from nelsa.interfaces.lattice import Bias, Lattice, Named, Target
from nelsa.recipes.inputs import Inputs
from nelsa.recipes.observables import attach_observables, untried
from nelsa.recipes.recipe import Recipe
from nelsa.recipes.settings import build
from nelsa.runtime import interrupts
from nelsa.runtime.errors import InputError
from nelsa.storage.rows import present_rows
from nelsa.storage.verifying import opening, verify_samples
from nelsa.storage.writing import CHECKSUMS, DISORDER_VERSION, FORMAT

BYTES_PER_READ = 2**19
MOST_READ = 2**16
MOST_SELECTED_SITES = 2**24


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    """Open a run file. Whatever h5py cannot find or read inside the block is reported as damage."""
    if not path.is_file():
        advice = "Check the path; `nelsa run` and `nelsa train` make one."
        raise InputError(f"There is no run file {path}. {advice}")
    with opening(path, _require_run) as opened:
        yield opened.file


def _require_run(path: Path, file: h5py.File) -> None:
    if str(file.attrs.get("format")) != FORMAT and CHECKSUMS not in file.attrs:
        raise InputError(f"{path} is an HDF5 file, but not a nelsa run. Name a file that nelsa wrote.")
    if (version := file.attrs["format_version"]) > DISORDER_VERSION:
        raise InputError(f"{path} has format version {version}, from a newer nelsa. Upgrade nelsa.")


def read_recipe(file: h5py.File) -> Recipe:
    recipe = Recipe.read(json.loads(file.attrs["recipe"]), "the run's recipe")
    # Building a model tries out whatever has not been tried, and that would run code.
    if untried(recipe):
        raise InputError(
            "The run's recipe has incomplete observables. Restore a copy, or make the run again."
        )
    return recipe


def read_choices(file: h5py.File) -> list[dict[str, str]]:
    return json.loads(file.attrs.get("choices", "[]"))


def read_inputs(file: h5py.File) -> Inputs:
    return Inputs(texts={name: data[:].tobytes().decode() for name, data in file.get("inputs", {}).items()})


def load_state(file: h5py.File, module: nn.Module, prefix: str = "") -> None:
    stored = {key.removeprefix(prefix): data for key, data in file["state"].items() if key.startswith(prefix)}
    try:
        module.load_state_dict({name: torch.from_numpy(np.asarray(data)) for name, data in stored.items()})
    except RuntimeError as error:
        raise InputError(
            f"The run's weights do not fit the installed plugins. Install the versions that wrote it. {error}"
        ) from None


def read_lattice(file: h5py.File) -> Lattice:
    recipe = read_recipe(file)
    lattice = build("lattice", recipe.lattice, read_inputs(file))[0]
    load_state(file, lattice, "lattice.")
    attach_observables(recipe, lattice, drawing=False)
    return lattice


def verify_run(path: Path) -> None:
    """Verifies every sample before a run is continued or copied, so that no damage gets fresh checksums."""
    with reading(path) as file:
        target = read_target(file, read_lattice(file)) if "samples" in file else None
    if target is not None:
        verify_samples(path, target, whole=True)


def read_target(file: h5py.File, lattice: Lattice) -> Target:
    """The target that the samples were drawn for."""
    bias, attributes = None, file["samples"].attrs
    if table := file.get("bias"):
        bias = Bias(float(table.attrs["low"]), float(table.attrs["step"]), torch.from_numpy(table[:]))
    return Target(lattice, json.loads(attributes["at"]), float(attributes["scale"]), bias)


def named(group: Mapping[str, h5py.Dataset], rows: slice = slice(None)) -> Named:
    return {name: torch.from_numpy(data[rows]) for name, data in group.items()}


def read_groups(samples: h5py.Group) -> np.ndarray:
    """For each draw, its number of rows and the size of its groups. Rows without a record count as one."""
    return samples.attrs.get("groups", np.full((1, 2), len(samples["log_q"])))


def group_sizes(draws: np.ndarray, present: list[range]) -> list[int]:
    """The size of each independent group, counting only the rows that are present."""
    ends = np.cumsum([0, *draws[:, 0]])
    starts = [end + np.arange(0, n, size) // 1 for end, (n, size) in zip(ends, draws, strict=False)]
    edges = np.concatenate([*starts, ends[-1:]])
    sizes = np.diff(sum((edges - rows.start).clip(0, len(rows)) for rows in present)).astype(int)
    return sizes[sizes > 0].tolist()


def _pieces(stretches: list[range], most: int) -> Iterator[slice]:
    for rows in stretches:
        yield from (slice(start, min(start + most, rows.stop)) for start in rows[::most])


class StoredEnsemble(Ensemble):
    """The samples of a run file, which are verified first and then read in chunks."""

    def __init__(self, path: Path, lattice: Lattice) -> None:
        self.path, self.name = path, str(path)
        with reading(path) as file:
            self.rows = present_rows(file["samples"]) if "samples" in file else []
            self.n, self.imported = sum(map(len, self.rows)), "imported" in file.attrs
            # An import may be one configuration.
            if self.n < (1 if self.imported else 2):
                advice = "Draw some with `nelsa sample`."
                if "samples" in file or "checkpoint" in file:
                    advice = "It is unfinished: wait, or repeat its command."
                raise InputError(f"{path} holds no samples yet. {advice}")
            samples = file["samples"]
            self.target, correlated = read_target(file, lattice), bool(samples.attrs["correlated"])
            self.serial = bool(samples.attrs.get("serial", correlated))
            self.normalised = bool(samples.attrs.get("normalised", not correlated))
            self.groups = group_sizes(read_groups(samples), self.rows) if correlated else []
            self.streams = set(samples.attrs["streams"].tolist())
        verify_samples(path, self.target)

    def chunks(self) -> Iterator[Chunk]:
        with reading(self.path) as file:
            samples = file["samples"]
            columns = [*samples["terms"].values(), *samples.get("observables", {}).values()]
            widest = max(data.nbytes // len(data) for data in columns)
            most = max(MOST_READ // 256, min(MOST_READ, 4 * BYTES_PER_READ // widest))
            for rows in _pieces(self.rows, most):
                interrupts.check()
                terms, measured = (self._group(samples, name, rows) for name in ("terms", "observables"))
                yield Chunk(torch.from_numpy(self._read(samples, "log_q", rows)), terms, measured)

    def _read(self, samples: h5py.Group, name: str, rows: slice) -> np.ndarray:
        return samples[name][rows]

    def _group(self, samples: h5py.Group, group: str, rows: slice) -> Named:
        names = samples.get(group, ())
        return {name: torch.from_numpy(self._read(samples, f"{group}/{name}", rows)) for name in names}

    def column(self, name: str, wanted: slice = slice(None)) -> np.ndarray:
        """The `wanted` rows of the dataset `name` in "samples", counting only the rows that are present."""
        picked, parts, passed = range(self.n)[wanted], [], 0
        with opening(self.path) as opened:
            samples = opened.file["samples"]
            if name == "configurations" and name not in samples:
                raise InputError(f"{self.path} holds no configurations. Run with sample.configurations on.")
            for rows in self.rows:
                own = picked[bisect_left(picked, passed) : bisect_left(picked, passed + len(rows))]
                shift, passed = rows.start - passed, passed + len(rows)
                own = range(own.start + shift, own[-1] + shift + 1, own.step) if own else range(0)
                if name == "configurations":
                    opened.verify_configurations(own)
                parts.append(self._read(samples, name, slice(own.start, own.stop, own.step)))
        return np.concatenate(parts)

    def spread_out(self, most: int) -> slice:
        """Selects up to `most` evenly spaced rows."""
        return slice(0, self.n, -(-self.n // max(1, most)))

    def selection(self, most: int) -> tuple[Tensor, Tensor]:
        """Evenly spaced configurations, and their log density."""
        space = self.target.lattice.space
        rows = self.spread_out(min(most, MOST_SELECTED_SITES // space.size))
        return space.unpack(self.column("configurations", rows)), torch.from_numpy(self.column("log_q", rows))
