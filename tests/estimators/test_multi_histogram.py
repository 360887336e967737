import h5py
import numpy as np
import pytest

import nelsa
from oracles import assert_agrees

BETAS = (0.3, 0.4, 0.5)


@pytest.fixture
def chains(make_run, request):
    checked = {"reference": getattr(request, "param", True)}
    return [
        make_run(lattice={"shape": [8, 8], "beta": beta}, sampler="metropolis", sample={"n": n} | checked)
        for beta, n in zip(BETAS, (20_000, 30_000, 25_000), strict=True)
    ]


def joined(runs, *betas):
    return nelsa.estimate(runs, [{"beta": beta} for beta in betas], "multi-histogram")


def test_it_matches_pymbar(chains):
    import pymbar

    energies = []
    for run in chains:
        with h5py.File(run.path) as file:
            energies.append(file["samples/observables/energy"][:])
    pooled = np.concatenate(energies)
    mbar = pymbar.MBAR(64 * np.outer(BETAS, pooled), [len(each) for each in energies])
    reference = mbar.compute_expectations(pooled, 64 * 0.44 * pooled)["mu"][0]
    assert joined(chains, 0.44)[0]["energy"].value == pytest.approx(reference, abs=1e-6)


@pytest.mark.parametrize("chains", [False], ids=["without reference chains"], indirect=True)
@pytest.mark.physics
def test_errors_match_the_scatter_over_seeds(chains):
    results = [
        joined([run.sample(10_000, out=f"{repeat}-{run.path}") for run in chains], 0.35)[0]
        for repeat in range(60)
    ]
    for name in ("energy", "specific_heat"):
        pulls = np.array([result[name].pull for result in results])
        assert abs(pulls.mean()) < 4 / 60**0.5
        assert abs(pulls.std() - 1) < 4 / 120**0.5


@pytest.mark.thorough
def test_one_network_gives_the_chains_a_log_z(chains, make_run):
    assert "log_z" not in joined(chains, 0.45)[0].observables
    network = make_run(lattice={"shape": [8, 8], "beta": 0.25})
    for result in joined([*chains, network], 0.27, 0.45, 0.52):
        assert_agrees(result, {name: result[name].exact for name in ("energy", "specific_heat", "log_z")})
        assert result["log_z"].error < 0.05


def test_with_one_network_it_is_importance_sampling(make_run):
    run = make_run()
    alone, plain = joined([run], 0.42)[0], run.estimate(beta=0.42)
    for name in ("energy", "log_z"):
        assert (alone[name].value, alone[name].error) == pytest.approx((plain[name].value, plain[name].error))


def test_runs_that_do_not_overlap_are_refused(make_run):
    runs = [
        make_run(lattice={"shape": [24, 24], "beta": beta}, sampler="wolff", sample={"n": 2000})
        for beta in (0.1, 0.6)
    ]
    with pytest.raises(nelsa.InputError, match="hardly overlap"):
        joined(runs, 0.4)


def test_importance_will_not_pool_different_chains(chains):
    with pytest.raises(nelsa.InputError, match="multi-histogram"):
        nelsa.estimate(chains)
