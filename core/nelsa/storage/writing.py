"""Fills run files. docs/run-files.md describes the layout."""

import json
from collections.abc import Iterable, Mapping
from importlib import metadata

import h5py
import numpy as np
from torch import nn

from nelsa.interfaces.lattice import Couplings
from nelsa.progress import Observer, Progress
from nelsa.recipe import Recipe
from nelsa.sampling import Measured

FORMAT = "nelsa-run"
FORMAT_VERSION = 1
CHUNK_BYTES = 2**18


def write_model(
    file: h5py.File, recipe: Recipe, modules: nn.Module, history: Mapping[str, np.ndarray], seconds: float
) -> None:
    file.attrs["format"], file.attrs["format_version"] = FORMAT, FORMAT_VERSION
    file.attrs["recipe"] = recipe.model_dump_json(exclude_none=True)
    file.attrs["versions"] = json.dumps(
        {name: metadata.version(name) for name in ("nelsa", "torch", "numpy")}
    )
    state = file.create_group("state")
    for name, tensor in modules.state_dict().items():
        state[name] = tensor.cpu().numpy()
    training = file.create_group("training")
    training.attrs["seconds"] = seconds
    for name, column in history.items():
        training[name] = column


def copy_model(source: h5py.File, file: h5py.File) -> None:
    """Everything but the samples."""
    file.attrs.update(source.attrs)
    for name in source.keys() - {"samples", "probes"}:
        source.copy(name, file)


def append_samples(
    file: h5py.File, batches: Iterable[Measured], n: int, at: Couplings, stream: int, observer: Observer
) -> h5py.Group:
    group = file.require_group("samples")
    first = len(group["log_w"]) if "log_w" in group else 0
    group.attrs["at"] = json.dumps(at)
    group.attrs["streams"] = np.append(group.attrs.get("streams", np.empty(0, np.int64)), stream)
    datasets: dict[str, h5py.Dataset] = {}
    done, log_sums = 0, np.full(2, -np.inf)
    for samples, probes in batches:
        log_w = samples["log_w"]
        for name, column in samples.items():
            if name not in datasets:
                datasets[name] = _grown(group, name, column, first + n)
            datasets[name][first + done : first + done + len(column)] = column
        if not first:
            for name, column in probes.items():
                file[f"probes/{name}"] = column
        done += len(log_w)
        w = np.exp(log_w - log_w.max())
        log_sums = np.logaddexp(
            log_sums, np.log([w.sum(), np.square(w).sum()]) + log_w.max() * np.array([1, 2])
        )
        observer(Progress("sample", done / n, float(np.exp(2 * log_sums[0] - log_sums[1]) / done)))
    return group


def _grown(group: h5py.Group, name: str, column: np.ndarray, length: int) -> h5py.Dataset:
    if name in group:
        group[name].resize(length, 0)
        return group[name]
    row = column.shape[1:]
    rows = max(1, min(CHUNK_BYTES // column[0].nbytes, max(length, 1024)))
    return group.create_dataset(
        name, (length, *row), column.dtype, maxshape=(None, *row), chunks=(rows, *row)
    )
