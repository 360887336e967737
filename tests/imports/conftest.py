import numpy as np
import pytest

from nelsa_models import ising, phi4, u1, xy


@pytest.fixture(autouse=True)
def _exact_values_hidden(monkeypatch):
    for lattice in (ising.Ising, ising.IsingSpins, phi4.Phi4, xy.XY, u1.U1):
        monkeypatch.setattr(lattice, "exact", lambda *_: {})


@pytest.fixture
def random():
    return np.random.default_rng(0)
