"""Fills run files. docs/run-files.md describes the layout."""

import json
import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from importlib import metadata

import h5py
import numpy as np
from torch import nn

from nelsa.inputs import Inputs
from nelsa.interfaces.chain import MarkovChain
from nelsa.progress import Observer, Progress
from nelsa.recipe import Recipe
from nelsa.sampling import Measured, Sampling
from nelsa.statistics.weights import WeightSummary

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


def write_inputs(file: h5py.File, inputs: Inputs) -> None:
    for setting, text in inputs.texts.items():
        file[f"inputs/{setting}"] = np.frombuffer(text.encode(), np.uint8)


def copy_model(source: h5py.File, file: h5py.File) -> None:
    """Everything but the samples."""
    file.attrs.update(source.attrs)
    for name in source.keys() - {"samples", "probes", "bias"}:
        source.copy(name, file)


def append_samples(file: h5py.File, sampling: Sampling, observer: Observer) -> None:
    start, group, target = time.perf_counter(), file.require_group("samples"), sampling.target
    group.attrs.update(
        at=json.dumps(target.at),
        scale=target.scale,
        correlated=isinstance(sampling.sampler, MarkovChain),
        encoding=target.lattice.space.encoding,
        streams=np.append(group.attrs.get("streams", np.empty(0, np.int64)), sampling.seed),
    )
    if target.bias is not None and "bias" not in file:
        file["bias"] = target.bias.table.cpu().numpy()
        file["bias"].attrs.update(low=target.bias.low, step=target.bias.step)
    with closing(sampling.batches()) as batches:
        _write_batches(file, batches, sampling.n, observer)
    group.attrs["seconds"] = group.attrs.get("seconds", 0) + time.perf_counter() - start


def _write_batches(file: h5py.File, batches: Iterable[Measured], n: int, observer: Observer) -> None:
    group = file["samples"]
    first, correlated = len(group.get("log_w", ())), group.attrs["correlated"]
    datasets: dict[str, h5py.Dataset] = {}
    weights, done = WeightSummary(n), 0
    for start, samples, probes in batches:
        for name, column in samples.items():
            if name not in datasets:
                datasets[name] = _grown(group, name, column, first + n)
            datasets[name][first + start : first + start + len(column)] = column
        if not first:
            for name, column in probes.items():
                file[f"probes/{name}"] = column
        weights.add(samples["log_w"])
        done += len(samples["log_w"])
        observer(Progress("sample", done / n, None if correlated else weights.effective_samples() / done))


def _grown(group: h5py.Group, name: str, column: np.ndarray, length: int) -> h5py.Dataset:
    if name in group:
        group[name].resize(length, 0)
        return group[name]
    row = column.shape[1:]
    rows = max(1, min(CHUNK_BYTES // column[0].nbytes, max(length, 1024)))
    return group.create_dataset(
        name, (length, *row), column.dtype, maxshape=(None, *row), chunks=(rows, *row)
    )
