"""Detects a damaged global heap before HDF5 parses it, which would loop forever and ignore signals.

Global heaps hold the text of attributes, the checksums' included, so no checksum can protect them.
"""

import io
import struct

SIGNATURE = b"GCOL\x01\0\0\0"
#: The signature, and the size of the whole heap.
HEAP_HEADER = struct.Struct("<8xQ")
#: An object's index and size. Index 0 is the free space, whose size includes this header.
OBJECT_HEADER = struct.Struct("<H6xQ")


class GuardedFile(io.FileIO):
    """A file for h5py to read, which checks each heap as h5py reads it."""

    def readinto(self, buffer) -> int:  # type: ignore[no-untyped-def]
        count = super().readinto(buffer) or 0
        if memoryview(buffer)[: len(SIGNATURE)] == SIGNATURE:
            end = self.tell()
            self._check_heap(end - count)
            self.seek(end)
        return count

    def _fields(self, header: struct.Struct, offset: int) -> tuple[int, ...]:
        self.seek(offset)
        return header.unpack(self.read(header.size).ljust(header.size, b"\0"))

    def _check_heap(self, start: int) -> None:
        place, end = start + HEAP_HEADER.size, start + self._fields(HEAP_HEADER, start)[0]
        while place + OBJECT_HEADER.size <= end:
            index, size = self._fields(OBJECT_HEADER, place)
            step = OBJECT_HEADER.size + -(-size // 8) * 8 if index else size
            if step < OBJECT_HEADER.size or place + step > end:
                raise OSError("the text of its attributes is broken")
            place += step
