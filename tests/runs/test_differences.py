import shutil
from pathlib import Path

import numpy as np
import pytest

import nelsa
from oracles import assert_agrees, grid_bonds, transfer_log_z
from stops import ISING, small


def log_z(shape, beta, seam=1):
    """`seam` is the factor on the bonds that cross the boundary of the first axis."""
    bonds, volume = grid_bonds(shape), int(np.prod(shape))
    crossing = [k < volume and j < i for k, (i, j) in enumerate(bonds)]
    return transfer_log_z(volume, bonds, beta * np.where(crossing, seam, 1))


def made(name, sampler="multiscale", seed=1, n=20_000, steps=100, **lattice):
    return nelsa.run(small(sampler, n, seed, lattice=ISING | lattice, train={"steps": steps}), name)


@pytest.mark.physics
def test_the_tension_and_the_ratio_agree_with_the_transfer_matrix(cli):
    shape = [6, 4]
    periodic, twisted, cut = (
        made(f"{edge}.h5", "sequential", n=6000, shape=shape, beta=0.55, boundary=[edge, "periodic"])
        for edge in ("periodic", "antiperiodic", "open")
    )
    for beta in (0.55, 0.3):
        gap = log_z(shape, beta, -1) - log_z(shape, beta)
        expected = {"log_z_difference": gap, "z_ratio": np.exp(gap), "interface_tension": -gap / 4}
        assert_agrees(found := nelsa.log_z_difference(twisted, periodic, at={"beta": beta}), expected)
        assert found["log_z_difference"].error < 0.05
    (backwards,) = cli("difference", "periodic.h5", "antiperiodic.h5", "--at", "beta=0.3", "--json").results
    assert backwards["observables"]["interface_tension"] == vars(found["interface_tension"])
    surface = (log_z(shape, 0.55) - log_z(shape, 0.55, 0)) / 8
    assert_agrees(nelsa.log_z_difference(cut, periodic), {"surface_free_energy": surface})
    for other in (
        nelsa.log_z_difference(twisted, cut),
        nelsa.log_z_difference(twisted, periodic, reference_at={"beta": 0.5}),
    ):
        assert list(other.observables) == ["log_z_difference", "z_ratio"]


@pytest.mark.thorough
def test_an_area_is_in_units_of_the_distance_between_neighbours():
    runs = [
        made(
            f"{edge}.h5",
            "sequential",
            n=4000,
            shape=[3, 2],
            geometry="honeycomb",
            boundary=[edge, "periodic"],
        )
        for edge in ("antiperiodic", "periodic")
    ]
    found = nelsa.log_z_difference(*runs)
    assert found["interface_tension"].value == pytest.approx(-found["log_z_difference"].value / (2 * 3**0.5))


def test_shared_samples_are_allowed_for():
    run = made("a.h5", steps=30)
    paired = nelsa.log_z_difference(run, at={"beta": 0.401})["log_z_difference"]
    assert abs(paired.value - log_z([4, 4], 0.401) + log_z([4, 4], 0.4)) < 4 * paired.error
    assert paired.error < run.result["log_z"].error / 4
    assert paired.exact == pytest.approx(log_z([4, 4], 0.401) - log_z([4, 4], 0.4))
    longer = nelsa.open(shutil.copy("a.h5", "b.h5")).sample(5000)
    overlapping = nelsa.log_z_difference(longer, run)["log_z_difference"]
    assert overlapping.error == pytest.approx(run.result["log_z"].error + longer.result["log_z"].error)
    assert "share some" in overlapping.reason


def test_it_is_withheld_with_either_ln_z_and_refused_for_a_chain(cli):
    made("good.h5", steps=60), made("chain.h5", "wolff", n=500)
    far = cli("difference", "good.h5", "--reference-at", "J=-5", "--json")
    assert far.status == 3
    assert all(each["value"] is None for each in far.results[0]["observables"].values())
    unchecked = nelsa.log_z_difference("good.h5", at={"J": -5}, unchecked=True)
    assert unchecked["log_z_difference"].value is not None
    assert "gives no ln Z" in cli("difference", "good.h5", "chain.h5").err
    assert "nothing to compare" in cli("difference", "good.h5", Path("good.h5").absolute()).err


@pytest.mark.physics
def test_errors_match_the_scatter_for_equal_seeds_and_for_one_run():
    pulls = []
    for seed in range(30):
        Path(str(seed)).mkdir()
        one, other = (
            made(f"{seed}/{edge}.h5", "sequential", seed, 4000, boundary=[edge, "periodic"])
            for edge in ("antiperiodic", "periodic")
        )
        cases = [
            (nelsa.log_z_difference(one, other), log_z([4, 4], 0.4, -1)),
            (nelsa.log_z_difference(other, at={"beta": 0.42}), log_z([4, 4], 0.42)),
            (nelsa.log_z_difference(other, at={"beta": 0.3}), log_z([4, 4], 0.3)),
        ]
        found = [(each["log_z_difference"], exact - log_z([4, 4], 0.4)) for each, exact in cases]
        pulls.append([(each.value - exact) / each.error for each, exact in found])
    assert np.sqrt(np.mean(np.square(pulls), 0)) == pytest.approx([1] * 3, abs=3 / 60**0.5)
