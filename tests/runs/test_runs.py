import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

import nelsa
from nelsa.runtime.streams import generator
from oracles import assert_agrees, grid_bonds, ising_hamiltonian, transfer_log_z


def log_weights(run):
    with h5py.File(run.path) as file:
        return file["samples/log_w"][:]


def test_a_run_file_is_readable_with_h5py_alone(make_run):
    run = make_run(lattice={"shape": [3, 5], "h": 0.1})
    with h5py.File(run.path) as file:
        assert file.attrs["format_version"] == 1
        assert json.loads(file.attrs["recipe"])["lattice"]["J"] == 1
        samples = file["samples"]
        spins = 2 * np.unpackbits(samples["configurations"][:], axis=1, count=15).astype(int) - 1
        energy = ising_hamiltonian(spins, grid_bonds((3, 5)), h=0.1)
        assert samples["log_w"][:] == pytest.approx(-0.4 * energy - samples["log_q"][:])
        assert samples["observables/energy"][:] == pytest.approx(energy / 15)
        assert {samples[name].dtype for name in ("log_w", "log_q", "terms/bond_sum")} == {np.dtype(float)}
        assert len(file["training/ess"]) == 60
    assert np.array_equal(run.configurations().flatten(1), spins)


def test_a_reopened_sampler_gives_the_stored_density(make_run):
    run = nelsa.open(make_run(lattice={"beta": 1.5}).path)
    log_q = run.model.sampler.log_prob(run.configurations(0, 100), run.model.final_target(run.at))
    with h5py.File(run.path) as file:
        assert log_q.detach().numpy() == pytest.approx(file["samples/log_q"][:100], abs=1e-4)


@pytest.mark.usefixtures("two_threads")
def test_steps_and_a_seed_reproduce_a_run_bit_for_bit(make_run):
    first, second, other = (log_weights(make_run(seed, sample={"n": 50_000})) for seed in (1, 1, 1 + 2**32))
    assert np.array_equal(first, second)
    assert not np.array_equal(first, other)
    assert torch.get_num_threads() == 2


def test_training_then_sampling_equals_running(make_run):
    whole = make_run()
    nelsa.train(whole.recipe.model_dump(exclude_none=True), "steps.h5")
    assert np.array_equal(log_weights(nelsa.open("steps.h5").sample()), log_weights(whole))


def test_sampling_again_adds_fresh_samples(make_run):
    run = make_run()
    first, error = log_weights(run), run.result["energy"].error
    both = log_weights(run.sample())
    assert np.array_equal(both[:20_000], first)
    assert abs(np.corrcoef(both[20_000:], first)[0, 1]) < 4 / 20_000**0.5
    assert run.result["energy"].error < 0.8 * error


def test_pooling_takes_independent_runs_of_one_model_only(make_run):
    first, twin, independent = make_run(1), make_run(1), make_run(2)
    assert nelsa.estimate([first, independent, first.sample(500, out="branch.h5")])[0].n == 40_500
    with pytest.raises(nelsa.InputError, match=r"run-0.h5 and run-1.h5 .* same random numbers"):
        nelsa.estimate([first, twin])
    with pytest.raises(nelsa.InputError, match="different models"):
        nelsa.estimate([first, make_run(3, lattice={"shape": [2, 8]})])


def test_configurations_can_be_switched_off(make_run):
    run = make_run(sample={"configurations": False})
    assert run.result.verdict == "ok"
    with pytest.raises(nelsa.InputError, match="no configurations"):
        run.configurations()


@given(st.lists(st.integers(1, 6), min_size=1, max_size=3), st.sampled_from([(-1, 1), (0, 1), (-2, 0, 2)]))
def test_packing_round_trips(shape, values):
    space = nelsa.Discrete(shape, values)
    x = space.random(5, torch.Generator().manual_seed(0))
    assert torch.equal(space.unpack(space.pack(x)), x)


def test_generators_use_every_bit_of_their_seed():
    first, again, other = (torch.rand(10_000, generator=generator(seed)) for seed in (7, 7, 7 + 2**32))
    assert torch.equal(first, again)
    assert abs(np.corrcoef(first, other)[0, 1]) < 4 / 100
    assert abs(first.mean() - 0.5) < 4 / (12 * 10_000) ** 0.5


def test_a_file_of_format_1_opens_with_its_samples_and_its_network():
    run = nelsa.open(Path(__file__).parents[2] / "data/runs/format-1.h5")
    assert_agrees(run.result, {"log_z": transfer_log_z(30, grid_bonds((5, 6)), 0.8, 0.8 * 0.05)})
    with torch.no_grad(), h5py.File(run.path) as file:
        log_q = run.model.sampler.log_prob(run.configurations(), run.model.final_target(run.at))
        assert log_q.numpy() == pytest.approx(file["samples/log_q"][:], abs=1e-3)


@pytest.mark.parametrize(
    "name",
    ["ising", "phi4", "vectors", "xy", "affine-flow", "spline-flow", "xy-flow", "gauge-flow", "schwinger"],
)
def test_stored_networks_give_the_density_that_they_gave(name):
    run = nelsa.open(Path(__file__).parents[2] / f"data/runs/format-1-{name}.h5")
    with torch.no_grad(), h5py.File(run.path) as file:
        log_q = run.model.sampler.log_prob(run.configurations(), run.model.final_target(run.at))
        assert log_q.numpy() == pytest.approx(file["samples/log_q"][:], abs=1e-3)


def test_a_start_from_stored_spins_keeps_their_activation_and_stores_it_again():
    old = nelsa.open(Path(__file__).parents[2] / "data/runs/format-1-ising.h5")
    recipe = old.recipe.model_dump(include={"lattice", "sampler"})
    nelsa.train(recipe | {"train": {"steps": 0, "start": str(old.path)}}, "new.h5")
    x, target = old.configurations(), old.model.final_target(old.at)
    log_q = (run.model.sampler.log_prob(x, target) for run in (old, nelsa.open("new.h5")))
    torch.testing.assert_close(*log_q, atol=1e-4, rtol=0)


@pytest.mark.parametrize("arguments", [("run.h5",), (Path("run.h5"),), ([],), (["run.h5"], {"beta": 0.4})])
def test_estimate_says_that_it_takes_lists(arguments):
    with pytest.raises(nelsa.InputError, match="a list of runs and a list of couplings"):
        nelsa.estimate(*arguments)
