"""Samples in a run file: space is set aside first, and then filled in place.

No structure changes while samples are drawn, so a kill cannot harm the file and readers need no lock. A row
counts once its `log_q` is no longer NaN, and `log_q` is written only after the row's other columns are on the
disk. The checksums of its block are written last.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from nelsa.interfaces.lattice import Target
from nelsa.runtime import interrupts
from nelsa.sampling.columns import Columns, Measured
from nelsa.sampling.ladder import LADDER
from nelsa.storage.checksums import Blocks, RunningChecksums, columns_of
from nelsa.storage.draft import write_at
from nelsa.storage.lowest import LOWEST, LowestWriter
from nelsa.storage.staging import Destination
from nelsa.storage.writing import LADDER_VERSION

BYTES_AT_ONCE = 2**23
# At most this many bytes wait for the disk or for their checksums, so that a signal is answered soon.
MOST_PENDING_BYTES = 2**28


class Offsets:
    """The offset of each column in the file and the size of its rows, for writing without HDF5."""

    def __init__(self, samples: h5py.Group) -> None:
        columns = columns_of(samples)
        self.of = {name: (data.id.get_offset(), data.nbytes // len(data)) for name, data in columns.items()}

    def write(self, descriptor: int, start: int, columns: Columns) -> None:
        for name, column in columns.items():
            offset, width = self.of[name]
            write_at(descriptor, column, (offset or 0) + start * width)

    def blank(self, descriptor: int, rows: range) -> None:
        for start in _paced(rows[:: BYTES_AT_ONCE // 8], descriptor):
            missing = np.full(min(BYTES_AT_ONCE // 8, rows.stop - start), np.nan)
            self.write(descriptor, start, {"log_q": missing, "log_w": missing})

    def copy(self, descriptor: int, samples: h5py.Group) -> None:
        for name, (_, width) in self.of.items():
            step = max(1, BYTES_AT_ONCE // max(1, width))
            for start in _paced(range(0, len(samples[name]), step), descriptor):
                self.write(descriptor, start, {name: samples[name][start : start + step]})


def _paced(starts: range, descriptor: int) -> Iterator[int]:
    """Yields `starts` for a long series of writes, checking for signals and flushing to the disk between."""
    for count, start in enumerate(starts, 1):
        interrupts.check()
        yield start
        if not count % (MOST_PENDING_BYTES // BYTES_AT_ONCE):
            os.fsync(descriptor)


def set_aside(
    file: h5py.File,
    example: Columns,
    n: int,
    target: Target,
    attributes: Mapping[str, Any],
    scales: Sequence[float] = (),
) -> Offsets:
    """`scales` are those of the ladder, if `example` has its columns."""
    samples = file.create_group("samples")
    samples.attrs.update(attributes, scale=target.scale, encoding=target.lattice.space.encoding)
    for name, row in example.items():
        plan = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        plan.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        plan.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
        samples.create_dataset(name, (n, *row.shape[1:]), row.dtype, dcpl=plan, fill_time="never")
    if scales:
        file.attrs["format_version"] = LADDER_VERSION
        file[LADDER].attrs["scales"] = target.scale * np.array(scales)
    if target.bias is not None:
        file["bias"] = target.bias.table.cpu().numpy()
        file["bias"].attrs.update(low=target.bias.low, step=target.bias.step)
    return Offsets(samples)


def present_rows(samples: h5py.Group) -> list[range]:
    """The stretches of rows that have been drawn."""
    n, edges, inside = len(samples["log_q"]), [0], True
    for start in range(samples.attrs.get("unfinished_from", n), n, BYTES_AT_ONCE // 8):
        interrupts.check()
        present = ~np.isnan(samples["log_q"][start : start + BYTES_AT_ONCE // 8])
        edges += (start + np.flatnonzero(np.diff(present, prepend=inside))).tolist()
        inside = bool(present[-1])
    edges += [n] * inside
    return [range(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True) if stop > start]


def shared_rows(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def _overlaps(these: Iterable[range], those: list[range]) -> list[range]:
    return [both for one in these for other in those if (both := shared_rows(one, other))]


class RowWriter:
    """Writes samples into the rows that were set aside for them, from the row `first` on."""

    def __init__(self, destination: Destination, raw: Any, background: Executor) -> None:
        self._destination, self._raw, self._descriptor = destination, raw, raw.fileno()
        with h5py.File(raw, "r") as file:
            self._offsets, blocks = Offsets(file["samples"]), Blocks(file)
            self.first, self._end = blocks.unfinished_from, blocks.n
            self._seconds = float(file["samples"].attrs["seconds"])
            self._present = present_rows(file["samples"])
            self._lowest = LowestWriter(file, self._descriptor) if LOWEST in file else None
            # A kill may have come between some rows and their checksums.
            self._changed = [blocks.rows(block) for block in blocks.outdated(self._present)]
        self._running = RunningChecksums(blocks)
        self._repeated: list[range] = []
        self._held: list[Measured] = []
        self._background, self._unflushed, self._uncommitted = background, 0, 0
        self._flush = background.submit(os.fsync, self._descriptor)

    def expect_again(self, stretches: Iterable[range]) -> None:
        """Announces the rows to be drawn. Any that are present already stay, unless the new ones differ."""
        own = (range(self.first + rows.start, self.first + rows.stop) for rows in stretches)
        self._repeated = _overlaps(own, self._present)

    def _compare(self, rows: range, columns: Columns) -> None:
        """Erases the old rows if redrawn ones differ, as they can on another device or number of threads."""
        repeated = _overlaps(self._repeated, [rows])
        if not repeated:
            return
        with h5py.File(self._raw, "r") as file:
            same = all(
                file["samples"][name][each.start : each.stop].tobytes()
                == column[each.start - rows.start : each.stop - rows.start].tobytes()
                for each in repeated
                for name, column in columns.items()
            )
        if same:
            self._repeated = _overlaps(self._repeated, [range(rows.start), range(rows.stop, self._end)])
            return
        for each in self._repeated:
            self._offsets.blank(self._descriptor, each)
        self._changed, self._repeated = self._changed + self._repeated, []
        self._record_checksums({})

    def add(self, batch: Measured) -> None:
        columns = dict(batch.columns)
        marks = Measured(self.first + batch.start, {"log_q": columns.pop("log_q")})
        rows = range(marks.start, marks.start + len(batch.columns["log_q"]))
        self._compare(rows, batch.columns)
        self._offsets.write(self._descriptor, marks.start, columns)
        self._running.add(rows, batch.columns)
        self._held.append(marks)
        if self._lowest and batch.lowest:
            self._lowest.add(batch.lowest)
        size = sum(column.nbytes for column in columns.values())
        self._unflushed, self._uncommitted = self._unflushed + size, self._uncommitted + size
        if self._uncommitted >= MOST_PENDING_BYTES:
            self._mark_rows()
        # The disk works while samples are drawn, so that a commit has little to wait for.
        if self._unflushed >= BYTES_AT_ONCE and self._flush.done():
            self._flush.result()
            self._flush, self._unflushed = self._background.submit(os.fsync, self._descriptor), 0

    def _mark_rows(self) -> None:
        self._destination.lock.require()
        # The system reports a failed write only once.
        self._flush.result()
        if self._lowest:
            self._lowest.write()
        os.fsync(self._descriptor)
        for start, marks, _ in self._held:
            self._offsets.write(self._descriptor, start, marks)
            self._changed.append(range(start, start + len(marks["log_q"])))
        self._held, self._uncommitted = [], 0
        self._record_checksums(self._running.take_whole())

    def _record_checksums(self, known: Mapping[int, np.ndarray]) -> None:
        os.fsync(self._descriptor)
        with h5py.File(self._raw, "r") as file:
            blocks = Blocks(file)
            for block in sorted({block for rows in self._changed for block in blocks.holding(rows)}):
                blocks.record(self._descriptor, block, known.get(block))
        self._changed = []
        os.fsync(self._descriptor)

    def commit(self, seconds: float, finished: bool = False) -> None:
        """Makes the added rows count. `seconds` is the time since this writer was made."""
        self._mark_rows()
        # These values keep their size, so they too change in place.
        with h5py.File(self._raw, "r+") as file:
            file["samples"].attrs.modify("seconds", self._seconds + seconds)
            file["samples"].attrs.modify("unfinished_from", self._end if finished else self.first)


@contextmanager
def filling(destination: Destination) -> Iterator[RowWriter]:
    destination.require_writable()
    with (
        destination.reporting_failure(),
        destination.path.open("r+b", buffering=0) as raw,
        ThreadPoolExecutor(1) as background,
    ):
        yield RowWriter(destination, raw, background)
