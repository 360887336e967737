"""Every example in the manual runs as it is printed. The slower ones belong to `make manual`."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import nelsa
import slurm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
QUICK = ("python.md", "run-files.md")
NOTEBOOKS = sorted((ROOT / "examples/notebooks").glob("*.ipynb"))
STAND_INS = {
    # A target is its own test, and packages go into a folder of their own.
    "make": f'#!/bin/sh\nexec {shutil.which("make")} -n -C "{ROOT}" "$@"\n',
    "pip": f'#!/bin/sh\n{sys.executable} -m pip "$@" --no-deps --no-build-isolation -t "$PYTHONPATH"\n',
    "hostname": "#!/bin/sh\necho 127.0.0.1\n",
}


def blocks(page, *languages):
    return re.findall(f"```({'|'.join(languages)})\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[] if page.name in QUICK else pytest.mark.manual)
        for page in PAGES
        if blocks(page, "sh", "python")
    ],
)
def test_the_examples_run_in_their_order(page, tmp_path):
    for name in ("core", "plugins", "cli", "data", "examples", "pyproject.toml", "README.md"):
        Path(name).symlink_to(ROOT / name)
    folders = slurm.install(tmp_path / "bin", **STAND_INS), Path(sys.executable).parent, os.environ["PATH"]
    environment = os.environ | {
        "PATH": os.pathsep.join(map(str, folders)),
        "PYTHONPATH": str(tmp_path / "site"),
        "OMP_NUM_THREADS": "1",
        "SLURM_NNODES": "1",
        "PET_LOCAL_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    names = {}
    for language, block in blocks(page, "sh", "python"):
        if language == "python":
            exec(block, names)
        else:
            done = subprocess.run(["bash", "-ec", block], env=environment, capture_output=True, text=True)
            assert done.returncode == 0, f"{block}\n{done.stdout}\n{done.stderr}"


@pytest.mark.manual
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebooks_run_and_draw(path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    done = nbclient.execute(nbformat.read(path, as_version=4), cwd=".", timeout=900)
    assert any(
        "image/png" in output.get("data", {}) for cell in done.cells for output in cell.get("outputs", ())
    )


def test_the_recipes_shown_are_valid():
    Path("data").symlink_to(ROOT / "data")
    shown = [tomllib.loads(block) for page in PAGES for _, block in blocks(page, "toml")]
    recipes = [
        {"lattice": {"name": "ising", "shape": [4], "beta": 1}} | each
        for each in shown
        if "project" not in each
    ]
    assert len(recipes) >= 4
    for recipe in recipes:
        assert nelsa.train(recipe, overrides=["train.steps=1"]).n == 0


def test_the_reference_is_current(cli):
    assert cli("plugins", "--markdown").out == (ROOT / "docs/components.md").read_text("utf-8"), "make format"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
