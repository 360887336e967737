"""Small runs, and ways to stop them."""

import os
import signal

import pytest

import nelsa

ISING = {"name": "ising", "shape": [4, 4], "beta": 0.4}


def small(sampler="multiscale", n=2000, seed=1, **tables):
    """A recipe that runs in a moment."""
    sample = {"n": n, "reference": False} | tables.pop("sample", {})
    return {
        "seed": seed,
        "lattice": ISING,
        "sampler": sampler,
        "train": {"steps": 2},
        "sample": sample,
    } | tables


def stop(work, *arguments, phase="sample", **options):
    """Calls `work`, and sends SIGTERM at its first report of `phase`."""

    def observe(progress):
        if progress.phase == phase:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(nelsa.Interrupted):
        work(*arguments, observer=observe, **options)


def listing():
    return sorted(os.listdir())  # noqa: PTH208
