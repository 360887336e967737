"""The correlation function and the structure factor, against sums over all states."""

import json

import numpy as np
import pytest
from scipy.special import softmax

import nelsa
from crystals import Crystal, spin_vectors
from oracles import all_configurations

CASES = {
    "honeycomb": ("ising", {"shape": [3, 2], "geometry": "honeycomb", "J": -1.0}),
    "seam": ("ising", {"shape": [4, 3], "boundary": ["antiperiodic", "open"]}),
    "clock": ("clock-model", {"shape": [3, 2], "q": 4, "geometry": "triangular", "dilution": 0.2, "seed": 1}),
}


def exact_products(run, beta):
    """<v_i . v_j>, and the crystal."""
    settings, q = run.recipe.lattice.settings, run.lattice.space.q
    crystal = Crystal(**settings)
    occupied = np.ones(crystal.volume) if run.lattice.occupied is None else run.lattice.occupied
    v = (
        spin_vectors(run.recipe.lattice.name, q)[all_configurations((crystal.volume,), range(q))]
        * occupied[:, None]
    )
    p = softmax(beta * np.einsum("nic,ij,njc->n", v, crystal.couplings(), v, optimize=True))
    return np.einsum("n,nic,njc->ij", p, v, v, optimize=True), crystal


def pulls(run, found, beta):
    products, crystal = exact_products(run, beta)
    waves = np.exp(1j * found.structure_factor.points @ crystal.positions.T)
    factor = np.einsum("...i,ij,...j->...", waves, products, waves.conj()).real / crystal.volume
    function, size = [], crystal.volume // np.prod(crystal.shape)
    for step, (start, end) in zip(found.function.points, found.sublattices, strict=True):
        # How many times each pair's separation goes round each axis.
        gaps = crystal.positions[start::size, None] + step - crystal.positions[end::size]
        laps = gaps @ np.linalg.inv(crystal.vectors) / crystal.shape
        signs = np.power(crystal.signs, abs(laps.round())).prod(-1) * (abs(laps - laps.round()) < 1e-6).all(
            -1
        )
        function.append((signs * products[start::size, end::size]).sum() / np.count_nonzero(signs))
    curves = (found.structure_factor, factor), (found.function, function)
    return np.concatenate([((curve.value - exact) / curve.error).ravel() for curve, exact in curves])


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("case", "sampler"), [("honeycomb", "multiscale"), ("seam", "wolff"), ("clock", "sequential")]
)
def test_they_agree_with_enumeration_also_at_another_beta_and_the_test_can_tell(case, sampler, make_run):
    name, settings = CASES[case]
    run = make_run(lattice={"name": name, "beta": 0.5, **settings}, sampler=sampler, sample={"n": 40_000})
    own, moved = nelsa.correlations(run), nelsa.correlations(run.path, beta=0.44)
    assert abs(pulls(run, own, 0.5)).max() < 4 < abs(pulls(run, own, 0.44)).max()
    assert abs(pulls(run, moved, 0.44)).max() < 4
    assert own.radial.points[:2].tolist() == [0, 1]


@pytest.mark.thorough
def test_a_ring_of_unit_vectors_decays_by_the_langevin_function(make_run):
    lattice = {"name": "heisenberg", "shape": [40], "beta": 2.0}
    radial = nelsa.correlations(make_run(lattice=lattice, sampler="heat-bath", sample={"n": 20_000})).radial
    exact = (1 / np.tanh(2) - 1 / 2) ** radial.points
    assert abs((radial.value - exact) / radial.error).max() < 4
    assert radial.error.max() < 0.003


@pytest.mark.thorough
def test_a_chain_in_one_orientation_of_stripes_gives_none_and_tempering_gives_both(make_run):
    lattice = {"name": "ising", "shape": [8, 8], "beta": 1.6, "J2": -0.7}
    found = nelsa.correlations(make_run(lattice=lattice, sampler="tempering", sample={"n": 20_000}))
    factor = found.structure_factor
    for place in (0, 4), (4, 0):
        assert factor.points[place].tolist() == pytest.approx(np.pi * np.sign(place))
        assert abs(factor.value[place] - 32) < 4 * factor.error[place] < 16
    stuck = nelsa.correlations(make_run(lattice=lattice, sampler="metropolis", sample={"n": 2000}))
    assert stuck.verdict == "unreliable"
    assert np.isnan(stuck.structure_factor.value).all()
    assert json.dumps(stuck.as_dict(), allow_nan=False)


def test_the_command_prints_them_and_refuses_what_has_none(cli, make_run):
    run = make_run(lattice={"name": "ising", "shape": [4, 4], "beta": 0.3}, sampler="wolff")
    assert "distance" in cli("correlations", run.path).out
    assert json.loads(cli("correlations", run.path, "--json").out)["radial"]["value"][0] == pytest.approx(1)
    for lattice in {"name": "u1", "shape": [4, 4]}, {"name": "spin-glass", "shape": [6], "model": "sk"}:
        with pytest.raises(nelsa.InputError, match="on a grid"):
            nelsa.correlations(make_run(lattice=lattice | {"beta": 0.3}, sampler="metropolis"))
