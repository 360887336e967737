"""CRC-32 checksums of everything in a run file. docs/run-files.md describes where they are kept.

Data that never changes is listed in a manifest, by name. Samples are filled in place, so they have a table
with an entry for each block of rows and each column: the number of rows that are present, and their checksum.
An entry is written after its rows, in one aligned write. So its checksum holds whenever its count does, even
after a kill or while another process is writing.
"""

import json
import posixpath
from collections.abc import Iterable, Iterator
from typing import Any

import h5py
import numpy as np
from zlib_ng.zlib_ng import crc32

from nelsa.sampling.columns import Columns
from nelsa.sampling.ladder import LADDER
from nelsa.storage.draft import write_at
from nelsa.storage.lowest import CONFIGURATION, ENERGY
from nelsa.storage.writing import CHECKSUMS, SAMPLE_GROUPS

BYTES_PER_BLOCK = 2**22
#: For this attribute, the manifest holds the row at which the latest draw began.
FIRST_ROW = "samples@unfinished_from"
#: Attributes that change in place, and the manifests themselves.
UNLISTED = frozenset({FIRST_ROW, "samples@seconds", f"@{CHECKSUMS}", f"samples@{CHECKSUMS}"})


class Mismatch(Exception):
    """Stored data is not what was written. The message says which."""


def columns_of(samples: h5py.Group) -> dict[str, h5py.Dataset]:
    """The datasets with a row for each sample, in the order of their paths. Those of a ladder come last."""
    n, names = len(samples["log_q"]), list[str]()
    samples.visit(names.append)
    hotter = list[str]()
    if LADDER in samples:
        samples[LADDER].visit(lambda name: hotter.append(f"{LADDER}/{name}"))
    items = {name: samples[name] for name in sorted(names) + sorted(hotter)}
    return {name: item for name, item in items.items() if getattr(item, "shape", ())[:1] == (n,)}


def path_of(column: str) -> str:
    return posixpath.join("/samples", column)[1:]


def _crc(value: Any) -> int:
    array = np.asarray(value)
    content = repr(array.tolist()).encode() if array.dtype.kind in "OU" else array.tobytes()
    return crc32(content, crc32(f"{array.dtype.kind}{array.shape}".encode()))


def _contents(file: h5py.File) -> Iterator[tuple[str, Any]]:
    """Every dataset by its path, and every attribute as PATH@NAME. Samples give only their type and shape."""
    paths = [""]
    file.visit(paths.append)
    if not all(isinstance(path, str) for path in paths):
        raise Mismatch("a name in it is not text")
    columns = columns_of(file["samples"]) if "samples" in paths else {}
    filled = {CHECKSUMS, ENERGY, CONFIGURATION, *map(path_of, columns)}
    for path in paths:
        item = file[path or "/"]
        yield from ((f"{path}@{name}", value) for name, value in item.attrs.items())
        if path in filled:
            yield path, f"{item.dtype.str}{item.shape}"
        else:
            yield path, item if isinstance(item, h5py.Dataset) else "group"


def add_checksums(file: h5py.File) -> None:
    """Writes the manifests of a file that is laid out, and makes room for the table."""
    if (samples := file.get("samples")) is not None:
        columns, n = columns_of(samples), len(samples["log_q"])
        rows = max(1, BYTES_PER_BLOCK * n // sum(column.nbytes for column in columns.values()))
        file[CHECKSUMS] = np.zeros((-(-n // rows), len(columns), 2), "<u4")
        file[CHECKSUMS].attrs["rows"] = rows
    listed = {name: _crc(value) for name, value in _contents(file) if name not in UNLISTED}
    # The samples have their own manifest, which vanishes if a program without checksums rewrites them.
    own = {name for name in listed if name.replace("@", "/").partition("/")[0] in SAMPLE_GROUPS} - {"samples"}
    file.attrs[CHECKSUMS] = json.dumps({name: crc for name, crc in listed.items() if name not in own})
    if samples is not None:
        first = {FIRST_ROW: int(samples.attrs.get("unfinished_from", n))}
        samples.attrs[CHECKSUMS] = json.dumps({name: listed[name] for name in sorted(own)} | first)


def check_manifests(file: h5py.File) -> None:
    """Checks the listed checksums. It reads every object header, so damage to HDF5's structure shows too."""
    found = dict(_contents(file))
    listed = json.loads(found.get(f"@{CHECKSUMS}", "{}"))
    listed |= json.loads(found.get(f"samples@{CHECKSUMS}", "{}"))
    if FIRST_ROW in listed:
        n = len(file["samples/log_q"])
        if found.get(FIRST_ROW, n) not in (listed.pop(FIRST_ROW), n):
            raise Mismatch("its count of finished samples is wrong")
    for name, crc in listed.items():
        if name not in found or _crc(found[name]) != crc:
            raise Mismatch(f"'{name.lstrip('@')}' does not match its checksum")


class Blocks:
    """The samples of an open file, in the blocks that have a checksum each."""

    def __init__(self, file: h5py.File) -> None:
        samples = file["samples"]
        self.columns, self.n = columns_of(samples), len(samples["log_q"])
        self.unfinished_from = int(samples.attrs.get("unfinished_from", self.n))
        #: None in a file that was written without checksums.
        self.table = file[CHECKSUMS] if CHECKSUMS in samples.attrs else None
        self.row_bytes = sum(column.nbytes for column in self.columns.values()) // self.n
        default = max(1, BYTES_PER_BLOCK // self.row_bytes)
        self.size = default if self.table is None else int(self.table.attrs["rows"])

    def holding(self, rows: range) -> range:
        """The numbers of the blocks that `rows` lie in."""
        return range(rows[0] // self.size, rows[-1] // self.size + 1) if rows else range(0)

    def rows(self, block: int) -> range:
        return range(block * self.size, min(self.n, (block + 1) * self.size))

    def outdated(self, present: Iterable[range]) -> list[int]:
        """The blocks whose entries count other rows than those `present`."""
        if self.table is None:
            return []
        counts, starts = np.zeros(len(self.table), int), np.arange(0, self.n, self.size)
        for rows in present:
            counts += np.clip(rows.stop - starts, 0, self.size) - np.clip(rows.start - starts, 0, self.size)
        return np.flatnonzero((self.table[..., 0] != counts[:, None]).any(1)).tolist()

    def read(self, block: int, names: Iterable[str]) -> dict[str, np.ndarray]:
        """`log_q` and the columns `names`, without the rows that have yet to be drawn."""
        rows = slice(block * self.size, (block + 1) * self.size)
        log_q = self.columns["log_q"][rows]
        present = ~np.isnan(log_q)
        present[: max(0, self.unfinished_from - rows.start)] = True
        if not present.any():
            return {name: self.columns[name][:0] for name in ("log_q", *names)}
        found = {"log_q": log_q} | {name: self.columns[name][rows] for name in names if name != "log_q"}
        return found if present.all() else {name: column[present] for name, column in found.items()}

    def record(self, descriptor: int, block: int, entries: np.ndarray | None = None) -> None:
        """Writes the block's entries. By default they are those of what the file holds now."""
        if self.table is None:
            return
        if entries is None:
            found = self.read(block, self.columns)
            entries = np.array([(len(found[name]), crc32(found[name])) for name in self.columns], "<u4")
        write_at(descriptor, entries, self.table.id.get_offset() + block * entries.nbytes)

    def check(self, block: int, names: Iterable[str]) -> bool:
        """Raises Mismatch for damage. Returns False if the block has no checksums, or has newer rows."""
        if self.table is None:
            return False
        entries, rows = dict(zip(self.columns, self.table[block].tolist(), strict=True)), self.rows(block)
        for name, column in self.read(block, names).items():
            count, crc = entries[name]
            if count != len(column) and rows.stop > self.unfinished_from:
                return False
            if (count, crc) != (len(column), crc32(column)):
                where = f"in rows {rows[0]:,} to {rows[-1]:,}"
                raise Mismatch(f"'{path_of(name)}' does not match its checksum {where}")
        return True


class RunningChecksums:
    """The entries of the blocks that are written whole and in order, which then need not be read back."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._entries: dict[int, np.ndarray] = {}

    def add(self, rows: range, columns: Columns) -> None:
        names = self._blocks.columns
        for block in self._blocks.holding(rows):
            own = self._blocks.rows(block)
            entries = self._entries.setdefault(block, np.zeros((len(names), 2), "<u4"))
            if (first := own.start + int(entries[0, 0])) == max(rows.start, own.start):
                part = slice(first - rows.start, own.stop - rows.start)
                for entry, name in zip(entries, names, strict=True):
                    piece = np.ascontiguousarray(columns[name][part])
                    entry[:] = int(entry[0]) + len(piece), crc32(piece, int(entry[1]))

    def take_whole(self) -> dict[int, np.ndarray]:
        """The entries of the blocks that have been completed since the last call."""
        whole = [k for k, entries in self._entries.items() if entries[0, 0] == len(self._blocks.rows(k))]
        return {block: self._entries.pop(block) for block in whole}
