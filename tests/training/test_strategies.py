import json
from collections import Counter

import numpy as np
import pytest
import torch

import nelsa
from oracles import (
    all_configurations,
    assert_agrees,
    chi_square_p,
    enumerate_ising,
    grid_bonds,
    ising_hamiltonian,
    thermodynamic,
)

RANGE = {"name": "range", "beta": [0.0, 0.8]}
EVERY = all_configurations((4, 4))
LEVELS, COUNTS = np.array(sorted(Counter(ising_hamiltonian(EVERY, grid_bonds((4, 4)))).items())).T


@pytest.mark.parametrize("sampler", ["multiscale", pytest.param("van", marks=pytest.mark.physics), "made"])
@pytest.mark.physics
def test_one_network_serves_a_range_of_beta(make_run, sampler):
    run = nelsa.open(make_run(sampler=sampler, train={"steps": 800, "strategies": [RANGE]}).path)
    for beta in (0.1, 0.45, 0.8):
        result = run.sample(at={"beta": beta}, out=f"{beta}.h5").result
        assert result.diagnostics["ess"] > 0.85
        assert_agrees(result, enumerate_ising((4, 4), beta))
    with pytest.raises(nelsa.InputError, match="outside the network's range"):
        run.sample(at={"beta": 0.9}, out="far.h5")


@pytest.mark.sweep
@pytest.mark.parametrize("strategy", [RANGE, "population", "multicanonical"], ids=str)
def test_wrapped_samplers_keep_an_exact_density_after_a_reload(make_run, rng, strategy):
    run = make_run(lattice={"shape": [3, 3], "h": 0.2}, train={"strategies": [strategy]}, sample={"n": 2000})
    model, reopened = run.model, nelsa.open(run.path).model
    target, every = reopened.final_target(run.at), all_configurations((3, 3))
    with torch.no_grad():
        q = reopened.sampler.log_prob(every, target).exp()
        assert torch.equal(q, model.sampler.log_prob(every, model.final_target(run.at)).exp())
    assert float(q.sum()) == pytest.approx(1, abs=1e-5)
    x = reopened.sampler.sample(60_000, target, rng).x
    assert chi_square_p(x[:30_000], q) > 1e-4


@pytest.mark.physics
def test_a_population_covers_the_phase_that_one_network_drops(make_run):
    def trained(strategies, steps):
        return make_run(
            lattice={"shape": [10, 10], "beta": 0.7},
            sampler={"name": "van", "depth": 2, "kernel": 1, "width": 4, "symmetric": False},
            train={
                "steps": steps,
                "batch": 64,
                "strategies": strategies,
                "gradient": {"name": "reinforce", "explore": 0},
            },
        ).result

    alone, together = trained([], 250), trained([{"name": "population", "size": 3}], 900)
    assert "dropped a mode" in " ".join(alone.reasons)
    assert_agrees(together, {name: together[name].exact for name in ("log_z", "energy", "magnetization")})
    assert together["log_z"].error < 0.02


@pytest.mark.parametrize("sampler", ["multiscale", "made", "metropolis"])
@pytest.mark.physics
def test_multicanonical_gives_the_density_of_states_and_every_beta(make_run, sampler):
    train = {"steps": 400, "batch": 256, "strategies": ["multicanonical"]}
    run = make_run(sampler=sampler, train=train, sample={"n": 100_000})
    found = run.density_of_states()
    assert found.values * 16 == pytest.approx(LEVELS)
    assert (abs(found.log_weight - np.log(COUNTS)) < 4 * found.error).all()
    assert found.error.max() < 0.1
    assert found.raw.min() > 0.1 / len(LEVELS)
    for beta in (0.05, 0.44, 1.0):
        result, expected = run.estimate(beta=beta), enumerate_ising((4, 4), beta)
        assert_agrees(result, {name: expected[name] for name in thermodynamic(result)})


def test_multicanonical_metropolis_on_a_continuous_spectrum(make_run):
    model = {"name": "spin-glass", "beta": 1.0}
    run = make_run(
        lattice=model,
        sampler="metropolis",
        train={"steps": 300, "strategies": ["multicanonical"]},
        sample={"n": 200_000},
    )
    energies = ising_hamiltonian(EVERY, grid_bonds((4, 4)), run.lattice.geometry.strengths)
    for beta in (0.2, 2.0):
        assert_agrees(
            run.estimate(beta=beta), {"energy": np.average(energies, weights=np.exp(-beta * energies)) / 16}
        )


def test_the_histogram_command_reweights(make_run, cli):
    run = make_run(sample={"n": 100_000})
    found = json.loads(cli("histogram", run.path, "Energy", "--at", "beta=0.45", "--json").out)
    exact = dict(
        zip(LEVELS / 16, np.log(COUNTS) - 0.45 * LEVELS - enumerate_ising((4, 4), 0.45)["log_z"], strict=True)
    )
    shown = [
        each
        for each in zip(found["values"], found["log_probability"], found["error"], strict=True)
        if each[2]
    ]
    assert len(shown) >= 7
    assert all(abs(log_p - exact[energy]) < 4 * error for energy, log_p, error in shown)
    assert "log_g" in cli("histogram", run.path, "--states").out
    assert "Did you mean 'energy'" in cli("histogram", run.path, "enrgy").err
    untrained = make_run(lattice={"shape": [16, 16]}, train={"steps": 0})
    assert cli("histogram", untrained.path).status == 3


@pytest.mark.parametrize(
    ("sampler", "strategies", "message"),
    [
        ("wolff", ["multicanonical"], "local action"),
        ("tempering", ["multicanonical"], "local action"),
        ("wolff", [RANGE], "would fit: multicanonical"),
        ("made", ["range"], "one coupling with its two ends"),
        ("made", [{"name": "range", "bta": [0, 1]}], "Did you mean 'beta'"),
        ("made", [{"name": "range", "beta": [1, 0]}], "must rise"),
        ("made", [{"name": "range", "beta": [0, float("nan")]}], "finite"),
        ("made", [{"name": "range", "beta": [0.5, 1]}], "outside the network's range"),
        ("made", [RANGE, "population"], "Keep one"),
        ("made", ["population", "multicanonical"], "Keep one"),
    ],
)
def test_impossible_strategies_are_refused(make_run, sampler, strategies, message):
    with pytest.raises(nelsa.InputError, match=message):
        make_run(sampler=sampler, train={"strategies": strategies})
