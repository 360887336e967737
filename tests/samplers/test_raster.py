import pytest
import torch
from hypothesis import given, strategies as st

import nelsa
from oracles import grid_bonds
from toys import ising, scramble

SHAPES = st.lists(st.integers(1, 6), min_size=1, max_size=3)


@given(
    SHAPES,
    st.integers(1, 3),
    st.sampled_from([2, 9]),
    st.sampled_from([1, 3, 5]),
    st.integers(1, 3),
    st.booleans(),
)
def test_cached_and_parallel_forms_of_van_agree(shape, depth, width, kernel, dilation, symmetric):
    lattice = ising(shape)
    settings = {
        "depth": depth,
        "width": width,
        "kernel": kernel,
        "dilation": dilation,
        "symmetric": symmetric,
    }
    van = scramble(nelsa.create("sampler", "van", lattice=lattice, **settings))
    target = nelsa.Target.of(lattice)
    x, log_q = van.sample(5, target, torch.Generator().manual_seed(0))
    assert torch.allclose(log_q, van.log_prob(x, target), rtol=1e-5, atol=1e-4)


@given(SHAPES, st.integers(1, 3), st.booleans())
def test_cached_and_parallel_forms_of_made_agree(shape, depth, symmetric):
    lattice = ising(shape)
    made = scramble(nelsa.create("sampler", "made", lattice=lattice, depth=depth, symmetric=symmetric))
    x, log_q = made.sample(5, nelsa.Target.of(lattice), torch.Generator().manual_seed(0))
    assert torch.allclose(log_q, made.log_prob(x, nelsa.Target.of(lattice)), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("settings", [{"name": "made"}, {"name": "van", "kernel": 3, "dilation": 2}], ids=str)
def test_each_site_sees_every_earlier_neighbour_and_no_later_site(settings):
    lattice, settings = ising((7, 6), geometry="triangular"), dict(settings)
    sampler = scramble(nelsa.create("sampler", settings.pop("name"), lattice=lattice, **settings))
    field = sampler.field_of(torch.randint(2, (42, 1)))
    sees = torch.autograd.functional.jacobian(lambda f: sampler.outputs(f).ravel(), field)[:, :42, 0, 0] != 0
    assert not sees.triu().any()
    assert all(sees[max(bond), min(bond)] for bond in grid_bonds((7, 6), True, [(1, 0), (0, 1), (1, 1)]))


@pytest.mark.parametrize(
    ("settings", "message"), [({"kernel": 4}, "odd"), ({"kernel": [3]}, "1 entries for 3")]
)
def test_impossible_kernels_are_refused(settings, message):
    with pytest.raises(nelsa.InputError, match=message):
        nelsa.create("sampler", "van", lattice=ising(), **settings)
