import numpy as np
import pytest
import torch

import nelsa
from nelsa.sampling import multispin
from nelsa.sampling.multispin import MultispinChains, SignedBonds, instances_in_a_vector
from oracles import all_configurations, ising_hamiltonian

SAMPLES = 1500


def glass(seed=0, **settings):
    usual = {"shape": [3, 3], "beta": 0.8, "distribution": "bimodal"}
    return nelsa.create("lattice", "spin-glass", seed=seed, **usual | settings)


def pulls(rungs, **settings):
    """Of each instance's energy on each rung, from the scatter of blocks."""
    ladder = np.geomspace(1, 0.4, rungs)
    lattices = [glass(seed, **settings) for seed in range(instances_in_a_vector(4, rungs))]
    rng = torch.Generator().manual_seed(0)
    chains = MultispinChains(lattices[0], [*map(SignedBonds.of, lattices)], ladder, 4, 1, rng)
    chains.advance(1, 200, 0)
    found = []
    for lattice, x in zip(lattices, chains.advance(SAMPLES, 8, rungs), strict=True):
        bonds = lattice.geometry.bonds.tolist(), lattice.geometry.strengths
        levels = ising_hamiltonian(all_configurations(lattice.space.shape), *bonds)
        p = np.exp(-np.outer(lattice.couplings["beta"] * ladder, levels))
        blocks = ising_hamiltonian(x.flatten(0, 2), *bonds).reshape(rungs, 60, -1).mean(2)
        found.append((blocks.mean(1) - p @ levels / p.sum(1)) / blocks.std(1, ddof=1) * 60**0.5)
    return np.array(found)


@pytest.mark.parametrize(
    ("rungs", "settings"),
    [
        (8, {}),
        (1, {}),
        (11, {}),
        (20, {}),
        pytest.param(8, {"shape": [2, 2, 3], "beta": 0.5}, marks=pytest.mark.physics),
        pytest.param(8, {"shape": [2, 3], "geometry": "honeycomb"}, marks=pytest.mark.physics),
        pytest.param(8, {"shape": [8]}, marks=pytest.mark.physics),
    ],
)
def test_every_rung_of_every_instance_has_its_exact_energy(rungs, settings):
    found = pulls(rungs, **settings)
    assert abs(found).max() < 4.5
    assert abs(found.mean()) < 4 / len(found) ** 0.5


def test_a_ladder_that_exchanges_too_readily_is_caught(monkeypatch):
    tables = multispin._ladder_tables
    monkeypatch.setattr(
        multispin, "_ladder_tables", lambda *given: (tables(*given)[0], tables(*given)[1] / 2)
    )
    assert abs(pulls(8)).max() > 6


def test_chances_keep_their_digits_however_small_they_are():
    costs = np.array([9.0, 1.0, 1e-3])
    digits = multispin._ladder_tables(costs, 8, 4)[0]
    bits = digits[..., None] >> np.arange(3) & 1
    chances = np.tensordot(0.5 ** np.arange(1, len(digits) + 1), bits, 1)
    assert chances[:2] == pytest.approx(np.exp(-np.outer([4, 2], costs)), rel=1e-3, abs=0)


@pytest.mark.parametrize(
    "settings",
    [
        {"distribution": "gaussian"},
        {"h": 0.1},
        {"boundary": "open"},
        {"shape": [1, 4]},
        {"beta": 0},
        {"dilution": 0.5},
    ],
)
def test_other_actions_are_left_to_the_usual_sweeps(settings):
    assert SignedBonds.of(glass()) is not None
    assert SignedBonds.of(glass(**settings)) is None
