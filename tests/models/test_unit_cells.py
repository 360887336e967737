"""Unit cells from a recipe, the patterns of order, and what is refused."""

import numpy as np
import pytest
import torch

import nelsa
from crystals import Crystal
from oracles import all_configurations, enumerate_ising, transfer_log_z

HONEYCOMB = {"vectors": [[1, 0], [-0.5, 0.866]], "sites": [[0, 0], [0.333, 0.667]]}
SQUARE = [[1, 0], [0, 1]]


def ising(**settings):
    return nelsa.create("lattice", "ising", **{"shape": [4, 4], "beta": 0.3} | settings)


@pytest.mark.parametrize(
    ("geometry", "axes", "neighbours"),
    [
        ("square", 1, [2, 2, 2]),
        ("square", 2, [4, 4, 4]),
        ("cubic", 3, [6, 12, 8]),
        ("cubic", 4, [8, 24, 32]),
        ("triangular", 2, [6, 6, 6]),
        ("honeycomb", 2, [3, 6, 3]),
        ("kagome", 2, [4, 4, 6]),
        ("bcc", 3, [8, 6, 12]),
        ("fcc", 3, [12, 6, 24]),
        (HONEYCOMB, 2, [3, 6, 3]),
    ],
)
def test_each_site_has_the_textbook_number_of_neighbours(geometry, axes, neighbours):
    lattice = ising(shape=[3] * axes, geometry=geometry, J2=0.1, J3=0.1)
    for (_, bonds), expected in zip(lattice.shells.values(), neighbours, strict=True):
        assert set(np.bincount(lattice.geometry.bonds[bonds.rows].ravel())) == {expected}


@pytest.mark.parametrize("seed", range(8))
def test_random_grids_have_the_bonds_that_distances_give(seed):
    rng = np.random.default_rng(seed)
    geometry, axes = [("honeycomb", 2), ("kagome", 2), ("bcc", 3), ("square", 3)][seed % 4]
    settings = {"geometry": geometry, "shape": rng.integers(1, 5, axes).tolist(), "J2": 0.3, "J3": -0.2}
    settings["boundary"] = rng.choice(["periodic", "antiperiodic", "open"], axes).tolist()
    lattice = ising(**settings)
    x = lattice.space.random(5, torch.Generator().manual_seed(seed))
    s = x.flatten(1).double().numpy()
    expected = -np.einsum("ni,ij,nj->n", s, Crystal(**settings).couplings(), s)
    assert lattice.total_energy(lattice.terms(x), lattice.couplings).numpy() == pytest.approx(expected)


def test_a_cell_typed_with_few_digits_is_the_named_lattice():
    typed, named = ising(geometry=HONEYCOMB).geometry, ising(geometry="Honeycomb").geometry
    assert np.array_equal(typed.bonds, named.bonds)
    assert typed.lattice_momentum(0) == pytest.approx(named.lattice_momentum(0), rel=2e-3)


def test_listed_bonds_have_their_own_strengths_and_survive_in_the_run_file(make_run):
    cell = {"Vectors": SQUARE, "bonds": [{"offset": [-1, 0]}, {"offset": [0, 1], "strength": -0.4}]}
    run = nelsa.open(make_run(lattice={"geometry": cell, "beta": 0.5}).path)
    sites = np.arange(16).reshape(4, 4)
    bonds = [pair for axis in (0, 1) for pair in zip(sites.flat, np.roll(sites, 1, axis).flat, strict=True)]
    found = run.result["log_z"]
    assert abs(found.value - transfer_log_z(16, bonds, np.repeat([0.5, -0.2], 16))) < 4 * found.error
    assert run.lattice.order.wavevectors.tolist() == [[0, 0.5]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"geometry": "hexagonal"}, "honeycomb"),
        ({"geometry": "fcc"}, "takes 3 extents"),
        ({"shape": [2] * 5}, "at most 4"),
        ({"geometry": {"sites": [[0, 0]]}}, "vectors' is missing"),
        ({"geometry": {"vectors": SQUARE, "basis": [[0, 0]]}}, "unknown key 'basis'"),
        ({"geometry": {"vectors": [[1, 0], [2, 0]]}}, "linearly independent"),
        ({"geometry": {"vectors": [[1, 0, 0], [0, 1, 0]]}}, "needs 2 numbers"),
        ({"geometry": {"vectors": SQUARE, "sites": [[0, 0], [1.5, 0]]}}, "outside the cell"),
        ({"geometry": {"vectors": SQUARE, "sites": [[0, 0], [0, 0]]}}, "at one place"),
        ({"geometry": {"vectors": [[1, 0], [0, 1.5]]}}, "separate parts"),
        ({"geometry": {"vectors": [[1, 0], [0, 1.01]]}}, "more digits"),
        ({"geometry": {"vectors": SQUARE, "bonds": [{"sites": [0, 1]}]}}, "site that is missing"),
        ({"geometry": {"vectors": SQUARE, "bonds": [{"offset": [1]}]}}, "needs 2 whole numbers"),
        ({"geometry": {"vectors": SQUARE, "bonds": [{"offset": [0, 0]}]}}, "to itself"),
        ({"geometry": {"vectors": SQUARE, "bonds": [{"offset": [1, 0]}, {"offset": [-1, 0]}]}}, "repeats"),
        ({"wavevectors": [[3.14159, 0]]}, "0.5 is pi"),
        ({"wavevectors": [[0.5]]}, "needs 2 numbers"),
        ({"dilution": 1.0}, "less than 1"),
    ],
)
def test_a_bad_lattice_gets_one_clear_message(settings, message):
    with pytest.raises(nelsa.InputError, match=message):
        ising(**settings)


def test_a_potts_model_has_no_antiperiodic_boundary():
    with pytest.raises(nelsa.InputError, match="no opposite"):
        nelsa.create("lattice", "potts", shape=[4], beta=1, q=3, boundary="antiperiodic")


@pytest.mark.parametrize(
    ("settings", "wavevectors"),
    [
        ({"J2": -0.4}, [[0, 0]]),
        ({"J2": -0.6}, [[0, 0.5], [0.5, 0]]),
        ({"J": -1, "shape": [5, 5], "boundary": "open"}, [[0.5, 0.5]]),
        ({"J": -1, "shape": [6, 6], "geometry": "triangular"}, [[1 / 3, 1 / 3]]),
        ({"wavevectors": [[0.333, 0]], "shape": [6, 6]}, [[1 / 3, 0]]),
    ],
)
def test_the_order_is_that_which_the_bonds_favour(settings, wavevectors):
    assert ising(**settings).order.wavevectors == pytest.approx(np.array(wavevectors))


def test_a_neel_state_is_fully_ordered_and_a_flat_band_has_no_order(make_run):
    lattice = ising(geometry="honeycomb", J=-1)
    x = torch.tensor([1, -1], dtype=torch.int8).expand(1, 4, 4, 2)
    assert lattice.measure(x, lattice.terms(x), lattice.couplings)["order_squared"].item() == 1
    flat = make_run(lattice={"geometry": "kagome", "J": -1, "shape": [5, 5]}, sampler="metropolis")
    assert not {"order_squared", "correlation_length"} & flat.result.observables.keys()


@pytest.mark.parametrize("J", [1.0, -1.0])
@pytest.mark.parametrize("shape", [(3, 4), (4, 3), (3, 3), (7,)])
@pytest.mark.parametrize("first", ["periodic", "antiperiodic"])
def test_exact_values_know_antiperiodic_boundaries(J, shape, first):
    settings = {"shape": shape, "J": J, "boundary": [first, "antiperiodic"][: len(shape)]}
    s, lattice = all_configurations(shape).flatten(1).double().numpy(), ising(**settings)
    expected = np.logaddexp.reduce(0.3 * ((s @ Crystal(**settings).couplings()) * s).sum(1))
    assert lattice.exact(lattice.couplings)["log_z"] == pytest.approx(expected)


def test_disorder_has_its_stated_statistics_and_each_kind_its_own_draw():
    sites, bonds = (ising(shape=[100, 100], dilution=0.3, diluted=each) for each in ("sites", "bonds"))
    assert abs(sites.occupied.mean() - 0.7) < 4 * (0.21 / 1e4) ** 0.5
    assert abs(bonds.geometry.strengths.mean() - 0.7) < 4 * (0.21 / 2e4) ** 0.5
    assert bonds.occupied is None
    both = ising(shape=[100, 100], dilution=0.3, random_field=2.0)
    assert np.array_equal(both.occupied, sites.occupied)
    fields = both.site_energies(both.couplings)[both.occupied, 0]
    assert abs(fields.var() - 4) < 4 * 4 * (2 / len(fields)) ** 0.5
    assert not np.array_equal(ising(shape=[100, 100], dilution=0.3, seed=1).occupied, sites.occupied)
    assert (ising().has_disorder, sites.has_disorder, ising(random_field=1).has_disorder) == (
        False,
        True,
        True,
    )


def test_runs_that_measured_different_orders_pool_without_them(make_run):
    runs = [make_run(seed, lattice={"J": J, "beta": 0.1}) for seed, J in enumerate((1, -1))]
    (pooled,) = nelsa.estimate(runs)
    assert "correlation_length" not in pooled.observables
    assert abs(pooled["energy"].value - enumerate_ising((4, 4), 0.1)["energy"]) < 4 * pooled["energy"].error
