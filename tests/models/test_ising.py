import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

import nelsa
from oracles import enumerate_ising, grid_bonds, ising_hamiltonian, transfer_log_z
from toys import Tabulated, ising

SHAPES = st.lists(st.integers(1, 5), min_size=1, max_size=3)
BOUNDARIES = st.sampled_from(["periodic", "open"])


def test_energy_of_a_two_by_three_configuration_worked_out_by_hand():
    # Vertical bonds are double: 2 (1 - 1 + 1). Rows give 1 - 1 - 1 and -1 + 1 - 1. The spins add to 0.
    x = torch.tensor([[[1, 1, -1], [1, -1, -1]]], dtype=torch.int8)
    terms = ising((2, 3)).terms(x)
    assert (terms["bond_sum"].item(), terms["spin_sum"].item()) == (0, 0)
    assert ising((2, 3), boundary="open").terms(x)["bond_sum"].item() == 1


@given(SHAPES, BOUNDARIES, st.floats(-2, 2), st.floats(-1, 1))
def test_action_matches_a_plain_sum_over_bonds(shape, boundary, J, h):
    lattice = ising(shape, 0.7, J=J, h=h, boundary=boundary)
    x = lattice.space.random(3, torch.Generator().manual_seed(0))
    expected = 0.7 * ising_hamiltonian(x, grid_bonds(shape, boundary == "periodic"), J, h)
    assert lattice.action(lattice.terms(x), lattice.couplings).numpy() == pytest.approx(expected)
    lattice.check_local_action()


@given(SHAPES, BOUNDARIES, st.sampled_from([0, 0.3]))
def test_symmetries_marked_exact_keep_the_action(shape, boundary, h):
    lattice = ising(shape, h=h, boundary=boundary)
    x, target = lattice.space.random(20, torch.Generator().manual_seed(0)), nelsa.Target.of(lattice)
    exact = [symmetry for symmetry in lattice.symmetries() if symmetry.exact]
    assert len(exact) == (h == 0) + len(shape) * (boundary == "periodic")
    for symmetry in exact:
        assert torch.equal(target.action(lattice.terms(symmetry.apply(x))), target.action(lattice.terms(x)))


@pytest.mark.parametrize(
    ("size", "beta", "log_z"),
    [(16, 0.44, 238.3872472), (32, 0.4406867935, 952.6480795), (128, 0.44, 15216.8521717)],
)
def test_kaufman_matches_tabulated_values(size, beta, log_z):
    lattice = ising((size, size), beta)
    assert lattice.exact(lattice.couplings)["log_z"] == pytest.approx(log_z, abs=1e-6)


@pytest.mark.parametrize("J", [1.0, -0.8])
@pytest.mark.parametrize("beta", [0.05, 0.44, 3.0])
@pytest.mark.parametrize("shape", [(4, 4), (3, 4), (4, 3), (3, 5), (2, 3), (2, 5), (1, 6), (1, 1)])
def test_kaufman_matches_enumeration(shape, beta, J):
    lattice, expected = ising(shape, beta, J=J), enumerate_ising(shape, beta, J)
    exact = lattice.exact(lattice.couplings)
    assert set(exact) >= {"log_z", "energy", "specific_heat", "free_energy", "entropy"}
    for name, value in exact.items():
        assert value == pytest.approx(expected[name], rel=1e-9, abs=1e-12), name


@pytest.mark.parametrize("boundary", ["periodic", "open"])
@pytest.mark.parametrize("length", [1, 2, 9])
def test_chain_matches_enumeration(length, boundary):
    settings = {"J": -0.7, "h": 0.3, "boundary": boundary}
    lattice, expected = ising((length,), 0.9, **settings), enumerate_ising((length,), 0.9, **settings)
    for name in ("log_z", "energy", "specific_heat"):
        assert lattice.exact(lattice.couplings)[name] == pytest.approx(expected[name])


def test_frustrated_torus_matches_a_transfer_matrix():
    lattice = ising((7, 7), 2.0, J=-1)
    expected = transfer_log_z(49, grid_bonds((7, 7)), -2.0)
    assert lattice.exact(lattice.couplings)["log_z"] == pytest.approx(expected, abs=1e-9)


def test_no_exact_value_is_claimed_where_none_is_known():
    for lattice in (ising(h=0.1), ising(boundary="open"), ising((2, 2, 2))):
        assert "log_z" not in lattice.exact(lattice.couplings)


def test_a_local_action_that_disagrees_with_the_action_is_refused():
    class Wrong(Tabulated):
        def local_action(self, at):
            return nelsa.LocalAction(self.site, 2 * self.pair)

    with pytest.raises(nelsa.InputError, match="disagrees"):
        Wrong((4, 4), [0, 1], np.eye(2)).check_local_action()
