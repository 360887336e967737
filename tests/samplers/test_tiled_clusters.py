"""Cluster updates on tiles, against SciPy's components, transfer matrices and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, special, stats
from scipy.sparse.csgraph import connected_components

import nelsa
from nelsa import lanes
from nelsa_models.common.unit_cells import named_cell
from nelsa_samplers.clusters import packed
from nelsa_samplers.clusters.flood import Flood
from nelsa_samplers.clusters.overrelaxation import FRESH_EVERY, overrelax
from nelsa_samplers.clusters.tiles import has_tiles, tiled
from oracles import all_configurations, chi_square_p, grid_bonds, ising_hamiltonian, pull, transfer_log_z
from toys import ising, phi4, xy


def every_cluster(pattern, words, sizes, unequal, *arrays):
    flood = Flood(pattern, *arrays)
    for site in lanes.loop(sizes.shape[0]):
        flood.begin()
        sizes[site] = flood.grow(flood.places[site], lambda *_: None)
    for tile in lanes.loop(flood.tiles):
        for direction, each in enumerate(flood.differences(words, tile)):
            unequal[tile, direction] = each


@pytest.mark.parametrize(
    ("name", "shape", "boundary", "shells"),
    [
        ("square", (16, 24), "periodic", [1]),
        ("square", (17, 9), ("periodic", "open"), [1, 2, 3]),
        ("square", (2, 1), "periodic", [1]),
        ("triangular", (19, 11), "periodic", [1]),
        ("square", (131,), "periodic", [1]),
        ("square", (5, 9, 2), "periodic", [1]),
        ("honeycomb", (9, 7), "periodic", [1]),
        ("kagome", (5, 8), "periodic", [1]),
        pytest.param("square", (3, 5, 4, 2), "periodic", [1], marks=pytest.mark.physics),
        pytest.param("fcc", (3, 3, 5), "periodic", [1], marks=pytest.mark.physics),
    ],
)
def test_the_flood_finds_the_connected_components(name, shape, boundary, shells):
    geometry = nelsa.Geometry.of_cells(named_cell(name, len(shape)), shape, boundary, shells)
    tiles, volume, source = tiled(geometry), geometry.volume, np.random.default_rng(0)
    tile, bit = np.divmod(tiles.places.astype(np.uint64), 64)
    held, spins = (
        source.random(len(geometry.bonds)) < 0.9 * volume / len(geometry.bonds),
        source.random(volume) < 0.5,
    )
    words, sizes, unequal = (
        np.zeros(len(tiles.links.inner), np.uint64),
        np.empty(volume, int),
        0 * tiles.links.inner,
    )
    np.add.at(words, tile, spins << bit)
    lanes.kernel(every_cluster, tiles.pattern)(
        words, sizes, unequal, *Flood.arrays(tiles, tiles.marked(held))
    )
    graph = sparse.coo_array((np.ones(held.sum()), tuple(geometry.bonds[held].T)), (volume, volume))
    labels = connected_components(graph, directed=False)[1]
    assert sizes.tolist() == np.bincount(labels)[labels].tolist()
    assert len(np.unique(tiles.bond_places)) == len(geometry.bonds)
    assert np.array_equal(unequal.ravel(), tiles.marked(np.not_equal(*spins[geometry.bonds.T])))


def overrelax_rows(bonds, satisfied, among, breaking, formers, seeds):
    with lanes.LaneNoise.of(seeds, 0) as dice:
        for row in lanes.loop(bonds.shape[0]):
            formers[row] = overrelax(bonds[row], satisfied, among, breaking, formers[row], dice)


def test_overrelaxed_bonds_stay_independent_but_their_number_opposes_the_former(rng):
    source, rows, chance = np.random.default_rng(0), 200_000, 0.75
    satisfied, among = source.random((2, 128)) < 0.7
    own, fresh = satisfied & among, satisfied & (source.random((rows, 128)) < chance)
    law = stats.binom(own.sum(), chance)

    def overrelaxed(formers):
        words = [
            np.packbits(each, axis=-1, bitorder="little").view("<u8") for each in (fresh, satisfied, among)
        ]
        lanes.kernel(overrelax_rows)(
            *words, 1 - chance, counts := formers.copy(), lanes.LaneNoise.seeds(2, rng)
        )
        bonds = np.unpackbits(words[0].view(np.uint8), axis=-1, bitorder="little").astype(bool)
        assert np.array_equal(bonds[:, ~own], fresh[:, ~own])
        assert np.array_equal(bonds[:, own].sum(1), counts)
        pulls = (bonds[:, own].mean(0) - chance) / (chance * (1 - chance) / rows) ** 0.5
        # The gap between the two distribution functions, in the units of Kolmogorov's test.
        gap = abs(np.bincount(counts, minlength=128).cumsum() / rows - law.cdf(range(128))).max() * rows**0.5
        return abs(pulls).max(), gap, np.corrcoef(formers, counts)[0, 1]

    largest_pull, gap, correlation = overrelaxed(source.binomial(own.sum(), chance, rows))
    assert largest_pull < 4.5
    assert gap < 2
    counts = np.arange(own.sum() + 1)
    images = int(2 * law.mean() + 0.5) - counts
    flows = np.minimum(law.pmf(counts), law.pmf(images))
    mirrored = 1 + flows @ ((counts - law.mean()) * (images - counts)) / law.var()
    assert correlation == pytest.approx(mirrored * (1 - 1 / FRESH_EVERY), abs=0.01)
    assert correlation < -0.5
    assert overrelaxed(source.binomial(own.sum(), chance + 0.003, rows))[1] > 2


def chain_samples(lattice, n, rng, scale=1.0):
    chain = nelsa.create("sampler", "wolff", lattice=lattice, thermalization=100)
    return chain.sample(n, nelsa.Target(lattice, lattice.couplings, scale), rng).x


@pytest.mark.parametrize(("width", "J"), [(4, 1), (8, -1), (16, 1)])
def test_the_energy_is_the_transfer_matrixs_and_the_test_can_tell(width, J, rng):
    shape, beta, bonds = (11, 5), 0.42, grid_bonds((11, 5))
    below, above = (transfer_log_z(55, bonds, J * (beta + step)) for step in (-1e-5, 1e-5))

    def energy_pull(scale):
        with lanes.forced_width.set(width):
            x = chain_samples(ising(shape, beta, J=J), 40_000, rng, scale)
        return pull(ising_hamiltonian(x, bonds, J).reshape(100, -1).mean(1), (below - above) / 2e-5)

    assert abs(energy_pull(1.0)) < 4 < abs(energy_pull(1.02))


@pytest.mark.parametrize(("q", "beta"), [(3, 0.8), (5, 0.0), (5, 1.1)])
def test_potts_states_follow_the_boltzmann_distribution(q, beta, rng):
    values, (first, second) = tuple(range(q)), np.transpose(grid_bonds((2, 3)))
    every = all_configurations((6,), values)
    p = (beta * (every[:, first] == every[:, second]).sum(1).double()).softmax(0)
    x = chain_samples(nelsa.create("lattice", "potts", shape=[2, 3], beta=beta, q=q), 200_000, rng)
    assert chi_square_p(x[::10], p, values) > 1e-4


def count_broken(bonds, chance, rounds, seeds):
    with lanes.LaneNoise.of(seeds, lanes.Lanes(0, lanes.width())) as noise:
        for _ in lanes.loop(rounds):
            packed._break_bonds(bonds, bonds, chance, noise)


@pytest.mark.physics
@pytest.mark.parametrize("width", [4, 8, 16])
def test_bonds_break_at_a_rate_below_a_float32s_resolution(width, rng):
    """Of 3.3e9 bonds, 33 should break. A 24-bit uniform number would break 195 of them, or none."""
    bonds, chance, rounds = np.full(2**10, 2**32 - 1, np.uint32), 1e-8, 100_000
    with lanes.forced_width.set(width):
        lanes.kernel(count_broken)(bonds, chance, rounds, lanes.LaneNoise.seeds(width, rng))
    expected = 32 * len(bonds) * rounds * chance
    assert abs(np.bitwise_count(~bonds).sum() - expected) < 4 * expected**0.5


def test_a_frozen_lattice_takes_both_signs_at_random(rng):
    m = chain_samples(ising((9, 9), 20.0), 2000, rng).double().mean((1, 2))
    assert m.abs().min() == 1
    assert abs(pull(m, 0)) < 4
    assert abs(pull(m[1:] * m[:-1], 0)) < 4


def test_annealing_moves_each_replica_at_its_own_temperature(rng):
    ring = ising((200,), 1.0)
    targets = nelsa.Targets([nelsa.Target(ring, ring.couplings, scale) for scale in (0.2, 0.7)], 50)
    update, x = nelsa.create("sampler", "wolff", lattice=ring).update(100), ring.space.random(100, rng)
    for _ in range(40):
        x = update.move(x, targets, rng)
    for scale, each in zip((0.2, 0.7), (x * x.roll(1, 1)).double().mean(1).chunk(2), strict=True):
        assert abs(pull(each, np.tanh(scale))) < 4


@pytest.mark.parametrize(
    ("width", "shape", "components"), [(4, (11, 9), 1), (8, (5, 1, 6), 3), (16, (10, 17), 1)]
)
def test_a_free_field_has_its_propagator_and_the_test_can_tell(width, shape, components, rng):
    lattice = phi4(shape, m2=1.0, lam=0, components=components)
    local, momenta = (
        lattice.local_action(lattice.couplings),
        np.ix_(*(2 * np.pi * np.arange(n) / n for n in shape)),
    )
    exact = (0.5 / (local.quadratic - local.hopping * sum(map(np.cos, momenta)))).mean()

    def square_pull(scale):
        with lanes.forced_width.set(width):
            x = chain_samples(lattice, 4000, rng, scale)
        return pull(x.double().square().view(100, -1).mean(1), exact)

    assert abs(square_pull(1.0)) < 4 < abs(square_pull(1.03))


@pytest.mark.parametrize("beta", [0.0, 1.5])
def test_a_long_ring_of_angles_has_independent_bonds(beta, rng):
    cosines = chain_samples(xy((67,), beta), 5000, rng).double().diff().cos()
    assert abs(pull(cosines.view(50, -1).mean(1), special.i1(beta) / special.i0(beta))) < 4


@pytest.mark.physics
def test_frozen_angles_keep_their_spin_waves(rng):
    """Three angles have two modes, each with half a unit of action."""
    x, beta = chain_samples(xy((3,), 1000.0), 400_000, rng).double(), 1000.0
    actions = beta * (1 - (x - x.roll(1, 1)).cos()).sum(1)
    assert abs(pull(actions.view(50, -1).mean(1), 1.0)) < 4


def test_other_bonds_than_a_grids_are_not_tiled():
    grid = nelsa.Geometry.grid((4, 4))
    assert has_tiles(grid)
    assert not has_tiles(replace(grid, bonds=grid.bonds[1:]))
    assert not has_tiles(nelsa.Geometry.graph(16, grid.bonds))
