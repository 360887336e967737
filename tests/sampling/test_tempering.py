"""Chains side by side in a draw, and tempering runs that keep all their temperatures."""

import h5py
import numpy as np
import pytest
import torch

import nelsa
from files import assert_same_run, flip_bit
from nelsa.sampling import batches
from oracles import all_configurations, assert_agrees, chi_square_p, enumerate_ising
from toys import ising

pytestmark = pytest.mark.usefixtures("exact_values_hidden")

KEEPING = {"name": "tempering", "keep_all": True, "replicas": 5, "hottest": 0.1}
QUICK = {"n": 20_001, "reference": False}


@pytest.mark.parametrize("updates", ["metropolis", "heat-bath", "wolff"])
def test_each_kept_temperature_follows_its_own_distribution(make_run, updates):
    model = {"shape": [3, 3], "beta": 0.5, "h": 0.2}
    run = make_run(lattice=model, sampler=KEEPING | {"updates": updates}, sample=QUICK).sample(20_000)
    lattice, action = run.lattice, nelsa.Target.of(run.lattice).action
    with h5py.File(run.path) as file:
        scales, stored = file["tempering"].attrs["scales"], file["tempering/configurations"][:]
        bond_sums = file["tempering/terms/bond_sum"][:]
        assert np.array_equal(stored[:, 0], file["samples/configurations"])
        assert (run.n, stored.shape[:2], file.attrs["format_version"]) == (40_001, (40_001, 5), 2)
    np.testing.assert_allclose(scales, np.geomspace(1, 0.1, 5))
    actions = action(lattice.terms(all_configurations((3, 3))))
    for rung, scale in enumerate(scales):
        x = lattice.space.unpack(stored[:, rung])
        assert np.array_equal(lattice.terms(x)["bond_sum"], bond_sums[:, rung])
        own, other = (
            chi_square_p(x[::4], (-each * actions).softmax(0)) for each in (scale, scales[rung - 1])
        )
        assert own > 1e-4 > other


def test_estimates_at_other_temperatures_start_from_the_nearest(make_run):
    sampler, model = KEEPING | {"replicas": 8}, {"beta": 0.9}
    run = make_run(lattice=model, sampler=sampler, sample=QUICK)
    for beta in (0.9, 0.4, 0.1):
        result, exact = run.estimate(beta=beta), enumerate_ising((4, 4), beta)
        assert_agrees(result, {name: exact[name] for name in ("energy", "specific_heat", "binder")})
        assert result.diagnostics["ess"] > 0.6
    own = run.measure(lambda x: {"bond": (x * x.roll(1, 1)).mean((1, 2))}, beta=0.1)
    assert_agrees(own, {"bond": -exact["energy"] / 2})
    assert abs(run.resample(2000, beta=0.1).double().mean((1, 2))).mean() < 0.3
    coldest = make_run(lattice=model, sampler=sampler | {"keep_all": False}, sample=QUICK)
    assert coldest.estimate(beta=0.1).verdict == "unreliable"


@pytest.mark.parametrize("name", ["tempering/terms/bond_sum", "tempering/configurations"])
def test_damage_to_a_hotter_sample_is_found(make_run, name):
    path = make_run(sampler=KEEPING, sample=QUICK | {"n": 1000}).path
    flip_bit(path, name)
    with pytest.raises(nelsa.InputError, match=f"'{name}' does not match its checksum"):
        nelsa.open(path).ensemble()


def test_a_field_keeps_its_temperatures_without_configurations(make_run):
    model, sample = {"name": "phi4", "shape": [3], "mu2": 1, "lam": 0}, QUICK | {"configurations": False}
    run = make_run(lattice=model, sampler=KEEPING, sample=sample)
    with h5py.File(run.path) as file:
        assert "configurations" not in file["tempering"]
        terms = {name: torch.from_numpy(data[:].ravel()) for name, data in file["tempering/terms"].items()}
        scaled = run.lattice.action(terms, run.at).view(-1, 5).numpy() * file["tempering"].attrs["scales"]
    # Each of the three modes of a free field has half a unit of action.
    errors = np.sqrt(2 * nelsa.toolkit.integrated_time(scaled) * scaled.var(0) / len(scaled))
    assert (abs(scaled.mean(0) - 1.5) < 4 * errors).all()
    assert errors.max() < 0.02


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("sampler", ["metropolis", KEEPING], ids=["metropolis", "tempering"])
def test_chains_in_lanes_do_not_depend_on_the_number_of_threads(make_run, sampler):
    parallel = make_run(sampler=sampler, sample=QUICK)
    torch.set_num_threads(1)
    assert_same_run(parallel.path, make_run(sampler=sampler, sample=QUICK).path)


def test_samples_are_spaced_by_the_autocorrelation_unless_sweeps_are_given(make_run):
    model = {"shape": [16, 16], "beta": 0.44}
    spaced, each_sweep = (
        make_run(lattice=model, sampler=sampler, sample=QUICK).result.diagnostics["tau_action"]
        for sampler in ("metropolis", {"name": "metropolis", "sweeps": 1})
    )
    assert 3 * spaced < each_sweep < 12 * spaced


@pytest.mark.parametrize(
    ("replicas", "n", "plan"),
    [(2, 300, (2, 1)), (2, 10**6, (16, 8)), (32, 10**6, (16, 1)), (20, 10**6, (16, 4))],
)
def test_a_draw_fills_the_lanes_and_leaves_work_for_a_second_thread(replicas, n, plan):
    sampler = nelsa.create("sampler", "tempering", lattice=ising(), replicas=replicas)
    count = batches.chain_count(sampler, n)
    assert (count, batches.chains_side_by_side(sampler, count)) == plan


def test_the_ladder_of_a_glass_ends_well_above_its_transition_but_not_far_beyond():
    for settings, critical in (({"shape": [8, 8, 8]}, 0.95), ({"shape": [400], "model": "sk"}, 1.0)):
        glass = nelsa.create("lattice", "spin-glass", beta=2.0, **settings)
        assert 1.3 * critical < 1 / (2.0 * nelsa.create("sampler", "tempering", lattice=glass).hottest) < 3.5
