import itertools
import json
from collections import defaultdict
from typing import NamedTuple

import pytest
import torch
from hypothesis import settings

import nelsa
from nelsa.recipes import registry
from nelsa_cli.main import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
# The tests run in two processes.
torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of each sweep's cases, every fourth stays among the quick tests."""
    counts = defaultdict(itertools.count)
    for item in items:
        is_case = item.get_closest_marker("sweep") and not item.get_closest_marker("physics")
        if is_case and next(counts[item.function]) % 4:
            item.add_marker("thorough")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.fixture
def exact_values_hidden(monkeypatch):
    """Results still show exact values, but are not held to them, so the other checks must stand alone."""
    monkeypatch.setattr("nelsa.analysis.results.held_to_exact_values", lambda result, *_: result)


@pytest.fixture
def install(monkeypatch):
    """Registers a class under the name 'plugin'."""

    def register(model, kind="lattice"):
        component = nelsa.Component(kind, "plugin", "", "")
        monkeypatch.setitem(registry._registry(), (kind, "plugin"), component)
        load = nelsa.Component.load
        monkeypatch.setattr(nelsa.Component, "load", lambda self: model if self == component else load(self))
        return {"name": "plugin"}

    return register


@pytest.fixture
def rng():
    return torch.Generator().manual_seed(0)


@pytest.fixture
def make_run():
    """A quick run of a 4 x 4 Ising model, with any of the recipe's tables updated."""
    numbers = itertools.count()

    def make(seed=1, **changes):
        recipe = {
            "lattice": {"name": "ising", "shape": [4, 4], "beta": 0.4},
            "train": {"steps": 60},
            "sample": {"n": 20_000},
        }
        for name, table in changes.items():
            other_model = name == "lattice" and "lam" in table
            recipe[name] = recipe[name] | table if name in recipe and not other_model else table
        return nelsa.run(recipe | {"seed": seed}, f"run-{next(numbers)}.h5")

    return make


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def results(self):
        return json.loads(self.out, parse_constant=pytest.fail)["results"]


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return call
