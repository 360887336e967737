"""SU(N) gauge theory against plain products of matrices, autograd and closed forms."""

import math

import numpy as np
import pytest
import torch
from scipy.special import iv

import nelsa
import yang_mills as plain
from nelsa import toolkit
from nelsa.lanes import forced_width
from nelsa.runtime.streams import generator

physics = pytest.mark.physics
CASES = [
    (2, [4, 6]),
    (3, [4, 3, 4, 4]),
    pytest.param(2, [8, 4, 5], marks=physics),
    pytest.param(3, [5, 5], marks=physics),
]


def model(N, shape, beta=2.5, **settings):
    return nelsa.create("lattice", "yang-mills", N=N, shape=shape, beta=beta, **settings)


def measured(lattice, x):
    return lattice.measure(x, lattice.terms(x), lattice.couplings)


def warm(lattice, n, step):
    cold = lattice.space.ordered().double().expand(n, *lattice.space.shape)
    return lattice.space.propose(cold, torch.tensor(step), generator(1))


@pytest.mark.parametrize("N", [2, 3])
def test_random_links_have_the_moments_of_the_haar_measure(N):
    space = nelsa.SpecialUnitary((20_000,), N)
    u = space.matrices(space.random(1, generator(0))[0])
    assert torch.allclose(u @ u.mH, torch.eye(N, dtype=u.dtype), atol=1e-6)
    assert torch.allclose(torch.linalg.det(u), torch.ones(1, dtype=u.dtype), atol=1e-5)
    traces = plain.trace(u)
    for values, mean in [
        (traces.real, 0),
        (traces.abs() ** 2, 1),
        (traces.abs() ** 4, 2),
        ((traces**N).real, 1),
    ]:
        assert abs(values.mean() - mean) < 4 * values.std() / len(values) ** 0.5


@pytest.mark.parametrize("extents", [(2, 2), (3, 4), (5, 2, 3), (4, 4, 2, 6)])
def test_the_links_of_a_checkerboard_share_no_plaquette(extents):
    links = toolkit.Links(extents)
    assert sorted(np.concatenate(links.checkerboards)) == list(range(links.count))
    assert all(np.isin(links.sides, board).sum(0).max() <= 1 for board in links.checkerboards)
    around = np.dstack([links.staples, np.indices(links.staples.shape[:2])[0]])
    assert np.array_equal(np.sort(around), np.sort(links.sides.T[links.staple_plaquettes]))


@pytest.mark.parametrize(("N", "shape"), CASES)
def test_the_action_and_the_loops_are_plain_products_in_any_gauge(N, shape):
    lattice = model(N, shape)
    x = warm(lattice, 3, 0.3)
    found = measured(lattice, plain.transformed(lattice, x, generator(2)))
    for k, u in enumerate(lattice.space.matrices(x)):
        planes = [(m + 1, n + 1) for m in range(len(shape)) for n in range(m)]
        total = sum(plain.trace(plain.path(u, [m, n, -m, -n])).real.sum() for m, n in planes)
        assert float(nelsa.Target.of(lattice).action(lattice.terms(x))[k]) == pytest.approx(
            -2.5 / N * float(total), 1e-12
        )
        loops = plain.trace(plain.path(u, [1] * shape[0])) / N
        pairs = [(loops * loops.roll(1, axis).conj()).real.mean() for axis in range(1, len(shape))]
        expected = {f"wilson_{a}x{b}": plain.wilson_loop(u, a, b) for a, b in lattice.wilson_loops} | {
            "plaquette": total / N / len(planes) / math.prod(shape),
            "polyakov_loop": loops.mean().real,
            "abs_polyakov_loop": loops.mean().abs(),
            "polyakov_pair": sum(pairs) / len(pairs),
        }
        assert found.keys() == expected.keys()
        for name, value in expected.items():
            assert float(found[name][k]) == pytest.approx(float(value), abs=2e-6), name


@pytest.mark.parametrize(("N", "shape"), CASES)
def test_the_compiled_force_is_that_of_autograd(N, shape):
    lattice = model(N, shape)
    x = lattice.space.random(3, generator(0))
    gradient = lattice.gradient(x, nelsa.Target.of(lattice))[1]
    force = lattice.space.matrices(lattice.force(x, lattice.couplings)) @ lattice.space.matrices(x)
    assert torch.allclose(lattice.space.from_matrices(force).double(), -gradient, atol=2e-5)


@pytest.mark.parametrize("N", [2, 3])
def test_the_exponential_of_the_algebra(N):
    a = 0.7 * plain.algebra(torch.randn(500, N, N, dtype=torch.complex128, generator=generator(0)))
    found = toolkit.Matrix.of(torch.view_as_real(a).flatten(1).unbind(1), N).exp()
    assert torch.allclose(
        torch.stack(found.numbers(), 1), torch.view_as_real(a.matrix_exp()).flatten(1), atol=1e-7
    )


@physics
@pytest.mark.parametrize("N", [2, 3])
def test_the_flow_is_that_of_a_plain_integrator_in_any_gauge(N):
    lattice = model(N, [4, 3, 4, 2], flow_time=0.5)
    x = warm(lattice, 1, 0.25)
    found, u = measured(lattice, plain.transformed(lattice, x, generator(2))), lattice.space.matrices(x)[0]
    later = plain.flowed(u, 0.5, 25)
    assert float(found["flowed_energy"][0, 0]) == pytest.approx(float(plain.energy(u)), 1e-5)
    assert float(found["flowed_energy"][0, 2]) == pytest.approx(float(plain.energy(later)), 0.02)
    brief = measured(model(N, [4, 3, 4, 2], flow_time=0.01), x)
    assert float(brief["clover_charge"]) == pytest.approx(float(plain.charge(plain.flowed(u, 0.01, 4))), 1e-3)
    assert float(found["charge"]) == pytest.approx(float(measured(lattice, x)["charge"]), abs=1e-6)


@pytest.mark.parametrize("N", [pytest.param(2, marks=physics), 3])
def test_a_field_of_constant_flux_has_its_charge(N):
    lattice = model(N, [6] * 4, flow_time=0.01)
    x = lattice.space.from_matrices(
        torch.stack([plain.twisted(6, N, each) for each in [(1, 1), (-1, 1), (1, 0)]])
    )
    found = measured(lattice, plain.transformed(lattice, x, generator(0)))
    lattice_factor = np.sinc(2 / 36) ** 2
    for name in ("charge", "clover_charge"):
        assert found[name].tolist() == pytest.approx([2 * lattice_factor, -2 * lattice_factor, 0], abs=1e-3)


def test_the_improved_clover_of_a_smooth_field_is_nearer_to_its_continuum_value():
    # A_1 = 0.01 sin(k x_0) has a field strength of the amplitude 0.01 k.
    lattice, k = model(3, [8] * 4, flow_time=0.01), math.tau / 8
    tiles, places = toolkit.LinkTiles.of(lattice.links, 3), torch.arange(8.0)
    angles = torch.zeros(4, 8, 8, 8, 8)
    angles[1] = 0.01 * (k * places).sin()[:, None, None, None]
    u = (1j * angles[..., None] * torch.tensor([1, -1, 0])).exp().diag_embed()
    links = tiles.tiled(plain.transformed(lattice, lattice.space.from_matrices(u[None]), generator(0)))
    clovers = tiles.clovers(links)
    sizes = [
        float(tiles.overlaps(f, f)[0] / 8**4) ** 0.5 / 0.01 for f in (clovers, tiles.improved(links, clovers))
    ]
    assert sizes == pytest.approx([math.sin(k), math.sin(k) * (4 - math.cos(k)) / 3], 1e-3)
    assert sizes[1] == pytest.approx(k, 0.012)


def test_t0_is_where_the_flowed_energy_reaches_its_mark():
    flow = model(3, [2] * 4, flow_time=3).flow
    energies = np.array([[0.3 / 2.6], [0.01]]) / np.maximum(flow.times, 1e-9)
    assert flow.scale(energies, 3) == pytest.approx([2.6, math.nan], nan_ok=True)


@pytest.mark.parametrize("N", [2, pytest.param(3, marks=physics)])
def test_no_symmetry_changes_what_the_lightened_model_leaves_out(N):
    lattice = model(N, [4, 3, 4, 2], flow_time=0.25)
    x = warm(lattice, 2, 0.25)
    before = measured(lattice, x)
    left_out = before.keys() - measured(lattice.lightened(), x).keys()
    assert left_out == {"charge", "clover_charge", "flowed_energy"}
    for symmetry in lattice.symmetries():
        after = measured(lattice, symmetry.apply(x))
        assert all(torch.allclose(before[name], after[name], atol=1e-5) for name in left_out)


@physics
@pytest.mark.parametrize("lanes", [4, 16])
def test_other_vector_widths_measure_the_same(lanes):
    lattice = model(3, [4] * 4, flow_time=0.25)
    x = warm(lattice, 3, 0.3)
    usual = measured(lattice, x)
    with forced_width.set(lanes):
        assert all(
            torch.allclose(value, usual[name], atol=1e-5) for name, value in measured(lattice, x).items()
        )


@pytest.mark.parametrize(
    ("N", "beta", "plaquette"),
    [(2, 2.2, 0.4644790), (2, 2.7, 0.5329707), (3, 5, 0.3539544), (3, 8, 0.5357540), (3, 12, 0.6776720)],
)
def test_the_exact_plaquette_and_the_area_law(N, beta, plaquette):
    exact = model(N, [16, 16]).exact({"beta": beta})
    assert exact["plaquette"] == pytest.approx(plaquette, abs=1e-7)
    assert exact["creutz_3x3"] == pytest.approx(-math.log(plaquette), abs=1e-6)


@pytest.mark.parametrize("N", [2, 3])
@pytest.mark.parametrize("beta", [0.01, 3, 40, 999])
def test_the_exact_plaquette_is_the_slope_of_ln_z_on_the_smallest_torus(N, beta):
    low, middle, high = (model(N, [2, 2]).exact({"beta": beta * each}) for each in (0.9999, 1, 1.0001))
    assert (high["log_z"] - low["log_z"]) / (2e-4 * beta * 4) == pytest.approx(middle["plaquette"], 1e-6)
    if N == 2 and beta < 100:
        assert middle["log_z"] == pytest.approx(
            math.log(((2 * iv(np.arange(1, 200), beta) / beta) ** 4).sum())
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"N": 4}, "N"),
        ({"shape": [4]}, "shape"),
        ({"shape": [4, 1]}, "at least 2"),
        ({"flow_time": 1}, "four extents"),
        ({"shape": [4, 4, 2], "wilson_loops": [[1, 2]]}, "does not fit"),
        ({"shape": [1000] * 4}, "memory"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(nelsa.InputError, match=message):
        model(**{"N": 3, "shape": [4, 4]} | settings)


def test_u1_in_higher_dimensions_is_a_subgroup_of_su2():
    u1, su2 = nelsa.create("lattice", "u1", shape=[4, 3, 5], beta=1), model(2, [4, 3, 5])
    angles = 0.3 * u1.space.random(2, generator(0)).double()
    found = measured(u1, angles)
    u = (1j * angles[..., None] * torch.tensor([1, -1])).exp().diag_embed()
    expected = measured(su2, su2.space.from_matrices(u))
    assert found.keys() == expected.keys()
    for name in found.keys() - {"abs_polyakov_loop", "polyakov_pair"}:
        assert torch.allclose(found[name], expected[name], atol=1e-6), name
    loops = (1j * angles[:, 0].sum(1)).exp()
    pairs = sum((loops * loops.roll(1, axis).conj()).real.mean((1, 2)) for axis in (1, 2)) / 2
    assert torch.allclose(found["polyakov_pair"], pairs)
    assert torch.allclose(found["abs_polyakov_loop"], loops.mean((1, 2)).abs())
