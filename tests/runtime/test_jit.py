"""Kernels in a scratch package, imported afresh as a new process would."""

import importlib
import sys
from pathlib import Path

import numba
import pytest

FILES = {
    "scratch/__init__.py": "",
    "scratch/kernels.py": (
        "from nelsa.toolkit import compiled\nfrom . import helpers\n"
        "@compiled\ndef kernel(x):\n    return helpers.helper(x)\n"
    ),
    "scratch/helpers.py": (
        "from nelsa.toolkit import inlined\nfrom scratch.constants import FACTOR\n"
        "from elsewhere import shifted\n"
        "@inlined\ndef helper(x):\n    return FACTOR * shifted(x) + 1\n"
    ),
    "scratch/constants.py": "FACTOR = 1\n",
    "scratch/unrelated.py": "OTHER = 1\n",
    "elsewhere.py": "from nelsa.toolkit import inlined\n@inlined\ndef shifted(x):\n    return x + 1\n",
}


def forget():
    for name in [name for name in sys.modules if name.partition(".")[0] in ("scratch", "elsewhere")]:
        del sys.modules[name]


@pytest.fixture
def load(tmp_path, monkeypatch):
    Path("scratch").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def load():
        forget()
        return importlib.import_module("scratch.kernels").kernel

    yield load
    forget()


@pytest.mark.parametrize(
    ("edited", "expected", "cached"),
    [
        ("scratch/helpers.py", 13, False),
        ("scratch/constants.py", 23, False),
        ("elsewhere.py", 13, False),
        ("scratch/unrelated.py", 12, True),
    ],
)
def test_a_kernel_is_cached_until_a_file_that_it_uses_is_edited(load, edited, expected, cached):
    assert load()(10) == 12
    Path(edited).write_text(FILES[edited].replace("1", "2"))
    kernel = load()
    assert kernel(10) == expected
    assert bool(kernel.stats.cache_hits) == cached


def test_a_kernel_runs_with_no_folder_to_cache_in(load, tmp_path, monkeypatch):
    # Files stand where the folders would be, which stops root too.
    for name in ("scratch/__pycache__", "home"):
        Path(name).touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    assert load()(10) == 12
    assert not list(tmp_path.rglob("*.nbi"))


def test_a_kernel_runs_when_the_cache_has_no_room(load):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        found = load()(10)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert found == 12
