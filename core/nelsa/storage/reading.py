"""Reads run files. Nothing in one is ever executed."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import torch
from torch import nn

from nelsa.errors import InputError
from nelsa.inputs import Inputs
from nelsa.interfaces.estimator import Chunk, Ensemble, Probe
from nelsa.interfaces.lattice import Bias, Lattice, Named, Target
from nelsa.recipe import Recipe
from nelsa.storage.writing import FORMAT, FORMAT_VERSION

BYTES_PER_READ = 2**19


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    """Open a run file. Whatever h5py cannot find or read inside the block is reported as damage."""
    if not path.is_file():
        raise InputError(
            f"There is no run file {path}. Check the path; `nelsa run` and `nelsa train` make one."
        )
    try:
        with h5py.File(path, "r") as file:
            if str(file.attrs.get("format")) != FORMAT:
                raise InputError(
                    f"{path} is an HDF5 file, but not a nelsa run. Name a file that nelsa wrote."
                )
            if (version := file.attrs["format_version"]) > FORMAT_VERSION:
                raise InputError(f"{path} has format version {version}, from a newer nelsa. Upgrade nelsa.")
            yield file
    except (OSError, KeyError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is not a nelsa run file, or is damaged: {error}. Check the name, or restore a copy."
        ) from None


def read_recipe(file: h5py.File) -> Recipe:
    return Recipe.read(json.loads(file.attrs["recipe"]), f"the recipe of {file.filename}")


def read_inputs(file: h5py.File) -> Inputs:
    return Inputs(texts={name: data[:].tobytes().decode() for name, data in file.get("inputs", {}).items()})


def load_state(file: h5py.File, module: nn.Module, prefix: str = "") -> None:
    stored = {
        name.removeprefix(prefix): data for name, data in file["state"].items() if name.startswith(prefix)
    }
    try:
        module.load_state_dict({name: torch.from_numpy(np.asarray(data)) for name, data in stored.items()})
    except RuntimeError as error:
        raise InputError(
            f"The weights in {file.filename} do not fit the installed plugins. Install the versions that "
            f"wrote it. {error}"
        ) from None


def _named(group: Mapping[str, h5py.Dataset], rows: slice = slice(None)) -> Named:
    return {name: torch.from_numpy(data[rows]) for name, data in group.items()}


class StoredEnsemble(Ensemble):
    def __init__(self, path: Path, lattice: Lattice) -> None:
        self.path, self.name = path, str(path)
        with reading(path) as file:
            if "samples" not in file:
                raise InputError(f"{path} holds no samples yet. Draw some with `nelsa sample`.")
            samples = file["samples"]
            self.n, self.correlated = len(samples["log_q"]), bool(samples.attrs["correlated"])
            bias = None
            if table := file.get("bias"):
                bias = Bias(float(table.attrs["low"]), float(table.attrs["step"]), torch.from_numpy(table[:]))
            self.target = Target(
                lattice, json.loads(samples.attrs["at"]), float(samples.attrs["scale"]), bias
            )
            self.streams = set(samples.attrs["streams"].tolist())

    def chunks(self) -> Iterator[Chunk]:
        with reading(self.path) as file:
            samples = file["samples"]
            terms, measured = dict(samples["terms"]), dict(samples.get("observables", {}))
            widest = max(data.nbytes // len(data) for data in (*terms.values(), *measured.values()))
            step = max(1, BYTES_PER_READ // widest)
            for start in range(0, self.n, step):
                rows = slice(start, min(start + step, self.n))
                yield Chunk(
                    torch.from_numpy(samples["log_q"][rows]), _named(terms, rows), _named(measured, rows)
                )

    def packed_configurations(self, rows: slice) -> np.ndarray:
        with reading(self.path) as file:
            if "samples/configurations" not in file:
                raise InputError(f"{self.path} holds no configurations. Run with sample.configurations on.")
            return file["samples/configurations"][rows]

    def probes(self) -> list[Probe]:
        with reading(self.path) as file:
            return [
                Probe(
                    name,
                    _named(group["terms"]),
                    *(torch.from_numpy(group[key][:]) for key in Probe._fields[2:]),
                )
                for name, group in file.get("probes", {}).items()
            ]
