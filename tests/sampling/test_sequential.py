"""Population annealing against enumeration and closed forms."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import nelsa
from files import assert_same_run, flip_bit
from nelsa_samplers.sequential.annealing import Annealing
from oracles import (
    all_configurations,
    assert_agrees,
    enumerate_ising,
    ising_hamiltonian,
    pull,
    thermodynamics,
)
from stops import stop

pytestmark = pytest.mark.usefixtures("exact_values_hidden")

FIELD = {"name": "ising", "shape": [4, 4], "beta": 0.6, "h": 0.1}
GLASS = {"name": "spin-glass", "shape": [4, 4], "beta": 2.0}
FREE = {"name": "phi4", "shape": [4, 3], "mu2": 1, "lam": 0}


def recipe(lattice=FIELD, n=16_384, seed=1, reference=False, **settings):
    sampler, sample = {"name": "sequential"} | settings, {"n": n, "reference": reference}
    return {"seed": seed, "lattice": lattice, "sampler": sampler, "sample": sample}


def glass_energies(run):
    x = all_configurations((4, 4)).flatten(1).numpy()
    return x, ising_hamiltonian(x, run.lattice.pairs.numpy(), run.lattice.strengths.numpy())


@pytest.mark.physics
def test_every_observable_is_right_along_the_whole_path():
    run = nelsa.run(recipe(reference=True))
    for beta in (0.02, 0.1, 0.25, 0.4, 0.55, 0.6):
        assert_agrees(run.estimate(beta=beta), enumerate_ising((4, 4), beta, h=0.1))
    own = run.measure(lambda x: {"m": x.mean((1, 2))}, beta=0.2)
    assert_agrees(own, {"m": enumerate_ising((4, 4), 0.2, h=0.1)["magnetization"]})


def test_the_path_can_be_read_with_h5py_and_extended():
    run = nelsa.run(recipe(GLASS)).sample(3000)
    x, energies = glass_energies(run)
    with h5py.File(run.path) as file:
        path = file["samples/path"]
        scales, log_q, energy = path["scale"][:], path["log_q"][:], path["observables/energy"][:]
    for scale in np.unique(scales)[1:]:
        own, exact = scales == scale, thermodynamics(energies, x.mean(1), 2 * scale, 16)
        log_z = np.log(np.exp(-2 * scale * 16 * energy[own] - log_q[own]).mean())
        result = run.estimate(beta=2 * scale)
        assert log_z == pytest.approx(result["log_z"].value, abs=1e-9)
        assert_agrees(result, {name: exact[name] for name in ("log_z", "energy")})


@pytest.mark.parametrize(
    ("lattice", "updates"),
    [
        ({"name": "xy", "shape": [9], "beta": 2}, None),
        (FREE, None),
        ({"name": "ising", "shape": [5, 4], "beta": 0.5}, "wolff"),
        *(
            pytest.param(*case, marks=pytest.mark.physics)
            for case in [
                ({"name": "u1", "shape": [4, 4], "beta": 2}, "heat-bath"),
                ({"name": "xy", "shape": [9], "beta": 2}, "hmc"),
                (FREE, "hmc"),
                (FREE | {"components": 2}, "wolff"),
            ]
        ),
    ],
)
@pytest.mark.physics
def test_any_model_and_update_gives_the_exact_values(lattice, updates):
    result = nelsa.run(recipe(lattice, 8192, updates=updates, population=64)).result
    names = {"log_z", "energy", "field_squared", "plaquette"} & result.observables.keys()
    assert_agrees(result, {name: result[name].exact for name in names})


@pytest.mark.parametrize("forgetful", [False, True])
@pytest.mark.physics
def test_the_mean_weight_is_z_even_for_tiny_populations(rng, monkeypatch, forgetful):
    if forgetful:
        monkeypatch.setattr(Annealing, "log_z", lambda self: float(self.log_w.mean()))
    lattice = nelsa.create("lattice", "ising", shape=[4, 4], beta=0.6, h=0.1)
    sampler = nelsa.create("sampler", "sequential", lattice=lattice, population=3, moves=32, keep_all=False)
    target, log_z = nelsa.Target.of(lattice), enumerate_ising((4, 4), 0.6, h=0.1)["log_z"]
    draws = (sampler.sample(1, target, rng) for _ in range(600))
    ratios = torch.cat([(target.log_weight(lattice.terms(x), log_q) - log_z).exp() for x, log_q in draws])
    assert (abs(pull(ratios, 1)) > 4) == forgetful


@pytest.mark.physics
def test_the_errors_match_the_scatter_over_seeds():
    results = [nelsa.run(recipe(FIELD | {"shape": [12, 12], "h": 0}, seed=seed)).result for seed in range(40)]
    for name in ("log_z", "energy", "specific_heat"):
        pulls = np.array([each[name].pull for each in results])
        assert abs(pulls.mean()) < 4 / 40**0.5
        assert abs(pulls.std() - 1) < 4 / 80**0.5


def test_a_network_for_a_hotter_model_can_draw_the_first_members(make_run):
    Path("study").mkdir()
    hot = make_run(lattice={"h": 0.1}, sample={"n": 5000})
    energy, log_q = (hot.ensemble().column(name) for name in ("observables/energy", "log_q"))
    hot.path.rename("study/hot.h5")
    text = (
        "[lattice]\nname='ising'\nshape=[4,4]\nbeta=0.6\nh=0.1\n[sampler]\nname='sequential'\nstart='hot.h5'"
    )
    Path("study/cold.toml").write_text(text)
    run = nelsa.run("study/cold.toml", overrides=["seed=1", "sample.n=8192"])
    assert_agrees(run.result, enumerate_ising((4, 4), 0.6, h=0.1))
    fitted_beta = np.polyfit(16 * energy, -log_q, 1)[0]
    assert 0.6 * run.ensemble().column("path/scale").min() == pytest.approx(fitted_beta, rel=0.1)
    with pytest.raises(nelsa.InputError, match="another model"):
        nelsa.run("study/cold.toml", overrides=["lattice.shape=[4,6]"])


def test_a_run_with_few_surviving_families_is_withheld():
    run = nelsa.run(recipe(FIELD | {"shape": [16, 16]}, 4096, moves=64, population=16))
    assert run.result.verdict == "unreliable"
    assert any("families have survived" in reason for reason in run.result.reasons)


@pytest.mark.thorough
def test_a_stopped_run_resumes_to_the_same_samples_on_any_number_of_threads(two_threads):
    stop(nelsa.run, recipe(GLASS), "cut.h5")
    assert 0 < nelsa.open("cut.h5").n < 16_384
    nelsa.run(recipe(GLASS), "cut.h5")
    torch.set_num_threads(1)
    nelsa.run(recipe(GLASS), "whole.h5")
    assert_same_run("cut.h5", "whole.h5")


@pytest.mark.parametrize("sampler", ["sequential", "tempering", "multiscale"])
def test_the_lowest_configuration_is_kept_even_if_no_other_is(make_run, sampler):
    run = make_run(lattice=GLASS, sampler=sampler, sample={"configurations": False, "reference": False})
    lowest, x = glass_energies(run)[1].min(), run.lowest_configuration()[None]
    assert run.result.diagnostics["lowest_energy"] == pytest.approx(lowest)
    assert ising_hamiltonian(x, run.lattice.pairs.numpy(), run.lattice.strengths.numpy()) == pytest.approx(
        lowest
    )
    flip_bit(run.path, "lowest/configuration")
    with pytest.raises(nelsa.InputError, match="damaged: its lowest configuration"):
        nelsa.open(run.path).estimate()


def test_a_population_keeps_a_lower_energy_than_any_of_its_samples():
    run = nelsa.run(recipe(GLASS | {"shape": [6, 6], "beta": 0.7}, n=64))
    in_samples = 36 * run.ensemble().column("observables/energy").min()
    assert run.estimate(unchecked=True).diagnostics["lowest_energy"] < in_samples - 1e-6


def test_every_row_has_a_sample_of_the_path_even_if_the_action_is_constant():
    lattice = {"name": "ising", "shape": [3, 3], "beta": 0.1, "J": 0}
    sample = {"n": 256, "reference": False}
    run = nelsa.run({"seed": 1, "lattice": lattice, "sampler": "sequential", "sample": sample}, "run.h5")
    with h5py.File(run.path) as file:
        assert file["samples/path/log_q"][:] == pytest.approx(-9 * np.log(2))
