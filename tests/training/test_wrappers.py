"""A network inside a strategy's sampler inherits and settles as it would alone."""

import pytest
import torch

import nelsa
from nelsa import toolkit
from toys import ising, scramble

STRATEGIES = {
    "symmetrize": {},
    "population": {"size": 2},
    "range": {"beta": [0.1, 0.5], "degree": 3},
    "multicanonical": {},
}


def network(lattice, name="multiscale"):
    with toolkit.seeded_initialisation(0):
        return nelsa.create("sampler", name, lattice=lattice)


def wrapped(name, sampler, lattice, **settings):
    wired = {"lattice": lattice, "sampler": sampler, "new_sampler": lambda: network(lattice)}
    return nelsa.create("strategy", name, **wired, **STRATEGIES[name] | settings).wrap(sampler)


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_wrapped_network_inherits_from_a_smaller_lattice_as_a_bare_one_does(name, rng):
    small, large = ising((4, 4)), ising((8, 8))
    bare, teacher = network(large), scramble(network(small))
    bare.inherit(teacher)
    ours, theirs = wrapped(name, network(large), large), wrapped(name, teacher, small)
    if name == "population":
        theirs.listed[1].load_state_dict(teacher.state_dict())
    ours.inherit(theirs)
    x, target = large.space.random(20, rng), nelsa.Target.of(large)
    assert torch.allclose(ours.log_prob(x, target), bare.log_prob(x, target), atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_wrapped_network_settles_the_same_share_of_its_weights(name):
    def share(sampler):
        settled = set(toolkit.settled(sampler))
        sizes = [(weight.numel(), weight in settled) for weight in sampler.parameters()]
        return sum(size for size, held in sizes if held) / sum(size for size, _ in sizes)

    lattice = ising((8, 8))
    assert 0 < share(network(lattice)) == pytest.approx(share(wrapped(name, network(lattice), lattice)))


@pytest.mark.parametrize("sampler", ["multiscale", "made"])
def test_a_network_for_part_of_a_range_inherits_the_density_at_each_coupling(sampler, rng):
    lattice = ising((4, 4))
    wide = scramble(wrapped("range", network(lattice, sampler), lattice))
    narrow = wrapped("range", network(lattice, sampler), lattice, beta=[0.3, 0.45], degree=5)
    narrow.inherit(wide)
    x = lattice.space.random(20, rng)
    for beta in (0.3, 0.41):
        target = nelsa.Target(lattice, lattice.couplings | {"beta": beta})
        assert torch.allclose(narrow.log_prob(x, target), wide.log_prob(x, target), atol=1e-3, rtol=0)


def test_a_population_that_restarts_a_member_keeps_the_weights_that_are_held(rng, monkeypatch):
    monkeypatch.setattr("nelsa_training.strategies.population.PRETRAINING_STEPS", 2)
    lattice = ising((8, 8), beta=0.1)
    first = network(lattice)
    strategy = nelsa.create(
        "strategy", "population", lattice=lattice, sampler=first, new_sampler=lambda: network(lattice), size=2
    )
    sampler = scramble(strategy.wrap(first), 0.003)
    held = {weight.requires_grad_(False): weight.clone() for weight in toolkit.settled(sampler)}
    gradient = nelsa.create("gradient", "reinforce", sampler=sampler)
    nelsa.fit(sampler, nelsa.Target.of(lattice), gradient, rng, strategies=[strategy], steps=2, batch=16)
    assert strategy.rounds_done == 1
    assert len(held) == 2 * len(first.settled()) > 0
    assert all(torch.equal(weight, before) for weight, before in held.items())
