import pytest

import nelsa
from oracles import assert_agrees
from references import PHI4, SCHWINGER

pytestmark = pytest.mark.physics


def default_run(recipe, size, sampler=None, *overrides):
    run = nelsa.run(
        recipe,
        overrides=[
            f"lattice.shape=[{size},{size}]",
            *([f"sampler={sampler}"] if sampler else []),
            *overrides,
        ],
    )
    print(recipe, size, sampler, *overrides, run.result.diagnostics, run.seconds)
    return run


def assert_reproduces(run, expected):
    """Within four errors, which must be small. A chain gives no ln Z."""
    result, chain = run.result, "tau" in run.result.diagnostics
    expected = {name: value for name, value in expected.items() if not (chain and name == "log_z")}
    print({name: str(result[name]) for name in expected})
    assert_agrees(result, expected)
    for name in expected:
        share = 0.01 if name in ("energy", "plaquette") else 0.05
        assert result[name].error <= (0.02 if name == "log_z" else share * abs(result[name].value)), name


def exact(run, *names):
    return {name: run.result[name].exact for name in names}


@pytest.mark.parametrize(
    ("sampler", "size", "lam"),
    [
        (name, *row)
        for name in ("multiscale", "hmc", "affine-flow", "spline-flow")
        for row in PHI4
        if "flow" not in name or row[0] == 8
    ],
)
def test_phi4_table(sampler, size, lam):
    run = default_run("phi4", size, sampler, f"lattice.lam={lam}")
    assert_reproduces(run, PHI4[size, lam])
    assert_agrees(run.result, {"magnetization": 0})


@pytest.mark.parametrize("sampler", ["multiscale", "hmc"])
def test_free_field(sampler):
    run = default_run("phi4", 12, sampler, "lattice.lam=0", "lattice.mu2=0.1")
    names = ["effective_mass[0]", "effective_mass[3]", "correlation_length"] + ["log_z"] * (sampler != "hmc")
    assert_reproduces(run, exact(run, *names))


def test_xy_agrees_with_hmc():
    chain = default_run("xy", 16, "hmc", "sample.n=3e5").result
    names = ("energy", "specific_heat", "helicity_modulus", "abs_magnetization", "correlation_length")
    assert_reproduces(default_run("xy", 16), {name: (chain[name].value, chain[name].error) for name in names})


@pytest.mark.parametrize("beta", [1, 4, 10])
@pytest.mark.parametrize("size", [3, 4, 8, 21, 64])
def test_u1_by_default(size, beta):
    run = default_run("u1", size, None, f"lattice.beta={beta}")
    assert run.result.diagnostics["ess"] >= 0.98
    assert_reproduces(run, exact(run, "log_z", "plaquette", "charge_squared"))


@pytest.mark.parametrize("mask", ["stripes", "sparse"])
@pytest.mark.parametrize("coupling", ["spline", "ncp"])
def test_gauge_flows(coupling, mask):
    run = default_run("gauge-flow", 8, None, f"sampler.coupling={coupling}", f"sampler.mask={mask}")
    assert_reproduces(run, exact(run, "log_z", "plaquette", "charge_squared"))


@pytest.mark.parametrize("sampler", ["plaquette", "hmc"])
@pytest.mark.parametrize("size", SCHWINGER)
def test_schwinger_table(size, sampler):
    samples = ["sample.n=6e4"] if (size, sampler) == (4, "hmc") else []
    assert_reproduces(default_run("schwinger", size, sampler, *samples), SCHWINGER[size])
