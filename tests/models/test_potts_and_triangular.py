import itertools
from collections import Counter

import numpy as np
import pytest
import torch

import nelsa
from nelsa_models.ising_exact import torus_density_of_states
from oracles import (
    all_configurations,
    assert_agrees,
    grid_bonds,
    ising_hamiltonian,
    thermodynamic,
    thermodynamics,
)

TRIANGULAR = [(1, 0), (0, 1), (1, 1)]
SAMPLERS = ["multiscale", "van", "made", "metropolis", "wolff", "tempering"]


def assert_matches(run, expected):
    names = thermodynamic(run.result)
    assert len(names) >= 7
    assert_agrees(run.result, {name: expected[name] for name in names})


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(("shape", "q", "J"), [((3, 3), 3, 1.0), ((2, 4), 4, -1.0)])
@pytest.mark.physics
def test_potts_matches_enumeration(make_run, sampler, shape, q, J):
    x = all_configurations(shape, range(q)).flatten(1).numpy()
    hamiltonian = -J * sum(x[:, i] == x[:, j] for i, j in grid_bonds(shape))
    m = (q * np.max([(x == state).mean(1) for state in range(q)], 0) - 1) / (q - 1)
    run = make_run(lattice={"name": "potts", "shape": shape, "q": q, "J": J, "beta": 0.9}, sampler=sampler)
    assert_matches(run, thermodynamics(hamiltonian, m, 0.9, x.shape[1]))


@pytest.mark.sweep
@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(("J", "h", "periodic"), [(-1.0, 0.3, True), (0.4, 0.0, False)])
def test_triangular_ising_matches_enumeration(make_run, sampler, J, h, periodic):
    x = all_configurations((3, 4)).flatten(1).numpy()
    hamiltonian = ising_hamiltonian(x, grid_bonds((3, 4), periodic, TRIANGULAR), J, h)
    model = {"shape": [3, 4], "beta": 0.6, "J": J, "h": h, "geometry": "triangular"}
    run = make_run(lattice=model | {"boundary": "periodic" if periodic else "open"}, sampler=sampler)
    assert_matches(run, thermodynamics(hamiltonian, x.mean(1), 0.6, 12))
    assert run.result["energy"].exact is None


@pytest.mark.parametrize("shape", [(4, 4), (3, 5)])
def test_exact_density_of_states_matches_enumeration(shape):
    energies = ising_hamiltonian(all_configurations(shape), grid_bonds(shape))
    assert torus_density_of_states(*shape) == Counter(energies.astype(int).tolist())


@pytest.mark.parametrize(
    ("name", "settings"), [("potts", {"q": 3, "random_field": 0.7}), ("ising", {"h": 0.3, "dilution": 0.2})]
)
def test_the_entropy_of_a_site_is_that_of_the_actions_of_its_states(name, settings, rng):
    lattice = nelsa.create("lattice", name, shape=[3, 4], beta=0.8, **settings)
    target, x, entropies = nelsa.Target.of(lattice), lattice.space.random(5, rng), []
    for one, site in itertools.product(x, range(12)):
        changed = one.flatten().repeat(lattice.space.q, 1)
        changed[:, site] = torch.tensor(lattice.space.values)
        actions = target.action(lattice.terms(changed.view(-1, 3, 4)))
        entropies.append(torch.distributions.Categorical(logits=-actions).entropy().item())
    assert lattice.site_entropy(x, target) == pytest.approx(sum(entropies) / len(entropies))
