"""Annealing of gauge fields from equilibrium, against the closed forms of two dimensions."""

import numpy as np
import pytest
import torch

import nelsa
from files import assert_same_run
from nelsa_samplers.sequential import equilibrium
from nelsa_samplers.sequential.layers import trained_layers
from nelsa_samplers.sequential.members import Members
from stops import stop

pytestmark = pytest.mark.usefixtures("exact_values_hidden")

SU2 = {"name": "yang-mills", "N": 2, "shape": [4, 4], "beta": 3.0}
U1 = {"name": "u1", "shape": [8, 8], "beta": 8.0}
SMALL = {"name": "sequential", "population": 32, "moves": 32}


def create(table):
    return nelsa.create("lattice", table["name"], **{k: v for k, v in table.items() if k != "name"})


def recipe(lattice, **sampler):
    return {"seed": 1, "lattice": lattice, "sampler": SMALL | sampler, "sample": {"n": 2048}}


def exact_change(table, beta):
    lattice = create(table)
    return lattice.exact(lattice.couplings)["log_z"] - lattice.exact({"beta": beta})["log_z"]


@pytest.mark.physics
@pytest.mark.parametrize("N", [2, 3])
def test_layers_keep_the_mean_weight_and_lower_its_variance(N):
    table, count, rng = SU2 | {"N": N, "beta": 2.0 * N}, 4096, torch.Generator().manual_seed(0)
    lattice, variances = create(table), []
    path = equilibrium.FromCoupling(nelsa.Target.of(lattice), 1.75 * N, rng)
    chain, x = nelsa.create("sampler", "heat-bath", lattice=lattice), path.begin(count, rng)[0]
    for layers in (None, trained_layers(path, chain, rng)):
        path.layers = layers
        log_w = Members.of(path, chain.update(count), x, rng).advance(np.linspace(path.first, 1, 9))
        w = np.exp(log_w - exact_change(table, 1.75 * N))
        assert abs(w.mean() - 1) < 4 * w.std() / count**0.5 < 0.05
        variances.append(log_w.var())
    assert variances[1] < variances[0] / 2


@pytest.mark.thorough
@pytest.mark.parametrize("beta", [2.0, pytest.param(4.0, marks=pytest.mark.physics)])
def test_a_change_of_log_z_is_right_and_never_shown_as_log_z(beta):
    run = nelsa.run(recipe(SU2, from_beta=beta, layers=True), "run.h5")
    change, plaquette = nelsa.log_z_change(run)["log_z_change"], run.result["plaquette"]
    assert nelsa.log_z_difference(run)["log_z_change"] == change
    with pytest.raises(nelsa.InputError, match="lose its weights"):
        nelsa.export(run, "arrays.npz")
    assert abs(change.value - exact_change(SU2, beta)) < 4 * change.error < 0.05
    assert abs(plaquette.value - plaquette.exact) < 4 * plaquette.error
    assert "log_z" not in run.result.observables | run.estimate(beta=2.9).observables
    with pytest.raises(nelsa.InputError, match="no ln Z"):
        nelsa.log_z_difference(run, at={"beta": 2.9})


@pytest.mark.physics
def test_layers_from_uniform_links_give_log_z_itself():
    run = nelsa.run(recipe(SU2, layers=True), "run.h5")
    log_z = run.result["log_z"]
    assert abs(log_z.value - log_z.exact) < 4 * log_z.error < 0.1
    with pytest.raises(nelsa.InputError, match="not annealed from equilibrium"):
        nelsa.log_z_change(run)


@pytest.mark.physics
def test_a_stopped_run_with_layers_resumes_to_the_same_samples():
    stop(nelsa.run, recipe(SU2, from_beta=2.0, layers=True), "cut.h5")
    assert nelsa.open("cut.h5").n < 2048
    for name in ("cut.h5", "whole.h5"):
        nelsa.run(recipe(SU2, from_beta=2.0, layers=True), name)
    assert_same_run("cut.h5", "whole.h5")


@pytest.mark.physics
def test_closing_the_boundary_gives_the_exact_charge():
    squared = nelsa.run(recipe(U1, defect=1), "run.h5").result["charge_squared"]
    assert abs(squared.value - squared.exact) < 4 * squared.error < squared.exact / 2


@pytest.mark.physics
def test_opening_the_boundary_of_su2_removes_its_plaquettes_from_z():
    from scipy.special import iv

    change = nelsa.log_z_change(nelsa.run(recipe(SU2, defect=1), "run.h5"))["log_z_change"]
    # The other 14 plaquettes are independent.
    exact = create(SU2).exact({"beta": 3.0})["log_z"] - 14 * np.log(2 * iv(1, 3.0) / 3.0)
    assert abs(change.value - exact) < 4 * change.error < 0.1


def test_a_start_whose_charge_is_frozen_is_refused(monkeypatch):
    monkeypatch.setattr(equilibrium, "MOST_MOVES", 64)
    target = nelsa.Target.of(create(U1 | {"beta": 30.0}))
    with pytest.raises(nelsa.RunError, match="still disagree"):
        equilibrium.FromCoupling(target, 25.0, torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("lattice", "settings", "message"),
    [
        (SU2, {"from_beta": 2.0, "defect": 1}, "only one"),
        (SU2, {"defect": 5}, "whole boundary"),
        (SU2, {"defect": 1, "layers": True}, "while beta changes"),
        (SU2, {"layers": True, "updates": "hmc"}, "heat-bath"),
        (U1, {"layers": True}, "while beta changes"),
        ({"name": "ising", "shape": [4, 4], "beta": 0.4}, {"from_beta": 0.2}, "gauge fields"),
    ],
)
def test_settings_that_do_not_fit_are_refused(lattice, settings, message):
    with pytest.raises(nelsa.InputError, match=message):
        nelsa.create("sampler", "sequential", lattice=create(lattice), **settings)
