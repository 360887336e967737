import math

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

import nelsa
from nelsa_models.common.correlators import effective_mass
from oracles import assert_agrees, grid_bonds, quadrature_grid
from toys import phi4, xy

SHAPES = st.lists(st.integers(1, 5), min_size=1, max_size=3)


def action_of(lattice, x):
    return lattice.action(lattice.terms(x), lattice.couplings)


@given(SHAPES, st.integers(1, 3), st.floats(-5, 5), st.floats(0.1, 30))
def test_each_form_has_its_printed_action(shape, components, mass, lam):
    v = torch.randn(3, components, math.prod(shape), generator=torch.Generator().manual_seed(0)).double()
    x = v.view(3, *[components][: components > 1], *shape)
    kinetic = sum((v[..., i] - v[..., j]).square().sum(1) for i, j in grid_bonds(shape))
    hopping = sum((v[..., i] * v[..., j]).sum(1) for i, j in grid_bonds(shape))
    square, fourth = v.square().sum((1, 2)), v.square().sum(1).square().sum(1)
    for name, value, expected in [
        ("mu2", mass, kinetic / 2 + mass / 2 * square + lam / 24 * fourth),
        ("m2", mass, kinetic + mass * square + lam * fourth),
        ("kappa", abs(mass), -2 * abs(mass) * hopping + (1 - 2 * lam) * square + lam * fourth),
    ]:
        lattice = phi4(shape, components=components, lam=lam, **{name: value})
        lattice.check_local_action()
        assert torch.allclose(action_of(lattice, x), expected, rtol=1e-12, atol=1e-9)


@pytest.mark.physics
def test_the_three_forms_give_one_physics_in_their_own_units(make_run):
    kappa, lam = 0.25, 0.28125
    forms = [({"mu2": (1 - 2 * lam) / kappa - 4, "lam": 6 * lam / kappa**2}, 1)]
    forms += [
        ({"m2": forms[0][0]["mu2"], "lam": forms[0][0]["lam"] / 6}, 2),
        ({"kappa": kappa, "lam": lam}, 2 * kappa),
    ]
    x, log_cell = quadrature_grid((1, 3), angular=False)
    log_p = -action_of(phi4((1, 3), **forms[0][0]), x)
    squared, log_z = float(log_p.softmax(0) @ x.square().mean((1, 2))), float(log_p.logsumexp(0)) + log_cell
    for couplings, factor in forms:
        result = make_run(lattice={"name": "phi4", "shape": [1, 3], **couplings}).result
        assert_agrees(result, {"field_squared": squared / factor, "log_z": log_z - 1.5 * math.log(factor)})


@pytest.mark.parametrize(("shape", "components"), [((6, 4), 1), ((5, 3), 2), ((4, 2, 3), 3)])
def test_the_free_field_s_exact_values_follow_from_its_dense_covariance(shape, components):
    lattice, volume = phi4(shape, mu2=0.3, lam=0, components=components), math.prod(shape)
    single = phi4(shape, mu2=0.3, lam=0)
    curvature = torch.autograd.functional.hessian(
        lambda x: action_of(single, x.view(1, *shape))[0], torch.zeros(volume, dtype=torch.float64)
    )
    covariance, exact = curvature.inverse(), lattice.exact(lattice.couplings)
    expected = {
        "log_z": components * (volume * math.log(math.tau) - curvature.logdet()) / 2,
        "field_squared": components * covariance.diagonal().mean(),
        "magnetization_squared": components * covariance.mean(),
        "correlator[2]": components * covariance[0].view(shape[0], -1)[2].sum(),
        "effective_mass[1]": 2 * math.asinh(0.3**0.5 / 2),
        "correlation_length": 0.3**-0.5,
    }
    assert {name: exact[name] for name in expected} == pytest.approx(
        {k: float(v) for k, v in expected.items()}
    )


@pytest.mark.parametrize("components", [1, 3])
@pytest.mark.physics
def test_a_sampled_free_field_agrees_in_everything(make_run, components):
    model = {"name": "phi4", "shape": [6, 4], "mu2": 0.5, "lam": 0, "components": components}
    run = make_run(lattice=model, train={"steps": 150, "batch": 256}, sample={"n": 100_000})
    exact = run.lattice.exact(run.at)
    assert exact.keys() == run.result.observables.keys()
    assert_agrees(run.result, exact)
    assert run.result["effective_mass[1]"].error < 0.02


@given(st.integers(2, 40), st.floats(0.01, 5))
def test_the_effective_mass_of_a_cosh_is_its_mass(period, mass):
    correlator = np.cosh(mass * (np.arange(period // 2 + 1) - period / 2))
    assert effective_mass(correlator, period) == pytest.approx(mass, rel=1e-7)


def test_an_effective_mass_that_is_only_noise_is_withheld(make_run):
    model = {"name": "phi4", "shape": [40, 1], "mu2": 4, "lam": 0}
    result = make_run(lattice=model, sampler="wolff").result
    assert_agrees(result, {"effective_mass[0]": result["effective_mass[0]"].exact})
    assert all(result[f"effective_mass[{t}]"].value is None for t in range(5, 20))


@pytest.mark.parametrize(
    ("couplings", "message"),
    [
        ({"mu2": 1, "lam": -1}, "'lam'"),
        ({"mu2": 0, "lam": 0}, "cannot be normalised.*mu2 > 0"),
        ({"m2": -1, "lam": 0}, "cannot be normalised"),
        ({"kappa": 0.25, "lam": 0}, "kappa < 0.25"),
        ({"mu2": 1, "kappa": 0.2, "lam": 1}, "exactly one"),
        ({"lam": 1}, "exactly one"),
    ],
)
def test_an_action_without_a_distribution_is_refused(couplings, message):
    with pytest.raises(nelsa.InputError, match=message):
        phi4(**couplings)


def test_such_couplings_are_refused_later_too(make_run):
    model = {"name": "phi4", "shape": [2, 2], "mu2": -4, "lam": 27}
    run = make_run(lattice=model, train={"steps": 0})
    for refused in (
        lambda: run.estimate(lam=0),
        lambda: run.sample(at={"lam": 0}, out="other.h5"),
        lambda: make_run(lattice=model, train={"strategies": [{"name": "range", "lam": [-1, 30]}]}),
    ):
        with pytest.raises(nelsa.InputError, match="cannot be normalised"):
            refused()


def twisted_log_z(shape, beta, twist):
    """With the twist on each bond along the first axis."""
    x, log_cell = quadrature_grid(shape, angular=True, points=16)
    a, bonds = x.flatten(1), grid_bonds(shape)
    cosines = sum((a[:, i] - a[:, j] + twist * (k < a.shape[1])).cos() for k, (i, j) in enumerate(bonds))
    return float((beta * cosines).logsumexp(0)) + log_cell


@pytest.mark.parametrize("shape", [(4,), (2, 2)])
def test_the_helicity_modulus_is_the_response_to_a_twist(make_run, shape):
    beta, twist = 0.9, 1e-3
    log_z = twisted_log_z(shape, beta, 0)
    modulus = 2 * (log_z - twisted_log_z(shape, beta, twist)) / (beta * 4 * twist**2)
    energy = (twisted_log_z(shape, beta - 1e-4, 0) - twisted_log_z(shape, beta + 1e-4, 0)) / 8e-4
    result = make_run(lattice={"name": "xy", "shape": list(shape), "beta": beta}).result
    assert_agrees(result, {"helicity_modulus": modulus, "log_z": log_z, "energy": energy})
    assert result["helicity_modulus"].error < 0.01
    if len(shape) == 1:
        assert (result["log_z"].exact, result["energy"].exact) == pytest.approx((log_z, energy))


@pytest.mark.parametrize("lattice", [phi4(), phi4((3, 2), mu2=1, lam=2, components=3), xy((3, 5))], ids=str)
def test_the_symmetries_keep_the_action(lattice, rng):
    x = lattice.space.random(5, rng).double()
    for symmetry in lattice.symmetries():
        assert not torch.allclose(symmetry.apply(x), x)
        kept = torch.allclose(action_of(lattice, symmetry.apply(x)), action_of(lattice, x))
        assert kept == symmetry.exact == (not symmetry.name.startswith("twist"))
