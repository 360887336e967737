"""Writes a file under another name and moves it into place, so that a failure never harms what was there."""

import errno
import glob
import os
import secrets
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Self

import h5py

from nelsa.runtime import interrupts
from nelsa.runtime.errors import InputError, RunError
from nelsa.storage.checksums import Blocks, add_checksums
from nelsa.storage.draft import SparseImage
from nelsa.storage.lock import Lock

# Datasets are aligned so that no number lies across two disk sectors, where a crash could tear it.
ALIGNMENT = 64
# NFS remembers for up to a minute that a file was absent.
SECONDS_TO_APPEAR = 90
SECONDS_FOR_READERS = 5
POLL_SECONDS = 0.1
FEWER_SAMPLES = "Draw fewer samples, or set sample.configurations = false."

Paths = Iterable[str | PathLike[str]]


class Destination:
    """A run file's path. Within a `with` block, no other process writes there.

    A run that is to replace another is `staged`: it is written as NAME.successor until `promote` is called.
    Making a Destination touches no file, because NFS would remember that the file was absent.
    """

    def __init__(self, path: Path) -> None:
        self.name, self.staged = path, False

    @cached_property
    def final(self) -> Path:
        """The file that `name` leads to, through any links."""
        return self.name.resolve()

    @property
    def successor(self) -> Path:
        return _beside(self.final, "successor")

    @property
    def path(self) -> Path:
        """The file that is being written."""
        return self.successor if self.staged else self.final

    @property
    def working_name(self) -> Path:
        """`path`, as the user would spell it if that is known."""
        return self.successor if self.staged else self.name

    @property
    def chains(self) -> Path:
        """The file that holds the state of an unfinished draw's Markov chains."""
        return _beside(self.path, "chains")

    @cached_property
    def lock(self) -> Lock:
        return Lock(self.final)

    def __enter__(self) -> Self:
        self.require_place()
        with self.reporting_failure():
            self.final.parent.mkdir(parents=True, exist_ok=True)
            self.lock.acquire()
        for abandoned in self.final.parent.glob(f"{glob.escape(self.final.name)}.{'[0-9a-f]' * 8}.partial"):
            # It may be another user's, in a shared folder.
            with suppress(OSError):
                abandoned.unlink()
        return self

    def __exit__(self, *error: object) -> None:
        self.lock.release()

    @property
    def _folder(self) -> Path:
        return next(folder for folder in self.final.parents if folder.exists())

    def require_place(self) -> None:
        if self.final.exists() and not self.final.is_file():
            raise InputError(f"{self.name} is not a regular file. Name a file, such as run.h5.")
        if not self._folder.is_dir() or not os.access(self._folder, os.W_OK):
            problem = f"{self._folder} is not a folder open to you"
            raise InputError(f"Cannot write {self.name}: {problem}. Choose another.")

    def require_apart(self, inputs: Paths) -> None:
        """Refuses to write to any of the `inputs`, under whatever name or link."""
        for given in filter(Path.exists, map(Path, inputs)):
            if any(each.exists() and each.samefile(given) for each in (self.final, self.successor)):
                problem = f"Writing {self.name} would destroy {given}, which is an input"
                raise InputError(f"{problem}. Choose another name.")

    def require_new(self) -> None:
        if self.final.exists():
            raise InputError(f"{self.name} exists already. Choose another name, or ask for --overwrite.")

    def require_writable(self) -> None:
        """Refuses a read-only file, which a rename would replace and root could write to."""
        path, any_writer = self.final, stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
        if path.exists() and not (path.stat().st_mode & any_writer and os.access(path, os.W_OK)):
            raise InputError(
                f"{self.name} is read-only, and is left as it is. Make it writable, or name another output."
            )

    def require_space(self, size: float, advice: str = FEWER_SAMPLES) -> None:
        free = shutil.disk_usage(self._folder).free
        if size > free:
            raise InputError(
                f"The run file needs about {size / 1e6:,.0f} MB, but {free / 1e6:,.0f} MB is free in "
                f"{self._folder}. {advice}"
            )

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            raise RunError(
                f"Cannot write {self.name}: {error.strerror or error}. What was saved before is intact. "
                f"{'Make room' if full else 'Remove the cause'}, and repeat the command."
            ) from None

    def write(
        self,
        lay_out: Callable[[h5py.File], None],
        fill: Callable[[int], None] | None = None,
        beside: Path | None = None,
    ) -> None:
        """Replaces the run, or the file `beside` it, and adds the checksums.

        `fill` gets the new file's descriptor, for raw writes.
        """
        self.require_writable()
        image = SparseImage()
        with h5py.File(image, "w", alignment_threshold=1, alignment_interval=ALIGNMENT) as file:
            lay_out(file)
            add_checksums(file)
        with self.drafting(beside or self.path) as draft:
            with draft.open("r+b", buffering=0) as written:
                image.save(written.fileno())
                if fill is not None:
                    fill(written.fileno())
                with h5py.File(written, "r") as file:
                    if "samples" in file:
                        blocks = Blocks(file)
                        for block in blocks.holding(range(blocks.unfinished_from)):
                            interrupts.check()
                            blocks.record(written.fileno(), block)
            self.lock.require()

    @contextmanager
    def drafting(self, path: Path) -> Iterator[Path]:
        """An empty file that becomes `path` if the block succeeds. The block must close it."""
        draft = _beside(self.final, f"{secrets.token_hex(4)}.partial")
        try:
            with self.reporting_failure():
                draft.touch(exist_ok=False)
                if self.final.exists():
                    # This user owns the draft, but may have had only group access to the old file.
                    draft.chmod(stat.S_IMODE(self.final.stat().st_mode) | stat.S_IRUSR | stat.S_IWUSR)
                yield draft
                with draft.open("r+b") as written:
                    os.fsync(written.fileno())
                _move(draft, path)
        finally:
            with suppress(OSError):
                draft.unlink()

    def promote(self) -> None:
        """Puts the finished successor in the place of the old run."""
        self.require_writable()
        self.lock.require()
        with self.reporting_failure():
            _move(self.successor, self.final)
            _beside(self.final, "chains").unlink(missing_ok=True)

    def wait_until_visible(self) -> None:
        """Waits for the file to appear, as the process that wrote it may be on another machine."""
        deadline = time.monotonic() + SECONDS_TO_APPEAR
        while True:
            # Opening a folder makes an NFS client drop what it remembers of its entries, if it has changed.
            with suppress(OSError):
                os.scandir(self.path.parent).close()
            if self.path.is_file():
                return
            if time.monotonic() > deadline:
                raise RunError(
                    f"This process cannot see {self.path}, which the first process has written. "
                    "Name a file in a folder that all machines share."
                )
            interrupts.check()
            time.sleep(POLL_SECONDS)


def _beside(path: Path, ending: str) -> Path:
    return path.with_name(f"{path.name}.{ending}")


def _move(source: Path, target: Path) -> None:
    """Windows replaces no file while another program is reading it, so readers get some time to finish."""
    deadline = time.monotonic() + SECONDS_FOR_READERS
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(POLL_SECONDS)
    source.replace(target)


def check_output(path: Path, overwrite: bool, inputs: Paths = ()) -> None:
    """Refuses what `replacing` would refuse, so that a command can do so before its work."""
    destination = Destination(path)
    destination.require_place()
    destination.require_apart(inputs)
    if not overwrite:
        destination.require_new()
    elif destination.final.exists() and h5py.is_hdf5(destination.final):
        raise InputError(f"{path} is an HDF5 file, which this would destroy. Choose another name.")
    destination.require_writable()


@contextmanager
def replacing(path: Path, overwrite: bool, inputs: Paths = ()) -> Iterator[Path]:
    """Yields a draft that replaces `path` if the block succeeds. `path` may be none of the `inputs`."""
    check_output(path, overwrite, inputs)
    destination = Destination(path)
    with destination.reporting_failure():
        destination.final.parent.mkdir(parents=True, exist_ok=True)
    with destination.drafting(destination.final) as draft:
        yield draft
