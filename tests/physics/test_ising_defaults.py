"""Default settings, against exact results, over the whole phase diagram."""

import numpy as np
import pytest

import nelsa
from oracles import assert_agrees, grid_bonds, transfer_log_z

pytestmark = pytest.mark.physics
CHECKED = ("energy", "specific_heat", "log_z")


def trained(**lattice):
    return nelsa.train({"seed": 1, "lattice": {"name": "ising", **lattice}})


@pytest.mark.parametrize("beta", [0.05, 0.3, 0.44, 0.6, 0.7, 0.8, 1.0, 1.5, 2.0])
def test_results_agree_and_errors_cover_down_to_a_thousand_samples(beta):
    run = trained(shape=[16, 16], beta=beta)
    result = run.sample(out="large.h5").result
    assert_agrees(result, {name: result[name].exact for name in CHECKED})
    assert result["specific_heat"].error < 0.05 * result["specific_heat"].exact
    for n, repeats in [(1000, 200), (20_000, 300)]:
        results = [run.sample(n, out=f"{n}-{repeat}.h5").result for repeat in range(repeats)]
        assert all(each.verdict != "unreliable" for each in results)
        for name in CHECKED:
            pulls = np.abs([each[name].pull for each in results])
            print(beta, n, name, (pulls < 2).mean(), pulls.max().round(1))
            assert (pulls < 2).mean() > 0.95 - 4 * (0.95 * 0.05 / repeats) ** 0.5
            assert pulls.max() < 5


@pytest.mark.parametrize(
    ("shape", "beta", "J", "h", "periodic"),
    [
        ([10, 10], 1.0, 1, 0.01, True),
        ([10, 10], 1.0, -1, 0.5, True),
        ([10, 10], 2.0, -1, 4.0, True),
        ([9, 10], 1.0, -1, 0, True),
        ([12, 12], 0.7, 1, 0, False),
    ],
)
def test_cold_models_with_several_modes_agree_with_a_transfer_matrix(shape, beta, J, h, periodic):
    run = trained(shape=shape, beta=beta, J=J, h=h, boundary="periodic" if periodic else "open")
    log_z = transfer_log_z(np.prod(shape), grid_bonds(shape, periodic), beta * J, beta * h)
    assert_agrees(run.sample().result, {"log_z": log_z})
