import h5py
import numpy as np
import pytest

import nelsa
from oracles import assert_agrees, enumerate_ising, thermodynamic


def test_a_poor_sampler_gives_exact_means_and_the_expected_acceptance(make_run):
    run = make_run(train={"steps": 25}, sample={"n": 150_000})
    result, expected = run.estimate("nmcmc"), enumerate_ising((4, 4), 0.4)
    assert_agrees(result, {name: expected[name] for name in thermodynamic(result)})
    raw = run.estimate("raw")["energy"]
    assert abs(raw.value - expected["energy"]) > 10 * raw.error

    # In equilibrium, the acceptance is <min(w, w')> / <w> over independent pairs.
    with h5py.File(run.path) as file:
        w = np.exp(file["samples/log_w"][:]).reshape(2, -1)
    assert result.diagnostics["acceptance"] == pytest.approx(w.min(0).mean() / w.mean(), abs=0.015)
    assert result.diagnostics["acceptance"] < 0.9
    assert result.diagnostics["tau"] > 0.6


def test_a_chain_is_refused_before_it_runs(make_run):
    with pytest.raises(nelsa.InputError, match="independent draws"):
        make_run(sampler="wolff", estimate={"estimator": "nmcmc"})
