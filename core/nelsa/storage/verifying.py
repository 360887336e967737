"""Checks a file before anything in it is used, and only once while it stays unchanged."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import h5py

from nelsa.interfaces.lattice import Target
from nelsa.runtime import interrupts
from nelsa.runtime.errors import InputError
from nelsa.sampling.ladder import LADDER
from nelsa.sampling.populations import FAMILIES, PATH
from nelsa.storage.checksums import Blocks, Mismatch, check_manifests
from nelsa.storage.heaps import GuardedFile
from nelsa.storage.lowest import lowest_is_intact
from nelsa.storage.redundancy import check_lattice, check_reference, check_rows

# An estimate reads no configurations. Beyond this size it verifies only evenly spaced blocks of them.
MOST_UNREAD_BYTES = 2**30
CONFIGURATIONS = frozenset({"configurations", f"{LADDER}/configurations", f"{PATH}/configurations"})


class Damaged(InputError):
    """A file of nelsa's no longer holds what was written."""


@lru_cache(maxsize=1024)
def _verified_parts(*version: object) -> set[str | int]:
    """What has passed in one version of a file: parts by name, and blocks of configurations by number."""
    return set()


@dataclass
class Opened:
    file: h5py.File
    verified: set[str | int]

    def verify_configurations(self, rows: range) -> None:
        blocks = Blocks(self.file)
        touched = blocks.holding(rows) if rows.step <= blocks.size else (row // blocks.size for row in rows)
        for block in touched:
            if block not in self.verified:
                interrupts.check()
                blocks.check(block, blocks.columns.keys() & CONFIGURATIONS)
                self.verified.add(block)


@contextmanager
def opening(path: Path, identify: Callable[[Path, h5py.File], None] | None = None) -> Iterator[Opened]:
    """Opens an HDF5 file and checks its manifests. `identify` may first refuse a file of another kind."""
    try:
        # Through a Python file, HDF5 takes no lock and follows no link to another file.
        with GuardedFile(path) as raw, h5py.File(raw, "r") as file:
            now = os.fstat(raw.fileno())
            verified = _verified_parts(now.st_dev, now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns)
            with _parsing():
                if identify is not None:
                    identify(path, file)
                if "manifests" not in verified:
                    check_manifests(file)
                    verified.add("manifests")
            yield Opened(file, verified)
    except Mismatch as error:
        raise Damaged(f"{path} is damaged: {error}. Restore a copy, or make the run again.") from None
    except (OSError, KeyError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} is not a nelsa run file, or is damaged: {error}. Check the name, or restore a copy."
        ) from None


@contextmanager
def _parsing() -> Iterator[None]:
    """Reports as damage the many kinds of errors that h5py raises for a broken structure."""
    try:
        yield
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError, MemoryError) as error:
        raise Mismatch(f"it cannot be read ({error})") from None


def verify_samples(path: Path, target: Target, whole: bool = False) -> None:
    """Checks the samples that were drawn for `target`. With `whole`, it skips no block of configurations."""
    with opening(path) as opened:
        file, verified, blocks = opened.file, opened.verified, Blocks(opened.file)
        if "samples" not in verified:
            attributes = file["samples"].attrs
            correlated = bool(attributes["correlated"])
            is_chain = bool(attributes.get("serial", correlated))
            own = [name for name in blocks.columns if not name.startswith((LADDER, f"{PATH}/", FAMILIES))]
            for block in blocks.holding(range(blocks.n)):
                interrupts.check()
                if not blocks.check(block, blocks.columns.keys() - CONFIGURATIONS):
                    check_rows(blocks.read(block, own), target, correlated, is_chain)
            if blocks.table is None:
                check_lattice(blocks.read(0, blocks.columns), target)
                check_reference(file, target)
            # During a draw, it may be changing.
            if blocks.unfinished_from == blocks.n and not lowest_is_intact(file, target):
                raise Mismatch("its lowest configuration does not have the stored energy")
            verified.add("samples")
        if "configurations" in blocks.columns:
            size = sum(blocks.columns[name].nbytes for name in blocks.columns.keys() & CONFIGURATIONS)
            skip = 0 if whole else size // MOST_UNREAD_BYTES
            step = skip * blocks.size + blocks.size if skip else 1
            # An interrupted copy lacks its end, so the last row is always among these.
            opened.verify_configurations(range((blocks.n - 1) % step, blocks.n, step))
