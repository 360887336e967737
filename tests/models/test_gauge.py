import math

import pytest
import torch
from hypothesis import given, strategies as st

import nelsa
from dirac import dense_results
from oracles import assert_agrees, gauge_transformed
from references import SCHWINGER
from toys import schwinger, u1


def everything(lattice, x):
    terms = lattice.terms(x)
    return terms | lattice.measure(x, terms, lattice.couplings)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((4, 4), (1.2064904660, 1.6191299560, 8.3450547231)),
        ((8, 8), (3.0260866903, 1.6764196293, 28.7865434205)),
        ((8, 4), (0.0841649467, 1.8540777137, 7.0914196960)),
        ((6, 5), (1.3607907360, 1.6944972635, 14.0767788674)),
    ],
)
def test_a_reference_field(shape, expected):
    mu, t, x = torch.meshgrid(*(torch.arange(n, dtype=torch.float64) for n in (2, *shape)), indexing="ij")
    found = everything(schwinger(shape), (1 + mu + 2 * t + 3 * x + t * x).sin()[None])
    assert [float(found[name]) for name in ("log_det", "condensate", "plaquette_sum")] == pytest.approx(
        expected, abs=1e-9
    )


@given(
    st.integers(1, 26),
    st.integers(1, 7),
    st.floats(0.001, 0.45),
    st.sampled_from([0.3, 0.7, 3]),
    st.integers(0, 99),
)
def test_the_determinant_its_gradient_and_the_propagators_match_the_dense_matrix(
    time, space, kappa, roughness, seed
):
    x = roughness * torch.randn(1, 2, time, space, generator=torch.Generator().manual_seed(seed)).double()
    found = everything(schwinger((time, space), kappa=kappa), x.requires_grad_())
    expected = dense_results(x[0], kappa)
    for name, value in expected.items():
        assert torch.allclose(found[name][0], value, rtol=1e-8, atol=1e-9), name
    ours, theirs = (torch.autograd.grad(each["log_det"], x)[0] for each in (found, expected))
    assert torch.allclose(ours, theirs, rtol=1e-8, atol=1e-8)


def test_negative_determinants_are_found(rng):
    lattice = schwinger((5, 6), kappa=0.4)
    x = lattice.space.random(40, rng)
    signs = everything(lattice, x)["sign"]
    assert set(signs.tolist()) == {-1, 1}
    assert signs.tolist() == pytest.approx([float(dense_results(each, 0.4)["sign"]) for each in x])


def test_a_long_free_lattice_keeps_its_precision():
    time, space, kappa = 256, 64, 0.276
    p = math.pi * (2 * torch.arange(time).double()[:, None] + 1) / time
    k = math.tau * torch.arange(space).double() / space
    modes = (1 - 2 * kappa * (p.cos() + k.cos())) ** 2 + 4 * kappa**2 * (p.sin() ** 2 + k.sin() ** 2)
    found = schwinger((time, space)).terms(torch.zeros(1, 2, time, space))["log_det"]
    assert float(found) == pytest.approx(float(modes.log().sum()), abs=1e-7)


@pytest.mark.parametrize("shape", [(4, 4), (5, 3), (2, 7), (1, 3)])
def test_actions_and_observables_are_gauge_invariant(shape, rng):
    lattice = schwinger(shape)
    x = lattice.space.random(6, rng).double()
    before, after = (
        everything(lattice, each) for each in (x, gauge_transformed(x, 9 * torch.randn(6, *shape).double()))
    )
    for name, value in before.items():
        assert torch.allclose(value, after[name], atol=1e-6), name
    for symmetry in lattice.symmetries():
        action = [lattice.action(lattice.terms(each), lattice.couplings) for each in (x, symmetry.apply(x))]
        assert torch.allclose(*action) == symmetry.exact


def test_the_instanton_adds_a_unit_of_charge():
    lattice = u1((5, 3))
    (apply,) = [symmetry.apply for symmetry in lattice.symmetries() if symmetry.name == "instanton"]
    found = everything(lattice, apply(torch.zeros(1, 2, 5, 3)))
    assert (float(found["charge"]), float(found["plaquette"])) == pytest.approx((1, math.cos(math.tau / 15)))


def test_a_wilson_loop_is_the_product_of_its_links(rng):
    lattice = u1((5, 4), wilson_loops=[[3, 2]])
    x = lattice.space.random(3, rng).double()
    down, across = sum(x[:, 0].roll(-k, 1) for k in range(3)), sum(x[:, 1].roll(-k, 2) for k in range(2))
    expected = (down + across.roll(-3, 1) - down.roll(-2, 2) - across).cos().mean((1, 2))
    assert torch.allclose(everything(lattice, x)["wilson_3x2"], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("size", "beta", "log_z", "plaquette", "squared"),
    [
        (4, 10, 186.557062, 0.9519064, 0.00002),
        (8, 2, 287.983851, 0.6977747, 1.2393),
        (16, 7, 2253.631244, 0.9255322, 1.0064),
    ],
)
def test_exact_values(size, beta, log_z, plaquette, squared):
    exact = u1((size, size)).exact({"beta": beta})
    assert (exact["log_z"], exact["plaquette"]) == pytest.approx((log_z, plaquette), abs=6e-7)
    assert exact["charge_squared"] == pytest.approx(squared, abs=6e-5 if size > 4 else 5e-6)


@pytest.mark.parametrize("shape", [(3, 2), (1, 3), (3, 3)])
def test_exact_values_agree_with_uniform_links(shape, rng):
    lattice = u1(shape, 0.7)
    x = lattice.space.random(400_000, rng)
    found, exact = everything(lattice, x), lattice.exact(lattice.couplings)
    found["charge_squared"] = found["charge"] ** 2
    weights = (0.7 * found["plaquette_sum"] + lattice.space.log_volume - exact["log_z"]).exp()
    assert abs(weights.mean() - 1) < 4 * weights.std() / len(x) ** 0.5
    for name in found.keys() & exact.keys():
        deviations = weights * (found[name] - exact[name])
        assert abs(deviations.mean()) < 4 * deviations.std() / len(x) ** 0.5, name


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("shape", "beta"), [((4, 4), 10), ((8, 8), 2), ((5, 7), 1), ((12, 9), 7), ((3, 4), 0)]
)
def test_the_default_sampler_needs_no_training(shape, beta):
    model = {"name": "u1", "shape": list(shape), "beta": beta}
    run = nelsa.run({"seed": 1, "lattice": model, "sample": {"n": 20_000}})
    assert run.recipe.train.steps == 0
    assert run.result.diagnostics["ess"] > 0.99
    assert_agrees(run.result, run.lattice.exact(run.at))
    assert run.result["charge_squared"].error < 0.2 * run.result["charge_squared"].exact


def test_beta_is_reweighted_and_kappa_is_refused(make_run):
    run = make_run(
        lattice={"name": "schwinger", "shape": [4, 4], "beta": 2.2, "kappa": 0.276}, train={"batch": 256}
    )
    assert_agrees(run.estimate(beta=2), SCHWINGER[4])
    with pytest.raises(nelsa.InputError, match="cannot reweight in 'kappa'"):
        run.estimate(kappa=0.27)
    with pytest.raises(nelsa.InputError, match="cannot vary 'kappa'"):
        nelsa.train(
            run.recipe.model_dump(include={"lattice"})
            | {"train": {"strategies": [{"name": "range", "kappa": [0.2, 0.3]}]}}
        )
