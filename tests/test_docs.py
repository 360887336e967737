"""Every example in the manual runs as it is printed. The slower ones belong to `make manual`."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

import nelsa
import slurm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
QUICK = ("python.md", "run-files.md")
NOTEBOOKS = sorted((ROOT / "examples/notebooks").glob("*.ipynb"))
PYTHON = f"python{(ROOT / '.python-version').read_text().strip()}"
STAND_INS = {
    # A target is its own test.
    "make": f'#!/bin/sh\nexec {shutil.which("make")} -n -C "{ROOT}" "$@"\n',
    # A new virtual environment borrows the libraries of this one, and gets no pip that would download them.
    PYTHON: f"""#!/bin/sh
[ "$1 $2" = "-m venv" ] || exec "{sys.executable}" "$@"
"{sys.executable}" "$@" --without-pip
echo "{sysconfig.get_path("purelib")}" > "$3/lib/{PYTHON}/site-packages/libraries.pth"
""",
    # Outside such an environment, packages go into a folder of their own.
    "pip": f"""#!/bin/sh
set -- "$@" --no-deps --no-build-isolation --no-index
[ -z "$VIRTUAL_ENV" ] || exec "$VIRTUAL_ENV/bin/python" -m pip "$@" --ignore-installed
exec "{sys.executable}" -m pip "$@" -t "$PYTHONPATH"
""",
}


def blocks(page, *languages):
    return re.findall(f"```({'|'.join(languages)})\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def shell(tmp_path):
    """Runs commands in what looks like a clone, on a node of a cluster, and returns what they print."""
    for name in ("core", "plugins", "cli", "data", "examples", "pyproject.toml", "README.md"):
        Path(name).symlink_to(ROOT / name)
    environment = slurm.environment(tmp_path / "bin", **STAND_INS) | {
        "PYTHONPATH": str(tmp_path / "site"),
        "VIRTUAL_ENV": "",
        "OMP_NUM_THREADS": "1",
        "SLURM_NTASKS": "2",
        "SLURM_CPUS_PER_TASK": "1",
        "PET_LOCAL_ADDR": "127.0.0.1",
    }

    def run(block):
        done = subprocess.run(["bash", "-ec", block], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{block}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    return run


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[] if page.name in QUICK else pytest.mark.manual)
        for page in PAGES
        if blocks(page, "sh", "python")
    ],
)
def test_the_examples_run_in_their_order(page, shell):
    names = {}
    for language, block in blocks(page, "sh", "python"):
        if language == "python":
            exec(block, names)
        else:
            shell(block)


@pytest.mark.manual
def test_the_install_line_puts_the_command_into_a_new_environment(shell):
    shown = (line for _, block in blocks(ROOT / "README.md", "sh") for line in block.splitlines())
    line = next(each for each in shown if "pip install" in each)
    assert line.startswith(f"{PYTHON} ")
    where = "command -v nelsa; python -c 'import nelsa; print(nelsa.__file__)'"
    *_, command, package, version = shell(f"{line}\n{where}; nelsa --version").splitlines()
    assert all(Path(each).resolve().is_relative_to(Path(".venv").resolve()) for each in (command, package))
    assert version == f"nelsa {tomllib.loads((ROOT / 'pyproject.toml').read_text())['project']['version']}"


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


def test_every_top_level_name_is_shown():
    texts = (page.read_text(encoding="utf-8") for page in PAGES)
    code = (each for text in texts for _, each in re.findall(r"(`+)(.+?)\1", text, re.DOTALL))
    shown = set(re.findall(r"\w+", " ".join(code)))
    assert set(nelsa.__all__) - shown == set()


def test_the_reference_is_current(cli):
    assert cli("plugins", "--markdown").out == (ROOT / "docs/components.md").read_text("utf-8"), "make format"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
