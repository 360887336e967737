import pytest

import nelsa
from oracles import assert_agrees, grid_bonds, transfer_log_z

pytestmark = pytest.mark.physics


@pytest.mark.parametrize("beta", [1.0, 2.0])
@pytest.mark.parametrize("bonds", range(5))
def test_log_z_of_gaussian_glasses_agrees_with_a_transfer_matrix(bonds, beta):
    run = nelsa.run(
        {"seed": 1, "lattice": {"name": "spin-glass", "shape": [8, 8], "beta": beta, "seed": bonds}}
    )
    log_z = transfer_log_z(64, grid_bonds((8, 8)), beta * run.lattice.geometry.strengths)
    print(run.result["log_z"], log_z, run.result.diagnostics["ess"], run.seconds)
    assert_agrees(run.result, {"log_z": log_z})
    assert run.result.diagnostics["ess"] >= 0.5
