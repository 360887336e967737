"""The table of a disorder average, with a row for each instance. docs/run-files.md describes it."""

import math
from dataclasses import dataclass, fields
from typing import Self

import h5py
import numpy as np

from nelsa.sampling.columns import Columns
from nelsa.storage.writing import DISORDER_VERSION, INSTANCES, write_group


@dataclass
class InstanceTable:
    #: Each has the instance first. Those of results then have the temperature.
    columns: Columns
    #: The factor on the action at each temperature.
    scales: np.ndarray
    #: The instances before this one belong to a finished average.
    first: int = 0
    #: How many instances were added last.
    latest: int = 0
    #: The least sweeps of any instance, and whether that has been settled.
    floor: int = 0
    scouted: bool = False
    #: The factor on every instance's sweeps, which rises when the ensemble fails a test.
    effort: int = 1
    finished: bool = False
    #: Whether the user has added instances.
    added: bool = False
    seconds: float = 0.0

    def __len__(self) -> int:
        return len(self.columns["seed"])

    def __getitem__(self, path: str) -> np.ndarray:
        return self.columns[path]

    @property
    def row_bytes(self) -> int:
        return sum(column.itemsize * math.prod(column.shape[1:]) for column in self.columns.values())

    def under(self, group: str, rows: np.ndarray | slice = slice(None)) -> Columns:
        """The columns in a group, by their names there."""
        own = (path for path in self.columns if path.startswith(f"{group}/"))
        return {path.removeprefix(f"{group}/"): self.columns[path][rows] for path in own}

    def grow(self, seeds: np.ndarray) -> None:
        """Adds a blank row for each seed."""
        self.first, self.latest, self.finished = len(self), len(seeds), False
        for path, column in self.columns.items():
            self.columns[path] = np.concatenate(
                [column, np.zeros_like(column, shape=(len(seeds), *column.shape[1:]))]
            )
        self["seed"][self.first :], self["sweeps"][self.first :] = seeds, self.floor

    def write(self, file: h5py.File) -> None:
        file.attrs["format_version"] = DISORDER_VERSION
        group = write_group(file, INSTANCES, self.columns)
        group.attrs.update({name: value for name, value in vars(self).items() if name != "columns"})
        group.attrs["order"] = list(self.columns)

    @classmethod
    def read(cls, file: h5py.File) -> Self:
        group = file[INSTANCES]
        state = {each.name: group.attrs[each.name] for each in fields(cls)[1:]}
        state = {name: value if value.ndim else value.item() for name, value in state.items()}
        return cls({path: group[path][:] for path in group.attrs["order"]}, **state)
