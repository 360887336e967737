"""Run files, read with h5py alone."""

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
