import shutil
from pathlib import Path

import numpy as np
import pytest

import nelsa
from oracles import all_configurations, assert_agrees, ising_hamiltonian, thermodynamics, transfer_log_z

SAMPLES = Path(__file__).parents[2] / "data/bonds"
RING = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (0, 5), (0, 3), (1, 4)]
STRENGTHS = [1.0, -0.5, 0.8, 1.2, -1.0, 0.3, -0.7, 0.6]
EVERY = all_configurations((6,))
ENERGIES = ising_hamiltonian(EVERY, RING, STRENGTHS)


def glass(**settings):
    return nelsa.create("lattice", "spin-glass", **{"beta": 1.0} | settings)


def from_text(text, dialect):
    Path("liés 1.txt").write_bytes(text.encode())
    return glass(bonds="liés 1.txt", format=dialect)


@pytest.mark.parametrize("dialect", ["sgs", "sg", "gset"])
@pytest.mark.parametrize(
    "saved",
    [
        str,
        str.upper,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace(" ", "\t").replace("\n", "  \n\n"),
        lambda text: text.replace("\n1 2 ", "\n2.0e+00 1.0e+00 "),
    ],
)
def test_each_dialect_gives_the_same_energies_however_it_is_saved(dialect, saved):
    lattice = from_text(saved((SAMPLES / f"ring.{dialect}").read_text()), saved(dialect).strip("\ufeff"))
    assert lattice.action(lattice.terms(EVERY), lattice.couplings).numpy() == pytest.approx(ENERGIES)


@pytest.mark.parametrize(
    ("dialect", "text", "message"),
    [
        ("sgs", "# note\n1 2 1\n2 3\n", "line 3 .* two site numbers and a coupling"),
        ("sgs", "3 1\n1 2 1\n", "line 1 .* 'sg' or 'gset'"),
        ("sg", "1 2 1\n", "line 1 .* may be 'sgs'"),
        ("sg", "3 2\n\n0 1 1\n1 2 1\n", "line 3 .* numbered from 1 to 3"),
        ("gset", "3 1\n1 4 1\n", "line 2 .* numbered from 1 to 3"),
        ("gset", "3 2\n1 2 1\n", "line 1 .* 2 bonds are announced, but 1 follow"),
        ("sg", "3 2\n1 2 1\n2 1 1\n", "line 3 .* on line 2 too"),
        ("sgs", "1 1 1\n", "line 1 .* itself"),
        ("sgs", "1 2 nan\n", "line 1 .* finite"),
        ("sgs", "1 2 0,5\n", "line 1"),
        ("sgs", "1.5 2 1\n", "line 1"),
        ("sg", "99999999999 1\n1 2 1\n", "line 1 .* 2 to"),
        ("sgs", "name: empty\n", "no bonds"),
        (None, "1 2 1\n", "Say which dialect"),
    ],
)
def test_a_bad_bond_file_is_refused_with_its_line(dialect, text, message):
    with pytest.raises(nelsa.InputError, match=message):
        from_text(text, dialect)


@pytest.mark.parametrize("sampler", ["multiscale", "made", "tempering"])
def test_a_run_keeps_its_bonds(sampler):
    Path("recipes").mkdir()
    shutil.copy(SAMPLES / "ring.gset", "recipes")
    Path("recipes/ring.toml").write_text(
        '[lattice]\nname="spin-glass"\nbeta=1\nbonds="ring.gset"\nformat="gset"'
    )
    nelsa.train("recipes/ring.toml", overrides=["seed=1", "train.steps=100", f"sampler={sampler}"])
    shutil.rmtree("recipes")
    expected = thermodynamics(ENERGIES, EVERY.numpy().mean(1), 1.0, 6)
    result = nelsa.open("ring.h5").sample(50_000, out="copy.h5").result
    assert_agrees(result, {name: expected[name] for name in result.observables})


def test_van_refuses_a_graph():
    with pytest.raises(nelsa.InputError, match="made, multiscale"):
        nelsa.create("sampler", "van", lattice=glass(shape=[5], model="sk"))


def test_drawn_bonds_have_the_stated_statistics():
    gaussian, pairs = glass(shape=[50, 50]).bond_strengths(), glass(shape=[100], model="sk").bond_strengths()
    assert (len(gaussian), len(pairs)) == (5000, 4950)
    for unit in (gaussian, 10 * pairs):
        assert abs(unit.mean()) < 4 / len(unit) ** 0.5
        assert abs(unit.var() - 1) < 4 * (2 / len(unit)) ** 0.5
    assert set(glass(shape=[8, 8], distribution="bimodal").bond_strengths()) == {-1, 1}
    first, again, other = (glass(shape=[4, 4], seed=seed).bond_strengths() for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("model", [{"shape": [5, 6]}, {"shape": [14], "model": "sk", "h": 0.2}], ids=str)
def test_log_z_agrees_with_a_transfer_matrix(make_run, model):
    run = make_run(lattice={"name": "spin-glass", "beta": 1.5} | model, train={"steps": 300})
    lattice = run.lattice
    bonds, strengths = lattice.geometry.bonds.tolist(), 1.5 * lattice.bond_strengths()
    assert_agrees(
        run.result, {"log_z": transfer_log_z(lattice.space.size, bonds, strengths, 1.5 * model.get("h", 0))}
    )
    assert run.result.diagnostics["ess"] > 0.9


def test_runs_on_other_bonds_are_not_pooled(make_run):
    runs = [make_run(lattice={"name": "spin-glass", "seed": seed}, train={"steps": 0}) for seed in (1, 2)]
    with pytest.raises(nelsa.InputError, match="different models"):
        nelsa.estimate(runs)
