"""The contract of a Density, checked on every registered one that takes discrete models."""

import numpy as np
import pytest
import torch

import nelsa
from oracles import all_configurations, chi_square_p, slope_ratio
from toys import Tabulated, fitting, ising, scramble

DENSITIES = fitting(nelsa.Density, ising())
SPIN_ONE = np.array([-1, 0, 1])
LATTICES = {
    "square": lambda: ising((4, 4), 0.3),
    "odd antiferromagnet": lambda: ising((3, 5), 0.3, J=-1),
    "field": lambda: ising((3, 4), 0.3, h=0.4),
    "open": lambda: ising((4, 3), 0.3, boundary="open"),
    "cylinder": lambda: ising((2, 6), 0.3, boundary=["periodic", "open"]),
    "chain": lambda: ising((11,), 0.3),
    "cube": lambda: ising((2, 2, 3), 0.2),
    "strip": lambda: ising((1, 7), 0.3, h=0.2),
    "one site": lambda: ising((1,), 0.3, h=0.5),
    "interchangeable": lambda: Tabulated((3, 3), [0, 0, 0], -0.6 * np.eye(3)),
    "mirrored": lambda: Tabulated((2, 4), [0.3, 0, 0.3], -0.3 * np.outer(SPIN_ONE, SPIN_ONE)),
    "no symmetry": lambda: Tabulated((4, 2), [0.3, 0, -0.2], [[0, 0.1, 0.5], [0.1, -0.3, 0], [0.5, 0, 0.2]]),
    "lattice gas": lambda: Tabulated((3, 3), [0, 0.4], [[0, 0], [0, -0.7]]),
}


@pytest.fixture(params=DENSITIES)
def name(request):
    return request.param


def prepared(name, model):
    lattice = LATTICES[model]()
    return scramble(nelsa.create("sampler", name, lattice=lattice)), nelsa.Target.of(lattice)


@torch.no_grad()
def probabilities(sampler, target):
    space = target.lattice.space
    every = all_configurations(space.shape, space.values)
    return torch.cat([sampler.log_prob(part, target) for part in every.split(8192)]).exp().numpy()


@pytest.mark.parametrize("model", LATTICES)
def test_q_sums_to_one_and_draws_follow_it(name, model, rng):
    sampler, target = prepared(name, model)
    q = probabilities(sampler, target)
    assert q.sum() == pytest.approx(1, abs=1e-5)
    x, log_q = sampler.sample(60_000, target, rng)
    assert chi_square_p(x, q, target.lattice.space.values) > 1e-4
    assert log_q.dtype == torch.float64
    assert torch.allclose(log_q[:500], sampler.log_prob(x[:500], target), atol=2e-4, rtol=0)


def test_the_chi_square_test_catches_a_small_bias(rng):
    sampler, target = prepared("multiscale", "field")
    x = sampler.sample(60_000, nelsa.Target(target.lattice, target.at, scale=1.1), rng).x
    assert chi_square_p(x, probabilities(sampler, target)) < 1e-4


@pytest.mark.parametrize("shape", [(15, 15), (6, 20), (5, 6, 7)])
def test_sampled_density_stays_current(name, shape, rng):
    lattice = ising(shape)
    sampler = nelsa.create("sampler", name, lattice=lattice)
    for n, beta in [(1, 0.4), (70, 0.4), (3, 0.6)]:
        scramble(sampler, 0.02)
        target = nelsa.Target(lattice, lattice.couplings | {"beta": beta})
        x, log_q = sampler.sample(n, target, rng)
        assert x.shape == (n, *shape)
        assert torch.allclose(log_q, sampler.log_prob(x.contiguous(), target), atol=1e-3, rtol=0)


@pytest.mark.parametrize("model", ["field", "interchangeable", "mirrored"])
def test_gradient_matches_finite_differences(name, model, rng):
    sampler, target = prepared(name, model)
    x, log_q = sampler.training_sample(200, target, rng, explore=0.3)
    assert slope_ratio(sampler, target, x, log_q, 1e-3) == pytest.approx(1, rel=0.02)


@pytest.mark.parametrize("model", ["square", "interchangeable", "mirrored"])
def test_multiscale_has_the_symmetry_between_states_built_in(model, rng):
    sampler, target = prepared("multiscale", model)
    x = target.lattice.space.random(50, rng)
    relabellings = [s for s in target.lattice.symmetries() if s.exact and not s.name.startswith("shift")]
    assert relabellings
    for symmetry in relabellings:
        assert torch.allclose(
            sampler.log_prob(symmetry.apply(x), target), sampler.log_prob(x, target), atol=2e-4
        )
