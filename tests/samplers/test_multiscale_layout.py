import numpy as np
from hypothesis import given, strategies as st

from nelsa_samplers.multiscale.layout import plan
from oracles import grid_bonds
from toys import ising


def planned(lattice, contexts, colours):
    return plan(lattice.geometry, lattice.geometry.adjacency()[0], True, contexts, colours, heat_bath=True)


@given(st.lists(st.integers(1, 13), min_size=1, max_size=3), st.booleans(), st.sampled_from([1, 3, 4, 16]))
def test_every_site_is_drawn_once_and_sees_its_nearest_earlier_sites(shape, periodic, colours):
    lattice = ising(shape, boundary="periodic" if periodic else "open")
    bands, last = planned(lattice, [5, 9], [colours])
    positions = np.indices(shape).reshape(len(shape), -1).T
    known = []
    for band in bands.values():
        cuts = np.cumsum(band.stage_sizes)[:-1]
        for sites, contexts in zip(np.split(band.sites, cuts), np.split(band.context, cuts), strict=True):
            gaps = abs(positions - positions[sites[-1]])
            distances = (np.minimum(gaps, shape - gaps) if periodic else gaps) ** 2 @ np.ones(len(shape))
            seen = contexts[-1][contexts[-1] >= 0]
            assert list(distances[seen]) == sorted(distances[known])[: contexts.shape[1]]
            assert set(contexts.ravel()) <= {*known, -1}
            known += list(sites)
    assert sorted([*known, *last]) == list(range(len(positions)))
    exact = set(last)
    assert not any(i != j and {i, j} <= exact for i, j in grid_bonds(shape, periodic))


def test_half_of_an_even_lattice_is_exact_and_each_stage_shares_one_network():
    bands, last = planned(ising((32, 32)), [20, 28], [8, 4])
    assert len(last) == 512
    assert all(band.classes.max() + 1 == len(band.stage_sizes) for band in bands.values())
