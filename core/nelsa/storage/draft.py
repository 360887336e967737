"""New HDF5 files are laid out in memory, and written with plain calls.

HDF5 does not recover from a failed write, as on a full disk, so it is kept from meeting one.
"""

import io
import os
from collections import defaultdict

import numpy as np

PAGE = 4096


def write_at(descriptor: int, data: np.ndarray | bytearray, offset: int) -> None:
    rest = np.ascontiguousarray(data).reshape(-1).view(np.uint8).data
    os.lseek(descriptor, offset, os.SEEK_SET)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


class SparseImage(io.RawIOBase):
    """A file in memory that holds only the pages written to, so space set aside for samples costs nothing."""

    def __init__(self) -> None:
        self._pages: dict[int, bytearray] = defaultdict(lambda: bytearray(PAGE))
        self._position = self._size = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self._size = self._position if size is None else size
        return self._size

    def _transfer(self, buffer: memoryview, writing: bool) -> int:
        done = 0
        while done < len(buffer):
            page, start = divmod(self._position + done, PAGE)
            count = min(PAGE - start, len(buffer) - done)
            stored, given = memoryview(self._pages[page])[start : start + count], buffer[done : done + count]
            (stored if writing else given)[:] = given if writing else stored
            done += count
        self._position += done
        return done

    def readinto(self, buffer) -> int:  # type: ignore[no-untyped-def]
        return self._transfer(memoryview(buffer).cast("B"), writing=False)

    def write(self, data) -> int:  # type: ignore[no-untyped-def]
        count = self._transfer(memoryview(data).cast("B"), writing=True)
        self._size = max(self._size, self._position)
        return count

    def save(self, descriptor: int) -> None:
        for page, content in sorted(self._pages.items()):
            write_at(descriptor, content, page * PAGE)
        os.ftruncate(descriptor, self._size)
