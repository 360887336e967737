"""Walkers, starts that are not thermalised, and copies of samples."""

import h5py
import numpy as np
import pytest

import nelsa
from ensembles import log_density, model_of
from importing import CRITICAL, FREE, RING, SMALL, import_file, imported, refusal
from oracles import assert_agrees


@pytest.fixture(scope="module")
def paths():
    """64 thermalised walkers of 200 steps."""
    model, random = model_of(SMALL), np.random.default_rng(0)
    return model.walk(model.draw(64, random), 200, random).astype(np.int8)


@pytest.mark.parametrize("container", ["npy", "h5"])
@pytest.mark.parametrize(
    "laid_out",
    [
        lambda x: x.reshape(64, 200, 4, 4),
        lambda x: x.swapaxes(0, 1),
        lambda x: x.swapaxes(0, 1).reshape(-1, 4, 4),
    ],
    ids=["walkers first", "steps first", "interleaved"],
)
def test_walkers_become_separate_chains(paths, laid_out, container):
    np.save("data.npy", laid_out(paths))
    with h5py.File("data.h5", "w") as file:
        file["configurations"] = laid_out(paths)
    run = import_file(SMALL, f"data.{container}")
    assert np.array_equal(run.configurations().reshape(paths.shape), paths)
    model = model_of(SMALL)
    by_walker = model.action(paths.reshape(-1, 16)).reshape(64, -1).mean(1) / (0.4 * 16)
    assert run.result["energy"].error == pytest.approx(by_walker.std() / 8, rel=0.3)
    assert_agrees(run.result, {"energy": model.truth["energy"]})


def test_interleaved_walkers_that_cannot_be_untangled_are_withheld(paths):
    assert "64 walkers take turns" in refusal(imported(SMALL, paths.swapaxes(0, 1).reshape(-1, 16)[:-1]))


def test_axes_that_are_both_correlated_are_refused(paths):
    sliding = paths[0][np.add.outer(np.arange(100), np.arange(100))]
    with pytest.raises(nelsa.InputError, match="unclear which counts walkers and which steps"):
        imported(SMALL, sliding)


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.physics
def test_walkers_from_random_starts_must_be_thermalised(random, flat):
    model = model_of(CRITICAL)
    x = model.walk(model.disordered(150, random), 150, random)
    assert "each of the 150 walkers" in refusal(imported(CRITICAL, x.reshape(-1, 64) if flat else x))


def test_a_model_so_cold_that_it_is_never_excited_is_not_blamed(random):
    x = random.choice([-1, 1], (1500, 1)).repeat(16, 1)
    assert imported(SMALL | {"beta": 1.3}, x).ensemble().findings.rejections == []


def test_a_chain_with_log_q_is_not_taken_for_independent_draws(paths):
    x = paths.reshape(-1, 16)
    assert "omit log_q" in refusal(imported(SMALL, x, log_density(model_of(SMALL), x)))


@pytest.mark.parametrize("lattice", [SMALL, CRITICAL, FREE], ids=str)
@pytest.mark.parametrize("copied", ["in a row", "tiled", "shuffled", "bootstrapped"])
@pytest.mark.physics
def test_copies_never_shrink_the_errors(random, lattice, copied):
    x = model_of(lattice).draw(2000, random)
    name = "abs_magnetization"
    if copied == "in a row":
        once, thrice = (imported(lattice, each).result[name] for each in (x, x.repeat(3, 0)))
        assert thrice.error == pytest.approx(once.error, rel=0.2)
    else:
        tiled = np.tile(x, (3, 1))
        copies = {
            "tiled": tiled,
            "shuffled": random.permutation(tiled),
            "bootstrapped": random.choice(x, 2000),
        }
        assert "not all new" in refusal(imported(lattice, copies[copied]))


def test_a_tiny_lattice_may_repeat_its_states_but_not_its_history(random):
    model = model_of(SMALL | {"shape": [2, 2]})
    x = model.draw(5000, random)
    assert_agrees(imported(model.recipe, x).result, {"energy": model.truth["energy"]})
    assert "not all new" in refusal(imported(model.recipe, np.tile(x, (2, 1))))


@pytest.mark.parametrize("lattice", [SMALL, SMALL | {"shape": [2, 2]}, RING], ids=str)
def test_imports_are_pooled_unless_they_share_samples(random, lattice):
    model = model_of(lattice)
    x = model.draw(5000, random)
    first, second, overlapping = (imported(lattice, each) for each in (x[:2500], x[2500:], x[1500:4000]))
    assert_agrees(nelsa.estimate([first, second])[0], {"energy": model.truth["energy"]})
    with pytest.raises(nelsa.InputError, match="share samples"):
        nelsa.estimate([first, overlapping])


def test_shared_samples_are_found_in_any_order_and_with_no_configurations_kept(random):
    x = model_of(SMALL).draw(4000, random)
    whole = imported(SMALL, x)
    for part in (
        imported(SMALL, random.permutation(x)[:1500]),
        imported(SMALL, x[999:], configurations=False),
    ):
        with pytest.raises(nelsa.InputError, match="share samples"):
            nelsa.estimate([whole, part])


def test_a_run_is_not_pooled_with_an_import_of_its_own_samples(make_run):
    run = make_run(sample={"n": 5000})
    nelsa.export(run, "own.npz")
    with pytest.raises(nelsa.InputError, match="share samples"):
        nelsa.estimate([run, import_file(SMALL, "own.npz")])
