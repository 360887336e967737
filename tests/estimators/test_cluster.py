import numpy as np
import pytest

import nelsa
from crystals import solved
from nelsa_estimators import cluster
from oracles import assert_agrees

HOT = {"shape": [32, 32], "beta": 0.3, "correlator": True}


def test_a_network_is_reweighted_with_the_clusters_of_the_new_couplings(make_run):
    result = make_run().estimate("cluster", beta=0.35)
    assert_agrees(result, solved("ising", 0.35, shape=[4, 4]))


@pytest.mark.thorough
def test_a_disordered_phase_loses_most_of_its_noise(make_run):
    run = make_run(lattice=HOT, sampler="wolff", train={"steps": None}, sample={"n": 4000})
    plain, improved = run.result, run.estimate("cluster")
    for name in ("magnetization_squared", "binder", "correlator[8]"):
        assert improved[name].error < plain[name].error / 3
        assert_agrees(plain, {name: (improved[name].value, improved[name].error)})
    for name in ("energy", "susceptibility"):
        assert improved[name] == plain[name]
    # Onsager's exact mass.
    assert_agrees(improved, {"effective_mass[2]": -np.log(np.tanh(0.3)) - 0.6})
    assert improved["effective_mass[2]"].error < 0.005


def test_what_the_checks_withhold_of_a_plain_mean_is_withheld_of_the_improved_one(make_run, monkeypatch):
    def doubting(*arguments):
        replicas = nelsa.reweight(*arguments)
        replicas.assessment.doubt("m4", np.inf, "Planted.")
        replicas.shifts.append({"m2": np.array(0.25)})
        return replicas

    monkeypatch.setattr(cluster, "reweight", doubting)
    result = make_run(sample={"n": 2000}).estimate("cluster")
    assert result["binder"].reason == "Planted."
    assert result["magnetization_squared"].error == pytest.approx(0.25, rel=0.01)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"lattice": {"h": 0.1}}, "no field"),
        ({"lattice": {"name": "potts", "q": 3, "J": -1.0}}, "ferromagnetic"),
        ({"lattice": {"name": "clock-model", "q": 5}}, "Ising spins or"),
        ({"lattice": {"name": "xy"}}, "Ising or Potts"),
        ({"sample": {"n": 500, "configurations": False}}, "no configurations"),
    ],
)
def test_what_has_no_clusters_is_refused(make_run, changes, cause, tmp_path):
    tables = {"train": {"steps": None}, "sampler": "metropolis", "sample": {"n": 500}} | changes
    with pytest.raises(nelsa.InputError, match=cause):
        make_run(**tables, estimate={"estimator": "cluster"})
    assert not list(tmp_path.glob("*.h5"))
    run = make_run(**tables)
    with pytest.raises(nelsa.InputError, match=cause):
        run.estimate("cluster")


def test_threads_change_no_number(make_run, monkeypatch, request):
    monkeypatch.setattr(cluster, "SITES_AT_ONCE", 2**12)
    run = make_run(sample={"n": 3000})
    alone = run.estimate("cluster")
    request.getfixturevalue("two_threads")
    assert run.estimate("cluster").observables == alone.observables
