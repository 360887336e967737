"""Other people's arrays: .npy, .npz and HDF5 files, which are never unpickled."""

import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nelsa.errors import InputError, suggest
from nelsa.resources import require_memory
from nelsa.tables import spelling


class Arrays:
    """Those of one file, by name. That of a .npy file has the name `only`."""

    def __init__(self, path: Path, held: Any, only: str) -> None:
        self.path, self._held = path, {only: held} if isinstance(held, np.ndarray) else held

    def __contains__(self, name: str) -> bool:
        return spelling(name, self._held) in self._held

    def __getitem__(self, name: str) -> Any:
        """Anything that slices into an array of real numbers."""
        if name not in self:
            raise InputError(f"{self.path} has no array '{name}'. {suggest(name, self._held)}")
        name = spelling(name, self._held)
        if isinstance(self._held, np.lib.npyio.NpzFile) and self._held.zip:
            size = sum(each.file_size for each in self._held.zip.infolist() if each.filename == f"{name}.npy")
            require_memory(2 * size, f"Reading {self.path}", "Save it as HDF5, which is read in parts.")
        with _explaining(self.path):
            array = self._held[name]
        if (
            not isinstance(array, np.ndarray | h5py.Dataset)
            or array.dtype.kind not in "biuf"
            or not array.shape
        ):
            raise InputError(f"In {self.path}, '{name}' is no array of real numbers. Save it as one.")
        return array

    def column(self, name: str) -> np.ndarray:
        """One number for each sample, in float64."""
        array = self[name]
        if sum(extent > 1 for extent in array.shape) > 1:
            raise InputError(
                f"In {self.path}, '{name}' has the shape {array.shape}. Save one number for each sample."
            )
        return np.asarray(array[...], float).ravel()


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        pickled = "pickle" in str(error) or "Python objects" in str(error)
        cause = (
            "it is pickled or is text, and nelsa unpickles nothing"
            if pickled
            else getattr(error, "strerror", error)
        )
        raise InputError(
            f"Cannot read {path}: {cause or error}. Check the path, or save plain numbers with numpy.save, "
            "numpy.savez or h5py."
        ) from None


@contextmanager
def opening(path: Path, only: str) -> Iterator[Arrays]:
    with ExitStack() as stack:
        with _explaining(path):
            if h5py.is_hdf5(path):
                held = stack.enter_context(h5py.File(stack.enter_context(path.open("rb")), "r"))
            elif not isinstance(held := np.load(path, mmap_mode="r", allow_pickle=False), np.ndarray):
                stack.enter_context(held)
        yield Arrays(path, held, only)
