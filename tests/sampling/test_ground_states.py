"""The search for a ground state, against an exact minimum."""

import numpy as np
import pytest

import nelsa

LENGTH, WIDTH = 60, 8


def strip_minimum(lattice, h):
    """By dynamic programming over the states of one row after another."""
    rows = 1 - 2 * (np.arange(2**WIDTH)[:, None] >> np.arange(WIDTH) & 1)
    couplings = np.zeros((LENGTH * WIDTH,) * 2)
    np.add.at(couplings, tuple(np.sort(lattice.geometry.bonds).T), lattice.geometry.strengths)
    blocks, least = couplings.reshape(LENGTH, WIDTH, LENGTH, WIDTH), np.zeros(len(rows))
    for row in range(LENGTH):
        if row:
            least = (least[:, None] - rows @ blocks[row - 1, :, row] @ rows.T).min(0)
        least = least - (rows @ blocks[row, :, row] * rows).sum(1) - h * rows.sum(1)
    return least.min()


@pytest.mark.thorough
@pytest.mark.parametrize("h", [0.0, 0.3])
def test_recombination_finds_the_ground_state_that_a_short_annealing_misses(h):
    lattice = {"name": "spin-glass", "shape": [LENGTH, WIDTH], "boundary": ["open", "periodic"]}
    recipe = {"seed": 1, "lattice": lattice | {"beta": 5, "h": h}, "sample": {"n": 2, "reference": False}}
    short = {"name": "sequential", "moves": 64, "population": 16}
    plain, searched = (nelsa.run(recipe | {"sampler": short | {"generations": k}}, f"{k}.h5") for k in (0, 2))
    exact = strip_minimum(plain.model.lattice, h)
    assert plain.result.diagnostics["lowest_energy"] > exact + 1
    assert searched.result.diagnostics["lowest_energy"] == pytest.approx(exact, abs=1e-9)


@pytest.mark.parametrize(
    ("lattice", "lowest"), [({"shape": [5, 5]}, -50), ({"shape": [1]}, -1), ({"shape": [3, 3], "J": 0}, 0)]
)
def test_the_search_takes_models_whose_states_all_agree(lattice, lowest):
    sampler = {"name": "sequential", "generations": 1}
    recipe = {"seed": 1, "lattice": {"name": "ising", "beta": 0.1} | lattice, "sampler": sampler}
    run = nelsa.run(recipe | {"sample": {"n": 2, "reference": False}}, "run.h5")
    assert run.estimate(unchecked=True).diagnostics["lowest_energy"] == lowest


def test_the_search_refuses_other_variables():
    potts = nelsa.create("lattice", "potts", shape=[3, 3], q=3, beta=1)
    with pytest.raises(nelsa.InputError, match=r"two states\. Omit `generations`"):
        nelsa.create("sampler", "sequential", lattice=potts, generations=1)
