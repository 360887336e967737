"""The exact conditional of a real field, where its potential is far from a Gaussian."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

import nelsa
from nelsa.lanes import TensorNoise
from nelsa_samplers.multiscale import quartic
from nelsa_samplers.multiscale.quartic import QuarticSite


@pytest.mark.parametrize("components", [1, 2, 5])
@pytest.mark.parametrize(("depth", "strength"), [(3, 1.5), (1e7, 0.0), (1e7, 0.8), (1e7, 400)])
def test_draws_follow_the_density_however_deep_the_well(components, depth, strength, rng, monkeypatch):
    # Even in the shallow well, many draws then come by each of the two ways.
    monkeypatch.setattr(quartic, "MOST_PROPOSALS", 1)
    site, n = QuarticSite(nelsa.FieldAction(0, -2 * depth, depth), components, 600), 4000
    along = -torch.ones(components) / components**0.5
    pull = (strength * along)[None, :, None].expand(1, -1, n)
    drawn = site.tabulated().draw(pull, TensorNoise(rng))
    site.redraw_failures(pull, drawn, rng)
    v = drawn[0].double().numpy()
    lengths = np.linalg.norm(v, axis=0)
    cosines = (along.numpy() @ v / lengths).clip(-1, 1)

    # The joint density of the length and the angle to the pull, on a grid.
    r = np.linspace(max(0, 1 - 4 / depth**0.5), 1 + 4 / depth**0.5, 801)[:, None]
    angle = np.linspace(0, math.pi, 2 if components == 1 else 801)
    density = np.exp(strength * (r * np.cos(angle) - 1) - depth * (r**2 - 1) ** 2) * r ** (components - 1)
    density *= np.sin(angle) ** max(0, components - 2)

    def fits(values, grid, marginal):
        below = np.append(0, (marginal[1:] + marginal[:-1]).cumsum())
        return stats.kstest(values, lambda x: np.interp(x, grid, below / below[-1])).pvalue > 1e-4

    assert fits(lengths, r[:, 0], density.sum(1))
    if components == 1:
        assert stats.binomtest((cosines > 0).sum(), n, density[:, 0].sum() / density.sum()).pvalue > 1e-4
    else:
        assert fits(np.arccos(cosines), angle, density.sum(0))
        across = v - np.outer(along, along) @ v
        assert (abs(across.mean(1)) < 4.5 * across.std(1) / n**0.5).all()


@pytest.mark.parametrize("components", [1, 2, 3])
def test_the_normaliser_of_a_deep_well_is_that_of_laplaces_method(components):
    depth = 1e8
    site = QuarticSite(nelsa.FieldAction(0, -2 * depth, depth), components, 2e10).tabulated()
    for strength in (3.3e5, 4.1e7, 2e8):
        v, pull = torch.zeros(2, 1, components, 1, dtype=torch.float64)
        pull[0, 0] = strength
        r = np.roots([4 * depth, 0, -4 * depth, -strength]).real.max()
        curvatures = [depth * (12 * r**2 - 4), *[strength / r] * (components - 1)]
        expected = (
            strength * r - depth * (r**4 - 2 * r**2) + np.log(math.tau / np.array(curvatures)).sum() / 2
        )
        assert -float(site.log_prob(pull, v)) == pytest.approx(expected, abs=1e-4, rel=0)


@pytest.mark.parametrize(
    "couplings", [{"mu2": -1e4, "lam": 1e-6}, {"mu2": -4, "lam": 1e-6, "components": 2}], ids=str
)
@pytest.mark.physics
def test_a_run_in_a_very_deep_well_ends_and_shows_no_number(make_run, couplings):
    lattice = {"name": "phi4", "shape": [4, 4]} | couplings
    run = make_run(lattice=lattice, train={"steps": 3, "batch": 64}, sample={"n": 300, "reference": False})
    assert run.result.verdict == "unreliable"


def test_a_well_beyond_floating_point_is_refused(make_run):
    with pytest.raises(nelsa.InputError, match="Raise the quartic coupling"):
        make_run(lattice={"name": "phi4", "shape": [4, 4], "mu2": -1e4, "lam": 1e-30})
