"""Updates move batches of replicas with their own couplings, and any of them serves every driver."""

import math

import numpy as np
import pytest
import torch
from nelsa_unit_vectors.model import Magnet, Sphere

import nelsa
from importing import imported, refusal
from nelsa import testing, toolkit
from oracles import all_configurations, assert_agrees, chi_square_p, enumerate_ising, heisenberg_ring
from toys import Tilted, ising, phi4, schwinger, u1, xy

pytestmark = pytest.mark.usefixtures("exact_values_hidden")


class Triples(nelsa.Lattice):
    """Three states on a ring, with a term of three sites, which no local action can state."""

    reweightable = ("beta",)

    def __init__(self, *, beta: float = 0.6):
        super().__init__(nelsa.Discrete([5], (-1, 0, 1)), {"beta": beta})

    def terms(self, x):
        return {"triples": (x * x.roll(1, 1) * x.roll(2, 1)).double().sum(1) + x[:, 0]}

    def action(self, terms, at):
        return -at["beta"] * terms["triples"]

    def measure(self, x, terms, at):
        return dict(terms)


class FlipOne(nelsa.Update):
    def move(self, x, targets, rng):
        sites = torch.randint(x[0].numel(), (len(x),), generator=rng)
        offered = x * (1 - 2 * torch.eye(x[0].numel(), dtype=torch.int8)[sites]).view(x.shape)
        before, after = (targets.action(targets.lattice.terms(each)) for each in (x, offered))
        accepted = after - before < torch.empty(len(x)).exponential_(generator=rng)
        return torch.where(accepted.view(-1, *[1] * (x.dim() - 1)), offered, x)


class PluginChain(nelsa.MarkovChain):
    def __init__(self, lattice: nelsa.Local):
        super().__init__()

    def update(self, replicas):
        return FlipOne()


BATCHES = {
    "spins": (lambda: ising((2, 3), 0.3, h=0.2), {"h": -0.3}, ["metropolis", "wolff"]),
    "triples": (Triples, {"beta": -0.4}, ["metropolis"]),
    "field": (lambda: phi4((3,), mu2=-2, lam=20), {"mu2": 1}, ["metropolis", "wolff", "hmc"]),
    "angles": (lambda: xy((2, 2), 0.6), {"beta": 0.2}, ["metropolis", "wolff", "hmc"]),
    "links": (lambda: u1((2, 2), 0.8), {"beta": 0.2}, ["metropolis", "hmc"]),
    "matter": (lambda: schwinger((2, 2), 0.6, 0.3), {"beta": 0.1}, ["metropolis"]),
    "sphere": (lambda: Magnet(shape=[3], beta=1.2), {"beta": 0.3}, ["metropolis", "hmc"]),
}


@pytest.mark.sweep
@pytest.mark.parametrize(("model", "name"), [(k, name) for k, case in BATCHES.items() for name in case[2]])
def test_each_replica_follows_its_own_target(model, name, rng):
    make, changes, _ = BATCHES[model]
    lattice, copies = make(), 1500
    own, space = nelsa.Target.of(lattice), lattice.space
    targets = [own, nelsa.Target(lattice, own.at, 0.25), nelsa.Target(lattice, own.at | changes)]
    update = nelsa.create("sampler", name, lattice=lattice).update(3 * copies)
    # From far out on a quartic wall, hybrid Monte Carlo with a step that suits the bulk would never return.
    x = space.scaled(space.random(3 * copies, rng), 0.5)
    x = x.double() if x.is_floating_point() else x
    for step in range(40):
        x = update.move(x, nelsa.Targets(targets, copies), rng)
        if step < 10:
            update.adapt(1.0, copies)
    plain = space.scaled(space.random(100_000, rng), 1.5)
    plain_terms, pulls = lattice.terms(plain), np.empty((3, 3))
    for row, part in enumerate(x.split(copies)):
        seen = torch.stack([each.action(lattice.terms(part)) for each in targets], 1)
        values = torch.stack([each.action(plain_terms) for each in targets], 1)
        for column, target in enumerate(targets):
            w = target.log_weight(plain_terms, space.log_random(plain, 1.5)).softmax(0)
            variance = seen.var(0) / copies + w.square() @ (values - w @ values).square()
            pulls[row, column] = ((seen.mean(0) - w @ values).abs() / variance.sqrt()).max()
    # Each part is also told from the targets of the others.
    assert pulls.diagonal().max() < 4 < min(pulls[0, 1], pulls[0, 2], pulls[1, 0], pulls[2, 0])


@pytest.mark.physics
def test_metropolis_on_the_whole_action_follows_the_distribution(rng):
    target, states = nelsa.Target.of(Triples()), all_configurations((5,), (-1, 0, 1))
    x = nelsa.create("sampler", "metropolis", lattice=target.lattice).sample(10_000, target, rng).x[::5]
    for scale, follows in ((1, True), (0.75, False)):
        p = (-scale * target.action(target.lattice.terms(states))).softmax(0)
        assert (chi_square_p(x, p, (-1, 0, 1)) > 1e-4) == follows


@pytest.mark.thorough
def test_a_bare_discrete_model_gets_a_reference_chain(install):
    run = nelsa.run({"seed": 1, "lattice": install(Triples), "sampler": "metropolis", "sample": {"n": 3000}})
    assert run.result.verdict == "ok"
    assert run.ensemble().reference(run.at) is not None


@pytest.mark.sweep
@pytest.mark.parametrize("tempered", [False, True])
def test_a_plugin_s_update_runs_as_a_chain_and_under_tempering(install, tempered):
    lattice, choice = ising((2, 2), 0.3, h=0.2), install(PluginChain, "sampler")
    settings = {"updates": choice, "replicas": 3} if tempered else {}
    chain = nelsa.create("sampler", "tempering" if tempered else "plugin", lattice=lattice, **settings)
    testing.check_chain(chain, lattice, 6000)


@pytest.mark.parametrize("name", ["plugin", "metropolis", "wolff"])
def test_annealing_with_any_update_gives_the_ratio_of_partition_functions(install, name, rng):
    install(PluginChain, "sampler")
    lattice, n = ising((3, 3), 0.4, h=0.1), 4000
    update = nelsa.create("sampler", name, lattice=lattice).update(n)
    path = (nelsa.Targets([nelsa.Target(lattice, lattice.couplings, s)], n) for s in np.linspace(0, 1, 200))
    w = toolkit.anneal(update, lattice.space.random(n, rng), path, rng)[1].exp() * 2**9
    exact = math.exp(enumerate_ising((3, 3), 0.4, h=0.1)["log_z"])
    assert abs(w.mean() - exact) < 4 * w.std() / n**0.5 < 0.1 * exact


def test_the_checks_of_a_lattice_cover_a_curved_space(monkeypatch):
    monkeypatch.setattr(Magnet, "exact", lambda _, at: heisenberg_ring(4, at["beta"]))
    lattice = Magnet(shape=[4], beta=0.7)
    testing.check_lattice(lattice)
    monkeypatch.setattr(Sphere, "geodesic", lambda self, x, v: (self.canonical(x + v), v))
    with pytest.raises(AssertionError, match="no tangent"):
        testing.check_lattice(lattice)


def test_an_import_on_a_curved_space_is_tested_against_its_model(install, rng):
    model, space = install(Magnet) | {"shape": [4], "beta": 0.7}, Sphere((4,))
    x = space.random(20_000, rng)
    log_q = space.log_random(x).numpy()
    assert_agrees(imported(model, x, log_q).result, heisenberg_ring(4, 0.7))
    assert imported(model, x, log_q - 1).result["log_z"].value is None
    assert "do not follow the declared model" in refusal(imported(model, x))
    with pytest.raises(nelsa.InputError, match="takes unit vectors"):
        imported(model, 1.1 * x)


def test_tempering_takes_a_field_with_no_local_action():
    assert nelsa.create("sampler", "tempering", lattice=Tilted((3,))).updates.name == "hmc"
