"""Imports that stand on their own tests: with no reference chains."""

import itertools
import re
from pathlib import Path

import numpy as np

import nelsa

SMALL = {"name": "ising", "shape": [4, 4], "beta": 0.4}
CRITICAL = {"name": "ising", "shape": [8, 8], "beta": 0.44}
FREE = {"name": "phi4", "shape": [4, 4], "mu2": 0.5, "lam": 0}
RING = {"name": "xy", "shape": [12], "beta": 1.5}


def import_file(lattice, path, **sample):
    return nelsa.import_ensemble({"lattice": lattice, "sample": {"reference": False} | sample}, path)


def imported(lattice, x, log_q=None, **sample):
    path = next(path for k in itertools.count() if not (path := Path(f"data-{k}.npz")).exists())
    np.savez(path, configurations=x, **({} if log_q is None else {"log_q": log_q}))
    return import_file(lattice, path, **sample)


def refusal(run):
    """Why everything is withheld."""
    assert run.result.verdict == "unreliable"
    assert all(each.value is None for each in run.result.observables.values())
    return " ".join(run.result.reasons)


def fitted(run, name):
    """The value and the error of the coupling that the refusal names."""
    value, digits = re.search(rf"They fit {name} = (-?[\d.]+)\((\d+)\)", refusal(run)).groups()
    return float(value), int(digits) / 10 ** len(value.partition(".")[2])
