"""Small models and ensembles that the tests are built on."""

import numpy as np
import torch

import nelsa
from nelsa.recipes.registry import components
from nelsa.recipes.settings import needs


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


def phi4(shape=(4, 4), **settings):
    return nelsa.create("lattice", "phi4", shape=list(shape), **(settings or {"mu2": -4, "lam": 27}))


def xy(shape=(4, 4), beta=0.9):
    return nelsa.create("lattice", "xy", shape=list(shape), beta=beta)


def u1(shape=(4, 4), beta=1.0, **settings):
    return nelsa.create("lattice", "u1", shape=list(shape), beta=beta, **settings)


def schwinger(shape=(4, 4), beta=2.0, kappa=0.276):
    return nelsa.create("lattice", "schwinger", shape=list(shape), beta=beta, kappa=kappa)


class Tilted(nelsa.ScalarField):
    """A field with no symmetry and no local action."""

    def __init__(self, shape, angular=False):
        super().__init__(nelsa.Geometry.grid(shape), {}, angular=angular)

    def terms(self, x):
        first, second = self.geometry.bond_ends(x.double())
        on_sites = (x.double() - 0.4).sin() if self.angular else (x.double() - 0.4).square()
        return {"action": on_sites.flatten(1).sum(1) - 0.4 * (first - second).cos().sum(0)}

    def action(self, terms, at):
        return terms["action"]

    def measure(self, x, terms, at):
        return dict(terms)


def fitting(kind, lattice):
    """The names of the registered samplers of this class that are declared to take the lattice."""
    samplers = [each for each in components("sampler") if issubclass(each.load(), kind)]
    return [each.name for each in samplers if isinstance(lattice, needs(each)["lattice"])]
