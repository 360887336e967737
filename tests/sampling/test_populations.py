"""Samples that come as weighted, independent populations get the same analysis as any others."""

import h5py
import numpy as np
import pytest
import torch

import nelsa
from oracles import assert_agrees, enumerate_ising

pytestmark = pytest.mark.usefixtures("exact_values_hidden")

ISING = {"name": "ising", "shape": [4, 4], "beta": 0.45}


class Annealed(nelsa.Sampler):
    """Population annealing with so few sweeps that many members are copies of each other."""

    correlated = True

    def __init__(self, lattice: nelsa.Local, *, steps: int = 6):
        super().__init__()
        self.steps, self.chain = steps, nelsa.create("sampler", "metropolis", lattice=lattice)

    def sample(self, n, target, rng):
        lattice, update = target.lattice, self.chain.update(n)
        x, log_z = lattice.space.random(n, rng), lattice.space.log_volume
        for step in range(self.steps):
            x = update.move(x, nelsa.Targets([nelsa.Target(lattice, target.at, step / self.steps)], n), rng)
            log_w = -target.action(lattice.terms(x)) / self.steps
            log_z += log_w.logsumexp(0) - np.log(n)
            x = x[torch.multinomial(log_w.softmax(0), n, replacement=True, generator=rng)]
        return nelsa.Draw(x, -target.action(lattice.terms(x)) - log_z)


def run(install, n=12_800, seed=1, lattice=ISING, reference=False, **settings):
    sampler, sample = install(Annealed, "sampler") | settings, {"n": n, "reference": reference}
    return nelsa.run({"seed": seed, "lattice": lattice, "sampler": sampler, "sample": sample})


@pytest.mark.physics
def test_errors_come_from_the_scatter_of_the_populations(install):
    runs = [run(install, 6400, seed) for seed in range(24)]
    for name in ("log_z", "energy"):
        pulls = np.array([each.result[name].pull for each in runs])
        assert abs(pulls.mean()) < 4 / 24**0.5
        assert abs(pulls.std() - 1) < 4 / 48**0.5
    # Taken as independent, the members would give ln Z a far smaller error.
    w = np.exp(runs[0].ensemble().column("log_w"))
    assert runs[0].result["log_z"].error > 5 * w.std() / w.mean() / len(w) ** 0.5


def test_populations_are_checked_extended_reweighted_and_joined(install, make_run):
    done = run(install, reference=True).sample(1000)
    assert done.ensemble().groups == [200] * 64 + [16] * 62 + [8]
    chain = make_run(sampler="wolff")
    for result in (
        done.estimate(beta=0.43),
        *nelsa.estimate([done, chain], [{"beta": 0.43}], "multi-histogram"),
    ):
        exact = enumerate_ising((4, 4), 0.43)
        assert_agrees(result, {name: exact[name] for name in ("log_z", "energy", "specific_heat")})
    with pytest.raises(nelsa.InputError, match="needs independent draws"):
        done.estimate("nmcmc")


def test_populations_without_checksums_are_not_taken_for_a_damaged_chain(install, monkeypatch):
    """A kill may come between some rows and their checksums."""
    monkeypatch.setattr("nelsa.storage.checksums.Blocks.check", lambda *_: False)
    assert run(install).result.verdict == "ok"


def test_a_run_that_few_populations_dominate_is_withheld(install):
    done = run(install, lattice=ISING | {"shape": [32, 32]}, steps=3)
    result = done.result
    assert abs(done.estimate(unchecked=True)["log_z"].pull) > 3
    assert "populations count" in result.reasons[0]


def test_a_run_records_where_its_chains_begin(make_run):
    done = make_run(sampler="wolff", sample={"n": 40_001}).sample(100)
    assert done.ensemble().groups == [10_000, 10_000, 10_000, 10_001, 50, 50]
    with h5py.File(done.path) as file:
        assert file["samples"].attrs["groups"].tolist() == [[40_001, 10_000.25], [100, 50]]
