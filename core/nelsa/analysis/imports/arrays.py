"""Reads other programs' arrays from .npy, .npz, HDF5 and text files, which are never unpickled."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nelsa.analysis.imports.hdf5 import open_hdf5, stored_in
from nelsa.analysis.imports.text import read_table
from nelsa.runtime.devices import require_memory
from nelsa.runtime.errors import InputError, spelling, suggest

BINARY_ENDINGS = (".npy", ".npz", ".h5", ".hdf5")
REMEDY = "Check the path, or save plain numbers with numpy.save, numpy.savez or h5py"


class Arrays:
    """The named arrays of a .npy, .npz, HDF5 or text file. A file of one array gives it the name `only`."""

    def __init__(self, path: Path, held: Any, only: str) -> None:
        self.path, self._held = path, {only: held} if isinstance(held, np.ndarray) else held
        #: The files that hold the arrays asked for so far. An HDF5 file may refer to others.
        self.files = [path]

    def __contains__(self, name: str) -> bool:
        return spelling(name, self._held) in self._held

    def __getitem__(self, name: str) -> Any:
        """A NumPy array or an HDF5 dataset of real numbers. Its slices are NumPy arrays."""
        if name not in self:
            raise InputError(f"{self.path} has no array '{name}'. {suggest(name, self._held)}")
        name = spelling(name, self._held)
        if isinstance(self._held, np.lib.npyio.NpzFile) and self._held.zip:
            size = sum(each.file_size for each in self._held.zip.infolist() if each.filename == f"{name}.npy")
            require_memory(2 * size, f"Reading {self.path}", "Save it as HDF5, which is read in parts.")
        with explaining(self.path):
            if isinstance(self._held, h5py.File):
                self.files += stored_in(self._held, name)
            array = self._held[name]
        if not (isinstance(array, np.ndarray | h5py.Dataset) and array.dtype.kind in "biuf" and array.shape):
            raise InputError(f"In {self.path}, '{name}' is no array of real numbers. Save it as one.")
        return array

    def column(self, name: str, shape: tuple[int, ...] = ()) -> np.ndarray:
        """One number for each sample, in float64. They lie along one axis, or have the given shape."""
        array = self[name]
        extents = [extent for extent in array.shape if extent > 1]
        if len(extents) > 1 and tuple(extents) != shape:
            raise InputError(
                f"In {self.path}, '{name}' has the shape {array.shape}. Save one number for each sample."
            )
        with explaining(self.path):
            return np.asarray(array[...], float).ravel()

    def rows(self, array: Any, leading: tuple[int, ...], rows: np.ndarray) -> np.ndarray:
        """Entries of one of these arrays in float64, numbered in row-major order over its `leading` axes."""
        with explaining(self.path):
            if isinstance(array, np.ndarray):
                return np.ascontiguousarray(array[np.unravel_index(rows, leading)], float)
            # h5py takes indices along one axis at a time, and only rising ones.
            wanted, places = np.unique(rows, return_inverse=True)
            indices = np.unravel_index(wanted, leading)
            if len(leading) == 1:
                return np.asarray(array[_as_slice(wanted)], float)[places]
            found = np.empty((len(wanted), *array.shape[2:]))
            fixed = min((0, 1), key=lambda axis: len(np.unique(indices[axis])))
            for index in np.unique(indices[fixed]):
                others = _as_slice(indices[1 - fixed][line := indices[fixed] == index])
                found[line] = array[others, index] if fixed else array[index, others]
            return found[places]


def _as_slice(rising: np.ndarray) -> slice | np.ndarray:
    """A slice if there is one, since HDF5 reads that much faster than a list."""
    steps = np.unique(np.diff(rising))
    return rising if len(steps) > 1 else slice(rising[0], rising[-1] + 1, math.prod(steps.tolist()))


@contextmanager
def explaining(path: Path, remedy: str = REMEDY) -> Iterator[None]:
    """Turns a failure to read into an InputError."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", error)
        if "pickle" in str(error) or "Python objects" in str(error):
            cause = "it is pickled or is text, and nelsa unpickles nothing"
        raise InputError(f"Cannot read {path}: {cause or error}. {remedy}.") from None


def is_array_file(path: Path) -> bool:
    """Whether it is named as a NumPy or HDF5 file, or begins as one."""
    if path.suffix.casefold() in BINARY_ENDINGS or h5py.is_hdf5(path):
        return True
    with path.open("rb") as file:
        return file.read(6).startswith((np.lib.format.MAGIC_PREFIX, b"PK\x03\x04"))


@contextmanager
def opening(path: Path, only: str) -> Iterator[Arrays]:
    with ExitStack() as stack:
        with explaining(path):
            if h5py.is_hdf5(path):
                # Only a file opened by its name can lead HDF5 to the other files that it refers to.
                held = stack.enter_context(open_hdf5(path))
            elif not is_array_file(path):
                held = read_table(path)
            elif not isinstance(held := np.load(path, mmap_mode="r", allow_pickle=False), np.ndarray):
                stack.enter_context(held)
        yield Arrays(path, held, only)
