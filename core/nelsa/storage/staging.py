"""Writes a file under another name and moves it into place, so that a failure never harms what was there."""

import glob
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import h5py

from nelsa.errors import InputError, RunError
from nelsa.storage.draft import SparseImage
from nelsa.storage.lock import Lock

# So that no number of a sample lies across two disk sectors, where a crash could tear it.
ALIGNMENT = 64


class Destination:
    """A run file's path. Within a `with` block, no other process writes there."""

    def __init__(self, path: Path) -> None:
        self.name, self.path = path, path.resolve()
        if self.path.exists() and not self.path.is_file():
            raise InputError(f"{path} is not a regular file. Name a file, such as run.h5.")
        self._folder = next(folder for folder in self.path.parents if folder.exists())
        if not self._folder.is_dir() or not os.access(self._folder, os.W_OK):
            raise InputError(
                f"Cannot write {path}: {self._folder} is not a folder open to you. Choose another."
            )
        #: Where the Markov chains of an unfinished draw stand.
        self.chains = self.path.with_name(f"{self.path.name}.chains")
        self.lock = Lock(self.path)

    def __enter__(self) -> Self:
        with self.reporting_failure():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.lock.acquire()
        for abandoned in self.path.parent.glob(f"{glob.escape(self.path.name)}.{'[0-9a-f]' * 8}.partial"):
            abandoned.unlink()
        return self

    def __exit__(self, *error: object) -> None:
        self.lock.release()

    def require_new(self) -> None:
        if self.path.exists():
            raise InputError(f"{self.name} exists already. Choose another name, or ask for --overwrite.")

    def require_space(self, size: float) -> None:
        free = shutil.disk_usage(self._folder).free
        if size > free:
            raise InputError(
                f"The run file needs about {size / 1e6:,.0f} MB, but {free / 1e6:,.0f} MB is free in "
                f"{self._folder}. Draw fewer samples, or set sample.configurations = false."
            )

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(
                f"Cannot write {self.name}: {error.strerror or error}. What was saved before is intact. "
                "Make room, and the same command continues from there."
            ) from None

    def write(
        self,
        lay_out: Callable[[h5py.File], None],
        fill: Callable[[int], None] | None = None,
        beside: Path | None = None,
    ) -> None:
        """Replaces the run, or the file `beside` it.

        `fill` gets the new file's descriptor, for raw writes.
        """
        image, draft = SparseImage(), _draft_of(self.path)
        with h5py.File(image, "w", alignment_threshold=1, alignment_interval=ALIGNMENT) as file:
            lay_out(file)
        try:
            with self.reporting_failure(), draft.open("xb") as written:
                if self.path.exists():
                    shutil.copymode(self.path, draft)
                image.save(written.fileno())
                if fill is not None:
                    fill(written.fileno())
                os.fsync(written.fileno())
                self.lock.require()
                draft.replace(beside or self.path)
        finally:
            draft.unlink(missing_ok=True)


def _draft_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")


@contextmanager
def replacing(path: Path, overwrite: bool) -> Iterator[Path]:
    """For a file that is made from runs: where to write, so that `path` is either whole or as it was."""
    destination = Destination(path)
    if not overwrite:
        destination.require_new()
    elif destination.path.exists() and h5py.is_hdf5(destination.path):
        raise InputError(f"{path} is an HDF5 file, which this would destroy. Choose another name.")
    draft = _draft_of(destination.path)
    try:
        with destination.reporting_failure():
            draft.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            draft.replace(destination.path)
    finally:
        draft.unlink(missing_ok=True)
