import shutil
from pathlib import Path

import numpy as np
import pytest

import nelsa
from oracles import (
    all_configurations,
    assert_agrees,
    ising_hamiltonian,
    thermodynamic,
    thermodynamics,
    transfer_log_z,
)

SAMPLES = Path(__file__).parents[2] / "data/bonds"
RING = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (0, 5), (0, 3), (1, 4)]
STRENGTHS = [1.0, -0.5, 0.8, 1.2, -1.0, 0.3, -0.7, 0.6]
EVERY = all_configurations((6,))
ENERGIES = ising_hamiltonian(EVERY, RING, STRENGTHS)


def glass(**settings):
    return nelsa.create("lattice", "spin-glass", **{"beta": 1.0} | settings)


def from_text(text, dialect, **settings):
    Path("liés 1.txt").write_bytes(text.encode())
    return glass(bonds="liés 1.txt", format=dialect, **settings)


def log_z(lattice):
    every = all_configurations(lattice.space.shape)
    return float((-lattice.action(lattice.terms(every), lattice.couplings)).logsumexp(0))


def coo_solution(vartype, beta, J=1.0, h=0.0):
    """Of fields.coo, from dimod's definition: the sum of bias * v_i * v_j, or of bias * v_i where i = j."""
    spins = EVERY.numpy().astype(float)
    v = (spins + 1) / 2 if vartype == "BINARY" else spins
    energies = -h * spins.sum(1)
    for i, j, bias in np.loadtxt(SAMPLES / "fields.coo"):
        energies += bias * v[:, int(i)] * (1 if i == j else J * v[:, int(j)])
    return thermodynamics(energies, spins.mean(1), beta, 6)


def with_fields(vartype):
    return {"beta": 0.8, "bonds": str(SAMPLES / "fields.coo"), "format": "coo", "vartype": vartype}


@pytest.mark.parametrize("dialect", ["sgs", "sg", "gset", "coo"])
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
        ("sg", "3 2\n\n0 1 1\n1 3 1\n", "line 4 .* numbered from 0 to 2, as the file has a site 0"),
        ("sgs", "-1 2 1\n", "line 1 .* numbered from 0 or 1"),
        ("coo", "0 1e30 1\n", "line 1 .* numbered from 0 or 1"),
        ("coo", "3 1\n1 2 1\n", "line 1 .* 'sg' or 'gset'"),
        ("coo", "# vartype=INTEGER\n0 1 1\n", "line 1 .* SPIN or BINARY"),
        ("coo", "# vartype=SPIN\n0 1 1\n# vartype=BINARY", "line 3 .* given as SPIN before"),
        ("sgs", "1 1 1\n1 2 1\n1 1 2\n", "line 3 .* this field is on line 1 too"),
        ("gset", "3 1\n1 4 1\n", "line 2 .* numbered from 1 to 3"),
        ("gset", "3 2\n1 2 1\n", "line 1 .* 2 bonds are announced, but 1 follow"),
        ("sg", "3 2\n1 2 1\n2 1 1\n", "line 3 .* on line 2 too"),
        ("sgs", "1 1 1\n", "fields, but no bonds"),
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


@pytest.mark.parametrize(
    ("dialect", "text", "expected"),
    [
        ("sgs", "1 1 0.5\n2 2 -0.25\n1 2 1.0\n2 3 -1.0\n1 3 0.5\n", 2.8407),
        ("sgs", "0 1 1.0\n1 2 -1.0\n0 2 0.5\n", 2.7551),
        ("sg", "4 3\n0 1 1.0\n1 2 -1.0\n0 2 0.5\n", 2.7551 + np.log(2)),
        # dimod adds up repeated entries, and has a variable only for each number that occurs.
        ("coo", "# vartype: SPIN\n4 9 -0.5\n9 4 -0.5\n9 70 1\n4 70 -0.5\n", 2.7551),
        ("coo", "# vartype=BINARY\n0 0 -1\n0 1 3\n", np.log(1 + 1 + np.exp(1) + np.exp(-2))),
        ("coo", "0 0 -1\n0 1 3\n", np.log(4 * np.cosh(1) * np.cosh(3))),
    ],
)
def test_files_with_fields_or_a_site_0_give_the_right_log_z(dialect, text, expected):
    assert log_z(from_text(text, dialect)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("dialect", "header", "sign"), [("sgs", "", -1), ("sg", "2 2", -1), ("gset", "2 2", 1), ("coo", "", 1)]
)
def test_a_field_has_the_sign_of_its_format(dialect, header, sign):
    lattice, spins = from_text(f"{header}\n2 2 0.25\n1 2 1", dialect), all_configurations((2,))
    first, second = spins.numpy().T
    energies = lattice.action(lattice.terms(spins), lattice.couplings)
    assert energies.numpy() == pytest.approx(sign * (first * second + 0.25 * second))


def test_the_vartype_setting_must_agree_with_the_file():
    with pytest.raises(nelsa.InputError, match="given as BINARY before"):
        from_text("# vartype=SPIN\n0 1 1", "coo", vartype="BINARY")
    with pytest.raises(nelsa.InputError, match='format = "coo"'):
        from_text("0 1 1", "sgs", vartype="BINARY")


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_fields_break_the_flip_and_leave_the_magnetisation_unknown(vartype):
    lattice = glass(**with_fields(vartype), J=-0.4, h=0.1)
    nelsa.testing.check_lattice(lattice)
    assert log_z(lattice) == pytest.approx(coo_solution(vartype, 0.8, -0.4, 0.1)["log_z"])
    for broken in (glass(**with_fields(vartype)), from_text("0 1 1", "coo", vartype="BINARY")):
        assert broken.exact(broken.couplings) == {}
        assert [each.exact for each in broken.symmetries()] == [False]
    # In spins, this is -s s' / 2 and a constant.
    even = from_text("0 0 1\n1 1 1\n0 1 -2", "coo", vartype="BINARY")
    assert even.exact(even.couplings) == {"magnetization": 0}
    assert even.exact(even.couplings | {"J": 2}) == {}


@pytest.mark.sweep
@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize("sampler", ["multiscale", "made", "metropolis", "wolff", "tempering"])
def test_stored_runs_with_fields_are_right_at_their_own_and_other_couplings(sampler, vartype):
    recipe = {"seed": 1, "lattice": {"name": "spin-glass"} | with_fields(vartype), "sampler": sampler}
    nelsa.train(recipe | {"train": {"steps": 30}}, "run.h5")
    run = nelsa.open("run.h5").sample(20_000)
    for at in ({}, {"beta": 0.9}, {"J": 0.85}, {"h": -0.1}):
        result, expected = run.estimate(**at), coo_solution(vartype, **{"beta": 0.8} | at)
        assert_agrees(result, {name: expected[name] for name in thermodynamic(result)})


def test_a_spin_glass_of_format_1_opens_and_is_sampled_further():
    shutil.copy(SAMPLES.parent / "runs/format-1-spin-glass.h5", "old.h5")
    result = nelsa.open("old.h5").sample(20_000).result
    assert result.n == 20_016
    assert_agrees(result, thermodynamics(ENERGIES, EVERY.numpy().mean(1), 1.0, 6))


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
    assert_agrees(result, {name: expected[name] for name in thermodynamic(result)})


def test_van_refuses_a_graph():
    with pytest.raises(nelsa.InputError, match="made, multiscale"):
        nelsa.create("sampler", "van", lattice=glass(shape=[5], model="sk"))


def test_drawn_bonds_have_the_stated_statistics():
    gaussian, pairs = (
        glass(shape=[50, 50]).geometry.strengths,
        glass(shape=[100], model="sk").geometry.strengths,
    )
    assert (len(gaussian), len(pairs)) == (5000, 4950)
    for unit in (gaussian, 10 * pairs):
        assert abs(unit.mean()) < 4 / len(unit) ** 0.5
        assert abs(unit.var() - 1) < 4 * (2 / len(unit)) ** 0.5
    assert set(glass(shape=[8, 8], distribution="bimodal").geometry.strengths) == {-1, 1}
    first, again, other = (glass(shape=[4, 4], seed=seed).geometry.strengths for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.sweep
@pytest.mark.parametrize("model", [{"shape": [5, 6]}, {"shape": [14], "model": "sk", "h": 0.2}], ids=str)
def test_log_z_agrees_with_a_transfer_matrix(make_run, model):
    run = make_run(lattice={"name": "spin-glass", "beta": 1.5} | model, train={"steps": 300})
    lattice = run.lattice
    bonds, strengths = lattice.geometry.bonds.tolist(), 1.5 * lattice.geometry.strengths
    assert_agrees(
        run.result, {"log_z": transfer_log_z(lattice.space.size, bonds, strengths, 1.5 * model.get("h", 0))}
    )
    assert run.result.diagnostics["ess"] > 0.9


def test_runs_on_other_bonds_are_not_pooled(make_run):
    runs = [make_run(lattice={"name": "spin-glass", "seed": seed}, train={"steps": 0}) for seed in (1, 2)]
    with pytest.raises(nelsa.InputError, match="different models"):
        nelsa.estimate(runs)


@pytest.mark.parametrize("order", [1, -1])
def test_runs_that_differ_only_in_their_fields_are_not_pooled(order):
    runs = []
    for name in ("ring", "fields")[::order]:
        lattice = {"name": "spin-glass", "beta": 0.3, "bonds": str(SAMPLES / f"{name}.coo"), "format": "coo"}
        runs.append(nelsa.run({"seed": 1, "lattice": lattice, "train": {"steps": 0}, "sample": {"n": 500}}))
    with pytest.raises(nelsa.InputError, match="different models"):
        nelsa.estimate(runs)
