import numpy as np
import pytest
import torch

import nelsa
from nelsa.analysis.results import make_result
from oracles import (
    all_configurations,
    assert_agrees,
    enumerate_ising,
    grid_bonds,
    ising_hamiltonian,
    thermodynamic,
)
from toys import InMemory, ising

EVERY = all_configurations((3, 3))
ENERGIES = torch.from_numpy(ising_hamiltonian(EVERY, grid_bonds((3, 3))))


def estimate(rng, n, drawn_at=0.3, beta=0.4, estimator="importance", change=lambda log_q: log_q):
    """From exact draws at another temperature."""
    lattice, log_q = ising((3, 3), beta), (-drawn_at * ENERGIES).log_softmax(0)
    picks = torch.multinomial(log_q.exp(), n, replacement=True, generator=rng)
    target, ensemble = nelsa.Target.of(lattice), InMemory(lattice, EVERY[picks], change(log_q[picks]))
    return make_result(nelsa.create("estimator", estimator).estimate([ensemble], target), target, estimator)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "model",
    [
        {"shape": [4, 4], "beta": 0.44},
        {"shape": [3, 5], "beta": 0.6, "J": -1.0},
        {"shape": [4, 4], "beta": 0.8, "h": 0.03},
        {"shape": [4, 4], "beta": 0.8, "J": -1.0, "h": 1.0},
        {"shape": [3, 4], "beta": 0.5, "h": -0.3, "boundary": "open"},
        {"shape": [2, 2, 3], "beta": 0.22},
        {"shape": [13], "beta": 1.0, "h": 0.1},
    ],
    ids=str,
)
def test_every_observable_matches_enumeration(make_run, model):
    # In an antiferromagnet, a few of 100,000 samples would decide the fourth power of the magnetisation.
    n = 400_000 if model.get("J", 1) < 0 else 100_000
    result = make_run(lattice=model, train={"steps": 200}, sample={"n": n}).result
    expected = enumerate_ising(**model)
    assert set(thermodynamic(result)) == set(expected)
    assert_agrees(result, expected)
    assert result.diagnostics["ess"] > 0.9


def test_errors_match_the_scatter_over_seeds(rng):
    results, expected = [estimate(rng, 3000) for _ in range(200)], enumerate_ising((3, 3), 0.4)
    for name, value in expected.items():
        pulls = np.array([(result[name].value - value) / result[name].error for result in results])
        assert abs(pulls.mean()) < 4 / 200**0.5, name
        assert abs(pulls.std() - 1) < 4 / 400**0.5, name


def test_agreement_fails_on_a_planted_bias(rng):
    with pytest.raises(AssertionError, match="energy"):
        assert_agrees(estimate(rng, 100_000, change=lambda log_q: 1.03 * log_q), enumerate_ising((3, 3), 0.4))


@pytest.mark.usefixtures("exact_values_hidden")
@pytest.mark.parametrize("offset", [1e4, -1e4])
def test_a_constant_in_the_log_weights_changes_only_log_z(rng, offset):
    plain = estimate(rng, 5000)
    shifted = estimate(rng.manual_seed(0), 5000, change=lambda log_q: log_q - offset)
    assert shifted["log_z"].value == pytest.approx(plain["log_z"].value + offset, abs=1e-8)
    for name in ("energy", "specific_heat", "binder"):
        assert shifted[name].value == pytest.approx(plain[name].value)
        assert shifted[name].error == pytest.approx(plain[name].error)


def test_a_perfect_sampler_passes_and_log_z_keeps_an_error(rng):
    result = estimate(rng, 1000, drawn_at=0.4)
    assert (result.verdict, result.diagnostics["ess"]) == ("ok", pytest.approx(1))
    assert result["log_z"].error == pytest.approx(1e-3, rel=1e-3)


def test_raw_gives_labelled_means_under_q(rng):
    result = estimate(rng, 20_000, estimator="raw")
    assert_agrees(result, {"energy": enumerate_ising((3, 3), 0.3)["energy"]})
    assert "under the sampler's q" in result.label
    assert "log_z" not in result.observables


def test_reweighting_to_other_couplings(make_run):
    result = make_run(sample={"n": 100_000}).estimate(beta=0.45, h=0.05, j=0.9)
    assert result.at == {"beta": 0.45, "J": 0.9, "h": 0.05}
    assert_agrees(result, enumerate_ising((4, 4), **result.at))


def test_reweighting_beyond_the_overlap_is_withheld(make_run):
    run = make_run(lattice={"shape": [16, 16], "beta": 0.2})
    assert run.result.verdict == "ok"
    far = run.estimate(beta=0.6)
    assert far.verdict == "unreliable"
    assert all(observable.value is None for observable in far.observables.values())
    assert run.estimate(beta=0.6, unchecked=True)["energy"].value is not None


def test_what_never_varied_is_withheld_but_the_verdict_stands(rng):
    result = estimate(rng, 1000, drawn_at=3.0, beta=3.0)
    assert result.verdict == "ok"
    assert result["specific_heat"].value is None
    assert "never varied" in result["specific_heat"].reason
    assert_agrees(result, {"log_z": enumerate_ising((3, 3), 3.0)["log_z"]})


@pytest.mark.parametrize("estimator", ["importance", "multi-histogram"])
def test_a_heavy_sample_that_happens_to_lie_at_the_mean_still_widens_the_error(rng, estimator):
    lattice = ising((8, 8), 0.01)
    target, x = nelsa.Target.of(lattice), lattice.space.random(10_000, rng)
    energy = lattice.measure(x, lattice.terms(x), target.at)["energy"]
    log_q = torch.full((10_000,), -lattice.space.log_volume, dtype=torch.float64)
    log_q[(energy + 0.02).abs().argmin()] -= np.log(500)
    replicas = nelsa.create("estimator", estimator).estimate([InMemory(lattice, x, log_q)], target)
    result = make_result(replicas, target, estimator, unchecked=True)
    assert result["energy"].error > result.diagnostics["largest_weight"] * energy.std()
