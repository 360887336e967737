"""Lays out run files. docs/run-files.md describes them."""

import json
from collections.abc import Mapping
from importlib import metadata

import h5py
import numpy as np
from torch import nn

from nelsa.recipes.inputs import Inputs
from nelsa.recipes.recipe import Recipe

FORMAT = "nelsa-run"
FORMAT_VERSION = 1
#: The version of a file with the group "tempering", which a reader of version 1 would take for damage.
LADDER_VERSION = 2
#: The version of a file with the group "instances", and the newest.
DISORDER_VERSION = 3
#: The group that a disorder average has in the place of "samples".
INSTANCES = "instances"
#: The name of the samples' table of checksums, and of the attributes that hold all the others.
CHECKSUMS = "checksums"
#: The groups that belong to the samples, and not to the trained model.
SAMPLE_GROUPS = frozenset({"samples", "probes", "reference", "bias", "tempering", "lowest", CHECKSUMS})


def write_model(
    file: h5py.File,
    recipe: Recipe,
    inputs: Inputs,
    modules: nn.Module,
    history: Mapping[str, np.ndarray],
    seconds: float,
) -> None:
    file.attrs["format"], file.attrs["format_version"] = FORMAT, FORMAT_VERSION
    file.attrs["recipe"] = recipe.model_dump_json(exclude_none=True)
    versions = {name: metadata.version(name) for name in ("nelsa", "torch", "numpy")}
    file.attrs["versions"] = json.dumps(versions)
    for setting, text in inputs.texts.items():
        file[f"inputs/{setting}"] = np.frombuffer(text.encode(), np.uint8)
    write_group(file, "state", {name: tensor.cpu().numpy() for name, tensor in modules.state_dict().items()})
    write_group(file, "training", history).attrs["seconds"] = seconds


def write_group(file: h5py.File, name: str, columns: Mapping[str, np.ndarray]) -> h5py.Group:
    group = file.create_group(name)
    for path, column in columns.items():
        group[path] = column
    return group


def copy_groups(source: h5py.File, file: h5py.File, leaving: frozenset[str]) -> None:
    file.attrs.update(source.attrs)
    for name in sorted(source.keys() - leaving - {CHECKSUMS}):
        source.copy(name, file)
