"""Run files, read with h5py alone."""

from pathlib import Path

import h5py
import numpy as np


def contents(path):
    """Every dataset but the clock's readings."""
    found = {}
    with h5py.File(path) as file:
        file.visititems(
            lambda name, item: found.update({name: item[...]}) if isinstance(item, h5py.Dataset) else None
        )
    found.pop("training/seconds", None)
    return found


def assert_same_run(first, second):
    one, other = contents(first), contents(second)
    assert one.keys() == other.keys()
    assert np.isfinite(one["samples/log_w"]).all()
    assert [name for name in one if one[name].tobytes() != other[name].tobytes()] == []


def zero_bytes(path, start, stop=None):
    """As an interrupted copy or a bad disk leaves a file."""
    data = bytearray(Path(path).read_bytes())
    data[start:stop] = bytes(len(data[start:stop]))
    Path(path).write_bytes(data)


def extent(path, name):
    """The range of bytes that a dataset takes in the file."""
    with h5py.File(path) as file:
        return range(start := file[name].id.get_offset(), start + file[name].nbytes)


def flip_bit(path, name, fraction=0.5):
    data, where = bytearray(Path(path).read_bytes()), extent(path, name)
    data[where[int(fraction * len(where))]] ^= 1
    Path(path).write_bytes(data)


def remove_checksums(path):
    """Makes the run one of those that were written without them."""
    with h5py.File(path, "a") as file:
        del file["checksums"], file.attrs["checksums"], file["samples"].attrs["checksums"]
