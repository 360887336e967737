"""Chains of gauge fields: exact values in two dimensions, and other programs' values in more."""

import math

import numpy as np
import pytest
import torch

import nelsa
from nelsa import toolkit
from nelsa.runtime.streams import generator
from nelsa.sampling.chains import Chain
from nelsa_models.common.wilson_flow import WilsonFlow

physics = pytest.mark.physics


def model(N, shape, beta, **settings):
    return nelsa.create("lattice", "yang-mills", N=N, shape=shape, beta=beta, **settings)


def walked(lattice, name, n, count=1, at=None, **settings):
    """`n` samples of each of `count` chains."""
    sampler = nelsa.create("sampler", name, lattice=lattice, thermalization=100, **settings)
    target, rng = nelsa.Target(lattice, lattice.couplings | (at or {})), generator(0)
    return Chain(sampler, count=count).thermalized(target, rng).advance(n, target, rng)


def pull(series, expected, its_error=0.0):
    series = np.asarray(series)
    error = math.sqrt(2 * toolkit.integrated_time(series) * series.var() / len(series))
    return abs(series.mean() - expected) / math.hypot(error, its_error)


def pulls(lattice, x):
    found = lattice.measure(x, lattice.terms(x), lattice.couplings)
    return [
        pull(found[name], exact) for name, exact in lattice.exact(lattice.couplings).items() if name in found
    ]


@pytest.mark.parametrize(
    ("name", "N", "shape", "beta", "count"),
    [
        ("heat-bath", 2, [4, 4], 2.7, 1),
        ("heat-bath", 2, [3, 2], 0.3, 16),
        pytest.param("heat-bath", 3, [8, 4], 8.0, 1, marks=physics),
        pytest.param("heat-bath", 3, [3, 3], 60.0, 16, marks=physics),
        pytest.param("heat-bath", 3, [2, 3], 0.0, 16, marks=physics),
        pytest.param("metropolis", 2, [3, 4], 9.0, 16, marks=physics),
        pytest.param("metropolis", 3, [4, 4], 5.0, 1, marks=physics),
        pytest.param("tempering", 3, [4, 3], 12.0, 1, marks=physics),
        pytest.param("hmc", 2, [4, 4], 2.7, 1, marks=physics),
        pytest.param("hmc", 3, [4, 3], 8.0, 1, marks=physics),
    ],
)
def test_chains_give_the_exact_values_of_two_dimensions(name, N, shape, beta, count):
    lattice = model(N, shape, beta)
    assert max(pulls(lattice, walked(lattice, name, 6000 if count == 1 else 2000, count))) < 4


def test_a_heat_bath_with_a_slightly_wrong_weight_would_be_caught(monkeypatch):
    lattice = model(2, [4, 4], 2.7)
    monkeypatch.setattr(lattice, "plaquette_coupling", lambda at: 1.03 * at["beta"])
    assert max(pulls(lattice, walked(lattice, "heat-bath", 6000))) > 4


@pytest.mark.parametrize(
    ("name", "count"), [("heat-bath", 1), ("heat-bath", 16), pytest.param("hmc", 1, marks=physics)]
)
@pytest.mark.parametrize("group", [pytest.param("u1", marks=physics), "su2"])
def test_a_defect_has_its_own_coupling(name, count, group):
    """With one plaquette at zero coupling, all plaquettes of a two-dimensional torus are independent."""
    shape, marked = [4, 4], np.arange(16) == 6

    def made(shape):
        return (
            model(2, shape, 2.0) if group == "su2" else nelsa.create("lattice", "u1", shape=shape, beta=2.0)
        )

    lattice = toolkit.WithDefect(made(shape), marked)
    lattice.moved_to({"beta": 2.0, "defect": 0.3})
    traces = lattice.traces(walked(lattice, name, 3000 // count, count, {"defect": 0.0}).double())
    assert pull(traces[6], 0) < 4
    assert pull(traces[~marked].mean(0), made([16, 16]).exact({"beta": 2.0})["plaquette"]) < 4


@pytest.mark.parametrize("N", [2, pytest.param(3, marks=physics)])
def test_links_stay_in_the_group_and_the_kernel_follows_the_action(N):
    lattice, rng = model(N, [3, 2], 4.0), generator(0)
    update, target = (
        nelsa.create("sampler", "heat-bath", lattice=lattice).update(16),
        nelsa.Target.of(lattice),
    )
    x = lattice.space.random(16, rng)
    replicas = toolkit.TiledReplicas(update.encode(x), np.ones(16), np.ones(16), 16)
    replicas.actions = target.action(lattice.terms(x)).numpy()
    replicas.run([update.program(target)], toolkit.Stretch(1, 16, spacing=5000), rng)
    x = update.decode(replicas.states())
    assert torch.allclose(x, lattice.space.canonical(x), atol=1e-6)
    assert np.allclose(replicas.actions, target.action(lattice.terms(x)), atol=2e-3)


def test_trajectories_are_reversible_and_their_error_is_of_second_order():
    lattice, rng = model(3, [4, 3, 4, 4], 5.7), generator(0)
    tiles, x = toolkit.LinkTiles.of(lattice.links, 3), lattice.space.random(1, rng)
    strengths, target = (
        tiles.strengths(lattice.plaquette_couplings(lattice.couplings)),
        nelsa.Target.of(lattice),
    )

    def energy(links, momenta):
        return (
            target.action(lattice.terms(tiles.untiled(links, 1))) + tiles.overlaps(momenta, momenta)[:1] / 2
        )

    errors = []
    for count in (10, 20):
        stages = np.array([[1, 0.5, 1], *[[1, 1, 1]] * (count - 1), [1, 0.5, 0]]) * [1, 1 / count, 1 / count]
        links = tiles.tiled(x)
        momenta = tiles.momenta(links, generator(1))
        before = energy(links, momenta)
        tiles.integrate(links, momenta, strengths, stages[..., None])
        errors.append(float(energy(links, momenta) - before))
        tiles.integrate(links, -momenta, strengths, stages[..., None])
        assert torch.allclose(tiles.untiled(links, 1), x, atol=2e-5)
    assert errors[0] / errors[1] == pytest.approx(4, 0.05)


@physics
@pytest.mark.parametrize(
    ("name", "settings", "plaquette", "error"),
    [
        ("heat-bath", {"N": 2, "shape": [10] * 4, "beta": 1}, 0.24320, 5e-5),
        ("heat-bath", {"N": 2, "shape": [10] * 4, "beta": 2}, 0.50133, 12e-5),
        ("hmc", {"N": 2, "shape": [6] * 4, "beta": 1}, 0.24320, 5e-5),
        ("heat-bath", {"shape": [8] * 3, "beta": 2}, 0.8068, 6e-4),
        ("heat-bath", {"shape": [6] * 4, "beta": 0.9}, 0.4690, 6e-4),
        ("metropolis", {"shape": [6] * 4, "beta": 0.9}, 0.4690, 6e-4),
        ("hmc", {"shape": [8] * 3, "beta": 2}, 0.8068, 6e-4),
    ],
)
def test_plaquettes_agree_with_other_programs(name, settings, plaquette, error):
    """The values are from urbach/su2."""
    lattice = nelsa.create("lattice", "yang-mills" if "N" in settings else "u1", **settings)
    assert pull(lattice.traces(walked(lattice, name, 300)).mean(0), plaquette, error) < 4


def test_a_sampler_of_two_dimensions_refuses_more_and_is_not_the_default():
    for lattice in (model(2, [2, 2, 2], 1.0), nelsa.create("lattice", "u1", shape=[2] * 4, beta=1.0)):
        with pytest.raises(nelsa.InputError, match="two dimensions"):
            nelsa.create("sampler", "plaquette", lattice=lattice)
        nelsa.create("sampler", lattice.defaults()["sampler"], lattice=lattice)


@pytest.mark.parametrize("name", ["heat-bath", "hmc"])
@pytest.mark.parametrize("extent", [4, 6, 8, 16])
def test_a_default_draw_has_enough_samples_and_a_small_file(name, extent):
    lattice = model(3, [extent] * 4, 6.0)
    sample = nelsa.create("sampler", name, lattice=lattice).defaults()["sample"]
    assert sample["n"] >= 1000
    assert sample.get("configurations", True) * sample["n"] * 4 * lattice.space.size <= 5e8


@physics
def test_a_frozen_charge_is_withheld(tmp_path):
    lattice = {"name": "yang-mills", "N": 2, "shape": [4] * 4, "beta": 3.5, "flow_time": 0.5}
    result = nelsa.run(
        {"seed": 1, "lattice": lattice, "sampler": "heat-bath", "sample": {"n": 400}}, tmp_path / "run.h5"
    ).result
    assert result["charge_squared"].value is None
    assert "frozen" in " ".join([*result.reasons, result["charge_squared"].reason])


def test_the_checks_of_a_stored_chain_flow_no_configuration(tmp_path, monkeypatch):
    """A flow of a large lattice takes seconds, and the images under ten symmetries would each need one."""
    lattice = {"name": "yang-mills", "N": 2, "shape": [2] * 4, "beta": 1, "flow_time": 0.25}
    recipe = {"seed": 1, "lattice": lattice, "sampler": "heat-bath", "sample": {"n": 300}}
    nelsa.run(recipe, tmp_path / "run.h5")
    monkeypatch.delattr(WilsonFlow, "measure")
    run = nelsa.open(tmp_path / "run.h5")
    assert run.result.n == 300
    (centre,) = (each for each in run.ensemble().probes() if each.symmetry == "centre0")
    before, after = centre.sources.measured, centre.images.measured
    assert torch.equal(before["flowed_energy"], after["flowed_energy"])
    assert torch.allclose(before["polyakov_loop"], -after["polyakov_loop"], atol=1e-5)
