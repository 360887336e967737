"""Writes a file under another name and moves it into place, so that a failure never harms what was there."""

import itertools
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from nelsa.errors import InputError, RunError


def free_name(path: Path) -> Path:
    """`path`, or the first of name-2.h5, name-3.h5, ... that does not exist."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not each.exists())


def _identity(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None


class Destination:
    """A path that has been checked for writing. Later changes to it by others are noticed."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path = path.resolve()
        if self.path.exists() and not self.path.is_file():
            raise InputError(f"{path} is not a regular file. Name a file, such as run.h5.")
        if self.path.exists() and not overwrite:
            raise InputError(f"{path} exists already. Choose another name, or ask for --overwrite.")
        self._seen = _identity(self.path)
        self._draft = self.path.with_name(f"{self.path.name}.{secrets.token_hex(4)}.partial")
        self._folder = next(folder for folder in self.path.parents if folder.exists())
        if not self._folder.is_dir() or not os.access(self._folder, os.W_OK):
            raise InputError(
                f"Cannot write {path}: {self._folder} is not a folder open to you. Choose another."
            )

    def require_space(self, size: float) -> None:
        free = shutil.disk_usage(self._folder).free
        if size > free:
            raise InputError(
                f"The run file needs about {size / 1e9:,.1f} GB, but {free / 1e9:.1f} GB is free in "
                f"{self._folder}. Draw fewer samples, or set sample.configurations = false."
            )

    @contextmanager
    def writing(self, start_from: Path | None = None) -> Iterator[h5py.File]:
        """A new file, or a copy of `start_from`, that takes the destination's place when all went well."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if start_from is not None:
                shutil.copy(start_from, self._draft)
            with h5py.File(self._draft, "a", locking=False) as file:
                yield file
            with self._draft.open("rb+") as written:
                os.fsync(written.fileno())
            if _identity(self.path) != self._seen:
                aside = self._draft.rename(free_name(self.path))
                raise RunError(
                    f"Another process changed {self.path} meanwhile. This work is saved as {aside}."
                )
            self._draft.replace(self.path)
            self._seen = _identity(self.path)
        finally:
            self._draft.unlink(missing_ok=True)
