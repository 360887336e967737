"""Gauge-equivariant layers of SU(N) links, against autograd and gauge transformations."""

import numpy as np
import pytest
import torch

import nelsa
from nelsa.toolkit import TiledReplicas
from nelsa_samplers.flows.spectral import tree_stages
from nelsa_samplers.sequential.smearing import STRONGEST, generators, smeared, smearing_program


def model(N, shape):
    return nelsa.create("lattice", "yang-mills", N=N, shape=shape, beta=2.0)


def random_links(lattice, n, seed=0):
    return lattice.space.canonical(lattice.space.random(n, torch.Generator().manual_seed(seed)).double())


def random_flow(lattice):
    flow, rng = nelsa.create("sampler", "gauge-flow", lattice=lattice), torch.Generator().manual_seed(1)
    for weight in flow.parameters():
        weight.data = 0.2 * torch.randn(weight.shape, generator=rng)
    return flow.requires_grad_(False)


def layer_of(kind, lattice):
    if kind == "smearing":
        return lambda x: smeared(lattice, x, torch.tensor(STRONGEST / lattice.links.staples.shape[1]))
    return torch.nn.Sequential(*random_flow(lattice).listed)[kind == "closing"]


def gauge_transformed(lattice, x):
    u, g = lattice.space.matrices(x), lattice.space.matrices(random_links(lattice, len(x), 7))[:, 0]
    turned = [g @ u[:, axis] @ g.roll(-1, 1 + axis).mH for axis in range(u.shape[1])]
    return lattice.space.from_matrices(torch.stack(turned, 1))


@pytest.mark.parametrize("N", [2, 3])
@pytest.mark.parametrize("kind", ["tree", "closing", "smearing"])
def test_a_layer_is_equivariant_and_has_the_jacobian_of_autograd(kind, N):
    lattice = model(N, [2, 3])
    space, layer, x = lattice.space, layer_of(kind, lattice), random_links(lattice, 1)
    (y, log_det), basis = layer(x), torch.tensor(generators(N))
    assert abs(log_det) > 1e-2
    torch.testing.assert_close(layer(gauge_transformed(lattice, x)), (gauge_transformed(lattice, y), log_det))

    # Each copy of the configuration gives one row of the Jacobian, in the algebra.
    size = lattice.links.count * len(basis)
    steps = torch.zeros(size, 2, 2, 3, len(basis), dtype=torch.float64, requires_grad=True)
    turn = torch.linalg.matrix_exp(torch.einsum("...a,aij->...ij", steps + 0j, basis))
    moved = space.matrices(layer(space.from_matrices(turn @ space.matrices(x)))[0])
    components = torch.einsum("...ij,aij->...a", moved @ space.matrices(y).mH, basis.conj()).real
    (jacobian,) = torch.autograd.grad(components.flatten(1).trace(), steps)
    assert float(jacobian.flatten(1).logdet()) == pytest.approx(float(log_det), abs=1e-6)


@pytest.mark.parametrize("N", [2, 3])
def test_the_density_of_a_flow_is_that_of_its_draws_in_any_gauge(N):
    lattice = model(N, [3, 4])
    flow, target = random_flow(lattice), nelsa.Target.of(lattice)
    x, log_q = flow.sample(64, target, torch.Generator().manual_seed(0))
    assert lattice.space.contains(x.numpy()).all()
    assert log_q.std() > 0.1
    for each in (x, gauge_transformed(lattice, x.double())):
        torch.testing.assert_close(flow.log_prob(each, target), log_q, atol=5e-3, rtol=0)
    assert flow.log_prob(lattice.space.ordered(), target).isfinite().all()


@pytest.mark.parametrize("shape", [[2, 2], [2, 5], [7, 4]])
def test_no_stage_of_the_tree_changes_a_finished_plaquette(shape):
    links, finished = model(2, shape).links, []
    for link, side in tree_stages(links):
        finished += links.staple_plaquettes[link, side].tolist()
        assert not set(finished) & set(links.staple_plaquettes[link, 1 - side])
    assert sorted(finished) == list(range(1, links.volume))


@pytest.mark.parametrize(
    ("N", "shape"), [(2, [3, 2, 4]), pytest.param(3, [2, 3, 2, 4], marks=pytest.mark.physics)]
)
def test_smearing_in_lanes_is_that_in_torch(N, shape):
    lattice = model(N, shape)
    x, target = random_links(lattice, 16), nelsa.Target.of(lattice)
    rho = STRONGEST / lattice.links.staples.shape[1]
    update = nelsa.create("sampler", "heat-bath", lattice=lattice).update(16)
    replicas = TiledReplicas(update.encode(x), np.ones(16), np.ones(16), 16)
    replicas.cool(smearing_program(lattice, 2.0), np.ones(2), np.full(16, rho), torch.Generator())
    y, log_det = smeared(lattice, x, torch.tensor(rho))
    change = target.action(lattice.terms(y)) - target.action(lattice.terms(x))
    np.testing.assert_allclose(update.decode(replicas.states()), y, atol=2e-6)
    np.testing.assert_allclose(replicas.accepted, log_det, atol=1e-5)
    np.testing.assert_allclose(replicas.actions, change, atol=1e-4)


def test_gauge_flow_refuses_what_it_cannot_do():
    with pytest.raises(nelsa.InputError, match="two dimensions"):
        nelsa.create("sampler", "gauge-flow", lattice=model(2, [4, 4, 4]))
    with pytest.raises(nelsa.InputError, match="for U"):
        nelsa.create("sampler", "gauge-flow", lattice=model(2, [4, 4]), rectangles=True)
