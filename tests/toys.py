"""Small models and ensembles that the tests are built on."""

import numpy as np
import torch

import nelsa


class Tabulated(nelsa.Local):
    """A discrete model given directly by its site and pair energies."""

    def __init__(self, shape, site, pair):
        super().__init__(nelsa.Geometry.grid(shape), tuple(range(len(pair))), {"beta": 1.0})
        self.site, self.pair = np.array(site, float), np.array(pair, float)

    def terms(self, x):
        first, second = (end.long() for end in self.geometry.bond_ends(x))
        on_sites = torch.tensor(self.site)[x.flatten(1).long()].sum(1)
        return {"energy": on_sites + torch.tensor(self.pair)[first, second].sum(0)}

    def action(self, terms, at):
        return at["beta"] * terms["energy"]

    def measure(self, x, terms, at):
        return dict(terms)

    def local_action(self, at):
        return nelsa.LocalAction(at["beta"] * self.site, at["beta"] * self.pair)


class InMemory(nelsa.Ensemble):
    def __init__(self, lattice, x, log_density, chunk=3000):
        self.name, self.n, self.target, self.size = "memory", len(x), nelsa.Target.of(lattice), chunk
        self.log_density, self.terms = log_density, lattice.terms(x)
        self.measured = lattice.measure(x, self.terms, lattice.couplings)

    def chunks(self):
        for start in range(0, self.n, self.size):
            yield nelsa.Chunk(self.log_density, self.terms, self.measured).take(
                slice(start, start + self.size)
            )


def ising(shape=(4, 4), beta=0.4, **settings):
    return nelsa.create("lattice", "ising", shape=list(shape), beta=beta, **settings)


def scramble(sampler, spread=0.1):
    """Move every weight well away from its initial value."""
    with torch.no_grad():
        for parameter in sampler.parameters():
            parameter += spread * torch.randn_like(parameter)
    return sampler
