"""An exported annealing run is imported as populations."""

import numpy as np
import pytest

import nelsa
from importing import CRITICAL, import_file, refusal


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("annealed")
    sample = {"n": 6001, "reference": False}
    run = nelsa.run(
        {"seed": 1, "lattice": CRITICAL, "sampler": "sequential", "sample": sample}, folder / "a.h5"
    )
    with np.load(nelsa.export(run, folder / "a.npz")) as arrays:
        return run.result, dict(arrays)


def imported(arrays, lattice=CRITICAL):
    np.savez("data.npz", **arrays)
    return import_file(lattice, "data.npz")


def test_it_keeps_its_weights_its_errors_and_ln_z(exported):
    result, arrays = exported
    again = imported(arrays)
    assert again.result.diagnostics["families"] == pytest.approx(result.diagnostics["families"])
    for name in ("log_z", "energy", "binder"):
        found = again.result[name]
        assert (found.value, found.error) == pytest.approx((result[name].value, result[name].error), rel=1e-3)
    with np.load(nelsa.export(again, "twice.npz")) as twice:
        assert all(np.array_equal(twice[name], arrays[name]) for name in ("population", "families", "log_q"))


def test_wrong_weights_are_still_found(exported):
    assert "do not follow" in refusal(imported(exported[1] | {"log_q": exported[1]["log_q"] * 0.9}))


def test_a_wrong_normalisation_withholds_ln_z(exported, exact_values_hidden):
    result = imported(exported[1] | {"log_q": exported[1]["log_q"] + 1.5}).result
    assert result["log_z"].value is None
    assert result["energy"].value is not None


def test_populations_that_are_mixed_up_or_lack_families_are_refused(exported):
    arrays = exported[1]
    with pytest.raises(nelsa.InputError, match="must be sorted"):
        imported(arrays | {"population": np.roll(arrays["population"], 1)})
    with pytest.raises(nelsa.InputError, match="needs 'log_q' and 'families'"):
        imported({name: each for name, each in arrays.items() if name != "families"})
