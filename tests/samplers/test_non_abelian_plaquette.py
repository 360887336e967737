"""`plaquette` for SU(N), against character sums that come from determinants of Bessel functions."""

import math

import numpy as np
import pytest
import torch
from scipy.special import ive

import nelsa
from nelsa.testing import check_density
from nelsa_samplers.plaquette.non_abelian.groups import SU3
from nelsa_samplers.plaquette.non_abelian.weight import Characters, Envelope


def coefficients(N, beta):
    """exp(-beta) c_r / d_r, and how often each r occurs in its product with the adjoint."""
    p, q = np.indices((150, 1) if N == 2 else (30, 30)).reshape(2, -1)
    if N == 2:
        return 2 * ive(p + 1, beta) / beta, p > 0
    rows, i = np.stack([p + q, q, 0 * q], 1)[..., None], np.arange(3)
    bessel = ive(np.arange(200), beta / 3)
    total = sum(np.linalg.det(bessel[abs(rows - i[:, None] + i + k)]) for k in range(-80, 40))
    return total / ((p + 1) * (q + 1) * (p + q + 2) / 2), 1 * (p > 0) + (q > 0)


def exact(N, beta, volume):
    """ln Z, the plaquette, and <|tr Polyakov loop|^2>."""

    def log_z(beta):
        c = coefficients(N, beta)[0]
        return volume * (beta + math.log(c[0])) + math.log(((c / c[0]) ** volume).sum())

    c, adjoints = coefficients(N, beta)
    slope = (log_z(beta + 1e-3) - log_z(beta - 1e-3)) / 2e-3
    return log_z(beta), slope / volume, 1 + np.average(adjoints, weights=(c / c[0]) ** volume)


def drawn(N, shape, beta, n):
    lattice = nelsa.create("lattice", "yang-mills", N=N, shape=shape, beta=beta)
    sampler, target = nelsa.create("sampler", "plaquette", lattice=lattice), nelsa.Target.of(lattice)
    return sampler, target, *sampler.sample(n, target, torch.Generator().manual_seed(0))


def pulls(lattice, x, log_w):
    """Of ln Z, each plaquette, and a Polyakov loop along each axis."""
    log_z, plaquette, loop = exact(lattice.N, lattice.couplings["beta"], lattice.links.volume)
    w, u = (log_w - log_z).exp(), lattice.space.matrices(x.double())
    lines = [torch.eye(lattice.N, dtype=u.dtype)] * 2
    for axis, links in enumerate((u[:, 0, :, 1], u[:, 1, 1])):
        for link in links.unbind(1):
            lines[axis] = lines[axis] @ link
    loops = torch.stack(lines).diagonal(0, -2, -1).sum(-1).abs().square()
    gaps = torch.vstack([w - 1, w * (lattice.traces(x.double()) - plaquette), w * (loops - loop)])
    return (gaps.mean(1) / gaps.std(1) * len(x) ** 0.5).abs()


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.physics)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("N", "shape", "beta", "n"),
    [
        (2, [2, 2], 5.0, 10_000),
        (2, [5, 3], 2.7, 3000),
        (2, [2, 3], 100.0, 3000),
        slow(3, [3, 2], 12.0, 3000),
        slow(3, [3, 5], 5.0, 2000),
        slow(2, [2, 2], 3.0, 500_000),
        slow(2, [7, 9], 400.0, 10_000),
        slow(3, [2, 2], 8.0, 200_000),
        slow(3, [3, 4], 40.0, 10_000),
        slow(3, [12, 12], 200.0, 1000),
    ],
)
def test_weighted_draws_give_the_exact_values(N, shape, beta, n):
    _, target, x, log_q = drawn(N, shape, beta, n)
    assert target.lattice.space.contains(x[:200].numpy()).all()
    assert pulls(target.lattice, x, target.log_weight(target.lattice.terms(x), log_q)).max() < 4


def test_the_comparison_catches_draws_without_their_weights():
    _, target, x, _ = drawn(2, [2, 2], 5.0, 10_000)
    assert pulls(target.lattice, x, torch.full((len(x),), exact(2, 5.0, 4)[0] + 1e-3))[1:].max() > 4


@pytest.mark.parametrize(("N", "shape", "beta"), [(2, [2, 3], 1.5), slow(3, [2, 2], 2.5)])
def test_contract(N, shape, beta):
    sampler, target, *_ = drawn(N, shape, beta, 1)
    check_density(sampler, target.lattice)


@pytest.mark.parametrize(
    ("N", "shape", "beta"), [(2, [5, 3], 2.7), slow(3, [4, 3], 12.0), slow(3, [2, 2], 9.0)]
)
def test_the_density_is_gauge_invariant(N, shape, beta):
    sampler, target, x, log_q = drawn(N, shape, beta, 20)
    space = target.lattice.space
    g = space.matrices(space.random(20, torch.Generator().manual_seed(1)))[:, 0]
    u = torch.stack([g @ space.matrices(x)[:, axis] @ g.roll(-1, 1 + axis).mH for axis in (0, 1)], 1)
    assert torch.allclose(sampler.log_prob(space.from_matrices(u), target), log_q, atol=1e-4, rtol=0)
    assert sampler.log_prob(space.ordered(), target).isfinite().all()


@pytest.mark.parametrize("N", [2, slow(3)])
def test_links_are_uniform_at_beta_zero(N):
    _, target, x, log_q = drawn(N, [3, 2], 0.0, 2000)
    assert log_q.abs().max() < 1e-12
    assert (target.lattice.traces(x).mean(1).abs() < 4 * 0.5 / 2000**0.5).all()
    assert abs(x.mean(0)).max() < 4.5 * 0.5 / 2000**0.5


@pytest.mark.parametrize(("N", "beta"), [(2, 0.3), (2, 300.0), (3, 0.3), (3, 30.0)])
def test_characters(N, beta):
    found, expected = Characters(N, beta), coefficients(N, beta)[0].reshape(150 if N == 2 else 30, -1)
    assert found.log_norm == pytest.approx(beta + math.log(expected[0, 0]), abs=1e-10)
    assert np.allclose(found.ratios[:9, :9], expected[:9, :9] / expected[0, 0], atol=1e-10, rtol=0)


@pytest.mark.parametrize("beta", [0.0, 6.0, 1000.0])
def test_the_envelope_lies_above_the_density(beta):
    envelope, rng = Envelope.of(3, beta), np.random.default_rng(0)
    cells = rng.integers(len(envelope.edges) - 1, size=(2, 100_000))
    angles = rng.uniform(envelope.edges[cells], envelope.edges[cells + 1])
    z = np.exp(1j * np.vstack([angles, -angles.sum(0)]))
    density = abs(z - np.roll(z, 1, 0)).prod(0) ** 2 * np.exp(beta / 3 * (z.real - 1).sum(0))
    assert (density <= envelope.ceilings.reshape(len(envelope.edges) - 1, -1)[*cells] + 1e-300).all()


def test_the_rotation_follows_its_weight():
    rates, rng = np.array([[0, 1.0, 0.4], [1.0, 0, 3.0], [0.4, 3.0, 0]]), np.random.default_rng(0)
    found = abs(np.array([SU3().mixing(rates, rng) for _ in range(2000)])) ** 2
    haar = abs(np.linalg.qr(rng.normal(size=(50_000, 3, 3, 2)) @ [1, 1j]).Q) ** 2
    expected = np.average(haar, 0, np.exp(-(haar * rates).sum((1, 2))))
    assert (abs(found.mean(0) - expected) < 4.5 * found.std(0) / 2000**0.5).all()


@pytest.mark.parametrize(
    ("shape", "beta", "message"), [([2, 2], 900.0, "from 0 to 174"), ([2, 2, 2], 1.0, "two dimensions")]
)
def test_refusals(shape, beta, message):
    with pytest.raises(nelsa.InputError, match=message):
        drawn(3, shape, beta, 1)
