import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import nelsa
from nelsa import toolkit
from nelsa.testing.samplers import check_bijection
from nelsa_samplers import flows
from nelsa_samplers.flows.conditioner import Conditioner
from oracles import assert_agrees, gauge_transformed
from toys import phi4, scramble, u1, xy

SMALL = flows.Network(hidden=[4, 3], dilation=[1, 2, 1])
SHAPES = [(1,), (2, 2), (3, 5), (6, 1), (7,), (2, 3, 2)]
TRANSFORMS = [flows.Affine(), flows.Spline(5), flows.CircularSpline(5), flows.Projections(3)]


def named(transform):
    return type(transform).__name__


def assert_right_jacobian(layer, lattice):
    # A layer that did nothing would agree with autograd too.
    assert check_bijection(layer, lattice) > 1e-4


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("mask", ["checkerboard", "stripes", "tiled"])
@pytest.mark.parametrize("transform", TRANSFORMS, ids=named)
def test_site_couplings(transform, mask, shape):
    lattice = xy(shape) if transform.angular else phi4(shape, mu2=1, lam=1, components=1 + len(shape) % 2)
    symmetric = mask != "stripes"
    layer = flows.Coupling(lattice, flows.site_mask(mask, shape, 0), transform, SMALL, symmetric, symmetric)
    assert_right_jacobian(layer, lattice)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_fourier_layer(shape):
    lattice = phi4(shape, mu2=1, lam=1, components=2)
    assert_right_jacobian(flows.FourierScaling(lattice), lattice)


@pytest.mark.parametrize("index", [0, 3, 6])
@pytest.mark.parametrize("rectangles", [False, True])
@pytest.mark.parametrize("mask", ["stripes", "sparse"])
@pytest.mark.parametrize("transform", TRANSFORMS[2:], ids=named)
def test_plaquette_couplings(transform, mask, rectangles, index, rng):
    lattice = u1((4, 8))
    layer = flows.PlaquetteCoupling(
        lattice, flows.link_mask(mask, (4, 8), index), transform, SMALL, rectangles
    )
    assert_right_jacobian(layer, lattice)
    layer = scramble(layer).double()
    x, angles = lattice.space.random(2, rng).double(), torch.randn(2, 4, 8).double()
    gap = layer(gauge_transformed(x, angles))[0] - gauge_transformed(layer(x)[0], angles)
    assert toolkit.wrap(gap).abs().max() < 1e-9


@pytest.mark.parametrize("mask", ["stripes", "sparse"])
def test_link_masks_change_each_link_once_or_refuse_the_shape(mask):
    assert (sum(flows.link_mask(mask, (8, 12), index) for index in range(8)) == 1).all()
    with pytest.raises(nelsa.InputError, match=r"such as \[4, 8\] or \[8, 8\]"):
        nelsa.create("sampler", "gauge-flow", lattice=u1((6, 8)), mask=mask)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(("mask", "period"), [("checkerboard", 2), ("stripes", 2), ("tiled", 8)])
def test_site_masks_reach_every_site(mask, period, shape):
    assert sum(flows.site_mask(mask, shape, index) for index in range(period)).all()


def test_the_conditioner_is_a_plain_periodic_convolutional_network():
    visible, sites = np.random.default_rng(0).random((2, 30)) < 0.6, np.array([0, 7, 29])
    conditioner = scramble(Conditioner((6, 5), visible, sites, 2, SMALL))
    features = torch.randn(60, 3)
    images = (features * torch.from_numpy(visible).view(-1, 1)).T.reshape(3, 2, 6, 5)
    for index, (weight, dilation) in enumerate(zip(conditioner.weights, SMALL.dilation, strict=True)):
        padded = functional.pad(
            functional.leaky_relu(images) if index else images, [dilation] * 4, "circular"
        )
        kernel = weight[:, :-1].unflatten(1, (3, 3, -1)).permute(0, 3, 1, 2)
        images = functional.conv2d(padded, kernel, weight[:, -1], dilation=dilation)
    expected = images.flatten(2)[:, :, sites].permute(1, 2, 0).flatten(1)
    assert torch.allclose(conditioner(features), expected, atol=1e-5)


@pytest.mark.parametrize("transform", TRANSFORMS, ids=named)
def test_transforms_stay_finite_in_float32_with_wild_parameters(transform):
    edges = torch.tensor([-3.0, 3.0, -math.pi, math.pi, 0.0, -1e-8, 50.0, -50.0]).repeat(500)
    x = torch.cat([3 * torch.randn(20_000), edges]).requires_grad_()
    parameters = (10 * torch.randn(transform.size, len(x))).requires_grad_()
    for direction in (transform.forward, transform.inverse):
        y, log_slope = direction(x, parameters)
        found = [y, log_slope, *torch.autograd.grad((y + log_slope).sum(), (x, parameters))]
        assert all(each.isfinite().all() for each in found)


@pytest.mark.parametrize("transform", TRANSFORMS[2:], ids=named)
def test_maps_of_the_circle_are_smooth_across_the_seam(transform):
    seam = torch.tensor([math.pi, -math.pi, math.pi + 2e-7, -math.pi - 2e-7, 3 * math.pi, math.pi - 1e-6])
    y, log_slope = transform.forward(seam, torch.randn(transform.size, 1).expand(-1, len(seam)))
    assert toolkit.wrap(y - y[0]).abs().max() < 1e-4
    assert (log_slope - log_slope[0]).abs().max() < 1e-3


@pytest.mark.parametrize("transform", TRANSFORMS, ids=named)
def test_inverses_have_the_right_derivatives(transform):
    y = torch.randn(6).double().requires_grad_()
    parameters = torch.randn(transform.size, 6).double().requires_grad_()
    assert torch.autograd.gradcheck(transform.inverse, (y, parameters))


def test_a_composed_flow_of_the_fourier_layer_alone_solves_the_free_field(rng):
    lattice = phi4((8, 6), mu2=0.1, lam=0)
    flow = nelsa.Flow(nelsa.Noise(lattice.space), [flows.FourierScaling(lattice)])
    target = nelsa.Target.of(lattice)
    nelsa.fit(flow, target, nelsa.create("gradient", "path", sampler=flow), rng, steps=200, batch=64)
    x, log_q = flow.sample(1000, target, rng)
    log_w = target.log_weight(lattice.terms(x), log_q)
    assert log_w.std() < 0.1
    assert float(log_w.exp().mean().log()) == pytest.approx(
        lattice.exact(target.at)["log_z"], abs=4 * 0.1 / 1000**0.5
    )


@pytest.mark.parametrize("coupling", ["spline", "ncp"])
@pytest.mark.physics
def test_a_gauge_flow_learns_the_exact_log_z(make_run, coupling):
    sampler = {"name": "gauge-flow", "coupling": coupling, "layers": 8}
    run = make_run(lattice={"name": "u1", "beta": 1.5}, sampler=sampler, train={"steps": 80})
    assert_agrees(run.result, run.lattice.exact(run.at))
    assert run.result.diagnostics["ess"] > 0.2


def test_affine_layers_refuse_angles():
    with pytest.raises(nelsa.InputError, match="spline-flow"):
        nelsa.create("sampler", "affine-flow", lattice=xy())


@pytest.mark.parametrize(("fading", "jumps"), [(flows.coupling.FADING, False), (0.0, True)])
def test_a_rotating_layer_does_not_jump_where_the_other_angles_cancel(monkeypatch, fading, jumps):
    monkeypatch.setattr(flows.coupling, "FADING", fading)
    active = np.array([True, False, True, False])
    layer = scramble(flows.Coupling(xy((4,)), active, flows.CircularSpline(5), SMALL, True, True)).double()
    before, after = layer(
        torch.tensor([[0.7, 0.3, -2, 0.3 - math.pi + gap] for gap in (-1e-6, 1e-6)]).double()
    )[0]
    assert (toolkit.wrap(after - before).abs().max() > 1e-4) == jumps
