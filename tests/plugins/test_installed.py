"""Real installations, outside the checkout."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp

from nelsa.recipes import registry
from nelsa_cli.new_plugin import KINDS
from oracles import all_configurations, grid_bonds, heisenberg_ring, ising_hamiltonian

ROOT = Path(__file__).parents[2]
BROKEN_PLUGINS = {
    "crashes": "import no_such_module",
    "exits": "raise SystemExit(7)",
    "usurps": """
import nelsa
@nelsa.hookimpl
def nelsa_components():
    return [("lattice", "Ising", "usurps:Fake", ""), ("lattice", "bare", "bare:Bare", "")]
""",
}
BARE_LATTICE = """
import nelsa
class Bare(nelsa.Lattice):
    def __init__(self):
        super().__init__(nelsa.Discrete([4], (0, 1)), {})
    terms = action = measure = None
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Wheels of nelsa, of the example plugins and of a new one, installed in a folder of their own."""
    folder = tmp_path_factory.mktemp("site")
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", folder]
    kinds = [f"--kind={kind}" for kind in KINDS]
    subprocess.run(
        [sys.executable, "-m", "nelsa_cli", "new-plugin", "Five_Kinds", *kinds], cwd=folder.parent, check=True
    )
    packages = (
        ROOT,
        ROOT / "examples/blume-capel",
        ROOT / "examples/unit-vectors",
        folder.parent / "nelsa-five-kinds",
    )
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *packages], check=True)
    return folder


def environment(folders):
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders)), "OMP_NUM_THREADS": "1"}


def command(folders, *arguments):
    program = [sys.executable, folders[0] / "bin/nelsa", *arguments]
    return subprocess.run(program, capture_output=True, text=True, env=environment(folders), check=False)


def test_the_wheel_holds_every_source_file(site):
    sources = [path for top in ("core", "plugins", "cli") for path in (ROOT / top).rglob("*.*")]
    wanted = [Path(*path.relative_to(ROOT).parts[1:]) for path in sources if "__pycache__" not in path.parts]
    assert Path("nelsa_models/recipes/ising.toml") in wanted
    assert [path for path in wanted if not (site / path).exists()] == []


@pytest.mark.thorough
def test_a_lattice_from_another_package_runs_on_multiscale(site):
    assert command([site], "init", "blume-capel").returncode == 0
    settings = ["lattice.shape=[3,3]", "lattice.beta=0.6", "lattice.D=0.5", "seed=1", "sample.n=5e4"]
    done = command([site], "run", "blume-capel.toml", "--json", *(f"--set={each}" for each in settings))
    (result,) = json.loads(done.stdout)["results"]

    x = all_configurations((3, 3), (-1, 0, 1)).flatten(1).numpy()
    energy = ising_hamiltonian(x, grid_bonds((3, 3))) + 0.5 * abs(x).sum(1)
    log_z = logsumexp(-0.6 * energy)
    p = np.exp(-0.6 * energy - log_z)
    assert result["diagnostics"]["ess"] > 0.95
    for name, exact in {"log_z": log_z, "energy": p @ energy / 9, "density": p @ abs(x).mean(1)}.items():
        found = result["observables"][name]
        assert abs(found["value"] - exact) < 4 * found["error"]
    assert abs(result["diagnostics"]["covered_share"] - 1) < 4 * result["diagnostics"]["covered_share_error"]
    assert command([site], "report", "blume-capel.h5").returncode == 0
    refused = command([site], "estimate", "blume-capel.h5", "--at", "D=0.6")
    assert (refused.returncode, "cannot reweight in 'D'" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    "sampler",
    [
        "metropolis",
        "hmc",
        *(pytest.param(each, marks=pytest.mark.physics) for each in ("tempering", "sequential")),
    ],
)
@pytest.mark.physics
def test_a_space_from_another_package_is_sampled_checked_and_reported(site, monkeypatch, cli, sampler):
    assert (
        sum(len(path.read_text().splitlines()) for path in (site / "nelsa_unit_vectors").glob("*.py")) < 100
    )
    # As a new process would, this one now finds the installed package.
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(registry, "_registry", functools.cache(registry._registry.__wrapped__))
    Path("ring.toml").write_text('seed = 1\nlattice = { name = "unit-vectors", shape = [4], beta = 1.0 }')
    (result,) = cli("run", "ring.toml", f"--set=sampler={sampler}", "--set=sample.n=3000", "--json").results
    energy = result["observables"]["energy"]
    assert abs(energy["value"] - heisenberg_ring(4, 1.0)["energy"]) < 4 * energy["error"] < 0.05
    assert "Independent chains were compared with it. They mixed" in cli("diagnose", "ring.h5").out
    assert cli("report", "ring.h5", "--out", "ring.html").status == 0
    assert "Configurations as they were drawn" in Path("ring.html").read_text()


@pytest.mark.thorough
def test_a_new_plugin_of_all_five_kinds_passes_its_own_tests(site):
    tests = [sys.executable, "-m", "pytest", "-q", site.parent / "nelsa-five-kinds/tests"]
    done = subprocess.run(tests, capture_output=True, text=True, env=environment([site]), check=False)
    assert "6 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("name", ["ising", "models", "3d", "a b", "../up"])
def test_a_plugin_s_name_must_be_free_and_plain(cli, name):
    assert cli("new-plugin", name).status == 2
    assert not list(Path().iterdir())


def test_broken_plugins_are_named_and_a_misfit_is_refused(site, tmp_path):
    for name, source in (BROKEN_PLUGINS | {"bare": BARE_LATTICE}).items():
        Path(f"{name}.py").write_text(source)
    Path("broken-1.dist-info").mkdir()
    Path("broken-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
    entries = "".join(f"{name} = {name}\n" for name in BROKEN_PLUGINS)
    Path("broken-1.dist-info/entry_points.txt").write_text(f"[nelsa]\n{entries}")

    listed = command([site, tmp_path], "plugins")
    assert listed.returncode == 0
    assert "Ising spins" in listed.stdout
    assert all(f"plugin '{name}'" in listed.stderr for name in BROKEN_PLUGINS)
    misfit = command([site, tmp_path], "run", "ising", "--set", "lattice=bare")
    assert misfit.returncode == 2
    assert "'multiscale' does not fit" in misfit.stderr
