"""`nelsa.testing` over the whole registry, and on planted faults."""

import numpy as np
import pytest
import torch

import nelsa
from nelsa import testing, toolkit
from nelsa.recipes.registry import components
from nelsa.testing import learning
from nelsa.testing.plain import perturbed
from nelsa.testing.samplers import check_score
from nelsa_models.ising import Ising
from nelsa_models.phi4 import Phi4
from nelsa_samplers import flows
from nelsa_samplers.chains.tuning import TunedUpdate
from nelsa_samplers.multiscale.sampler import Multiscale
from nelsa_training.strategies.symmetrize import Symmetrized
from toys import fitting, ising, phi4, xy

# A registered component that is missing here fails its test.
LATTICES = {
    "ising": {"shape": [3, 3], "beta": 0.25},
    "potts": {"shape": [2, 3], "beta": 0.4, "q": 3},
    "clock-model": {"shape": [2, 3], "beta": 0.4, "q": 5},
    "heisenberg": {"shape": [5], "beta": 0.7},
    "spin-glass": {"shape": [3, 3], "beta": 0.3, "h": 0.2},
    "phi4": {"shape": [3, 2], "mu2": 1.5, "lam": 0},
    "xy": {"shape": [5], "beta": 0.5},
    "u1": {"shape": [4, 4], "beta": 0.3},
    "schwinger": {"shape": [4, 4], "beta": 0.2, "kappa": 0.15},
    "yang-mills": {"shape": [2, 2], "N": 2, "beta": 0.8},
}
STRATEGY_SETTINGS = {
    "range": {"beta": [0.1, 0.4]},
    "population": {"size": 2, "rounds": 1},
    "anneal": {"start": 0.5},
}


def names(kind):
    return [component.name for component in components(kind)]


def small(name):
    return nelsa.create("lattice", name, **LATTICES[name])


def pairs(kind):
    return [
        (sampler, name)
        for name in LATTICES
        for sampler in fitting(kind, small(name))
        if (sampler, name) != ("affine-flow", "xy") and not (name == "heisenberg" and "flow" in sampler)
    ]


@pytest.mark.parametrize("name", names("lattice"))
def test_lattices(name):
    testing.check_lattice(small(name))


def test_every_sampler_is_checked():
    kinds = nelsa.Density, nelsa.MarkovChain, nelsa.PopulationSampler
    assert {sampler for kind in kinds for sampler, _ in pairs(kind)} == set(names("sampler"))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("sampler", "name"),
    [
        pytest.param(*each, marks=[pytest.mark.physics] * (each[1] in ("schwinger", "phi4", "u1")))
        for each in pairs(nelsa.PopulationSampler)
    ],
)
def test_populations(sampler, name):
    lattice = small(name)
    testing.check_populations(nelsa.create("sampler", sampler, lattice=lattice, population=16), lattice)


@pytest.mark.parametrize(("fault", "message"), [("weight", "times Z"), ("samples", "do not follow")])
def test_a_faulty_population_is_found(monkeypatch, fault, message):
    lattice = small("ising")
    sampler = nelsa.create("sampler", "sequential", lattice=lattice, population=16, keep_all=False)
    sample = sampler.sample

    def faulty(n, target, rng):
        x, log_q = sample(n, target, rng)
        if fault == "weight":
            return x, log_q + 0.2
        y = lattice.space.random(n, rng)
        return y, log_q + target.action(lattice.terms(x)) - target.action(lattice.terms(y))

    monkeypatch.setattr(sampler, "sample", faulty)
    with pytest.raises(AssertionError, match=message):
        testing.check_populations(sampler, lattice)


@pytest.mark.sweep
@pytest.mark.parametrize(("sampler", "name"), pairs(nelsa.Density))
def test_densities(sampler, name):
    lattice = small(name)
    testing.check_density(
        nelsa.create("sampler", sampler, lattice=lattice, **({"layers": 2} if "flow" in sampler else {})),
        lattice,
    )


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("sampler", "name"), [each for each in pairs(nelsa.MarkovChain) if each != ("heat-bath", "schwinger")]
)
def test_chains(sampler, name):
    lattice = small(name)
    chain = nelsa.create(
        "sampler",
        sampler,
        lattice=lattice,
        thermalization=40,
        **({"replicas": 2} if sampler == "tempering" else {}),
    )
    testing.check_chain(chain, lattice, 30_000 if chain.compiled else 600)


@pytest.mark.parametrize("name", names("gradient"))
def test_gradients(name):
    lattice = phi4((2, 3), mu2=0.5, lam=3)
    sampler = nelsa.create("sampler", "affine-flow", lattice=lattice, layers=2, hidden=[4])
    testing.check_gradient(nelsa.create("gradient", name, lattice=lattice, sampler=sampler), sampler, lattice)


@pytest.mark.parametrize("name", names("strategy"))
def test_strategies(name):
    lattice = small("ising")

    def new():
        return nelsa.create("sampler", "multiscale", lattice=lattice)

    sampler = new()
    strategy = nelsa.create(
        "strategy", name, lattice=lattice, sampler=sampler, new_sampler=new, **STRATEGY_SETTINGS.get(name, {})
    )
    testing.check_strategy(strategy, sampler, lattice)


@pytest.mark.parametrize("name", names("estimator"))
def test_estimators(name):
    testing.check_estimator(
        nelsa.create("estimator", name), ising((3, 3), 0.3) if name == "cluster" else small("xy")
    )


@pytest.mark.parametrize("direction", ["forward", "inverse"])
def test_a_wrong_jacobian_is_caught(direction, monkeypatch):
    right, lattice = getattr(flows.Affine, direction), phi4((2, 2), mu2=1, lam=1)
    monkeypatch.setattr(flows.Affine, direction, lambda *given: (right(*given)[0], -right(*given)[1]))
    with pytest.raises(AssertionError, match=f"`{direction}` gives the log-determinant"):
        testing.check_bijection(
            flows.Coupling(lattice, flows.site_mask("stripes", (2, 2), 0), flows.Affine()), lattice
        )


def test_a_jacobian_that_is_wrong_both_ways_is_caught_in_the_density(monkeypatch):
    for direction in ("forward", "inverse"):
        right = getattr(flows.Affine, direction)
        monkeypatch.setattr(
            flows.Affine, direction, lambda *given, right=right: (right(*given)[0], 0.5 * right(*given)[1])
        )
    lattice = phi4((2, 2), mu2=1, lam=1)
    with pytest.raises(AssertionError, match=r"not normalised|do not follow"):
        testing.check_density(nelsa.create("sampler", "affine-flow", lattice=lattice, layers=2), lattice, 0.1)


@pytest.mark.parametrize("lattice", [ising((3, 3), 0.25), xy((4,), 0.5), phi4((2, 2), mu2=2, lam=1)], ids=str)
def test_a_wrong_normalisation_is_caught(lattice):
    class TooLarge(Multiscale):
        def draw(self, *given):
            x, log_q = super().draw(*given)
            return nelsa.Draw(x, log_q + 0.05)

        def log_prob(self, x, target):
            return super().log_prob(x, target) + 0.05

    with pytest.raises(AssertionError, match=r"not normalised: it seems to add up to 1\.0[456]"):
        testing.check_density(TooLarge(lattice), lattice)


@pytest.mark.parametrize(
    ("model", "name", "symmetry", "message"),
    [
        (
            Ising,
            "ising",
            nelsa.Symmetry("twist", lambda x: torch.cat([x[:, :1].roll(1, 2), x[:, 1:]], 1)),
            "changes the action",
        ),
        (Ising, "ising", nelsa.Symmetry("up", torch.abs, exact=False), "not one-to-one"),
        (Phi4, "phi4", nelsa.Symmetry("grow", lambda x: 1.1 * x, exact=False), "does not keep volumes"),
    ],
)
def test_a_false_symmetry_is_caught(model, name, symmetry, message, monkeypatch):
    monkeypatch.setattr(model, "symmetries", lambda _: [symmetry])
    with pytest.raises(AssertionError, match=message):
        testing.check_lattice(small(name))


def test_a_lightened_model_must_keep_what_a_symmetry_changes(monkeypatch):
    class Blind(Ising):
        def measure(self, x, terms, at):
            return {}

        def averaged(self, measured, terms, at):
            return {}

    monkeypatch.setattr(Ising, "lightened", lambda self: Blind(shape=self.extents, beta=0.3))
    with pytest.raises(AssertionError, match="`lightened` leaves out 'm', which the symmetry 'flip'"):
        testing.check_lattice(small("ising"))


def test_a_wrong_exact_value_and_a_broken_gradient_are_caught(monkeypatch):
    terms = Phi4.terms
    monkeypatch.setattr(Ising, "exact", lambda *_: {"magnetization": 0.1})
    monkeypatch.setattr(
        Phi4, "terms", lambda self, x: terms(self, x) | {"bond_sum": terms(self, x.detach())["bond_sum"]}
    )
    for name, message in (("ising", "The exact 'magnetization'"), ("phi4", "finite differences")):
        with pytest.raises(AssertionError, match=message):
            testing.check_lattice(small(name))


@pytest.mark.parametrize(
    ("name", "wrong", "message"),
    [
        ("constant", 2.0, "is 2, but reweighting gives 1"),
        ("rare", 0.5, "is 0.5, but reweighting gives"),
        ("undefined", 1.0, "cannot be checked"),
    ],
)
def test_a_wrong_exact_value_is_caught_however_doubtful_its_estimate(name, wrong, message):
    class Doubtful(Ising):
        def averaged(self, measured, terms, at):
            m = measured["magnetization"]
            return {"m": m, "constant": torch.ones_like(m), "rare": (m == 1).double()}

        def derive(self, means, at):
            return means | {"undefined": np.log(means["m"] - 2)}

        def exact(self, at):
            return {name: wrong}

    with pytest.raises(AssertionError, match=f"The exact '{name}' {message}"):
        testing.check_lattice(Doubtful(shape=[4, 4], beta=0.01))


@pytest.mark.parametrize("method", ["log_prob", "training_sample"])
def test_a_strategy_whose_sampler_has_a_wrong_gradient_is_caught(method, monkeypatch):
    def doubled(log_q):
        return 2 * log_q - log_q.detach()

    right = Symmetrized.log_prob
    faults = {
        "log_prob": lambda *given: doubled(right(*given)),
        "training_sample": lambda self, n, target, rng, explore=0: nelsa.Draw(
            x := self.sample(n, target, rng).x, 2 * (log_q := right(self, x, target)).detach() - log_q
        ),
    }
    monkeypatch.setattr(Symmetrized, method, faults[method])
    monkeypatch.setattr(learning, "STEPS", 1)
    lattice = small("ising")
    sampler = nelsa.create("sampler", "multiscale", lattice=lattice)
    strategy = nelsa.create("strategy", "symmetrize", lattice=lattice, sampler=sampler)
    with pytest.raises(AssertionError, match=r"has the gradient .* but the slope"):
        testing.check_strategy(strategy, sampler, lattice)


@pytest.mark.parametrize("seed", range(12))
def test_a_flow_with_steep_splines_is_not_blamed_for_its_gradient(seed):
    """Among its draws are some whose log q changes too fast for a finite difference."""
    lattice, rng = small("phi4"), torch.Generator().manual_seed(seed)
    masks = [flows.site_mask("stripes", lattice.extents, index) for index in range(4)]
    layers = [flows.Coupling(lattice, mask, flows.Spline(bins=4)) for mask in masks]
    flow = perturbed(nelsa.Flow(nelsa.Noise(lattice.space, lattice.spread), layers), rng, 0.02)
    target = nelsa.Target.of(lattice)
    check_score(flow, target, flow.training_sample(64, target, rng), rng)


def test_a_biased_chain_and_a_forgetful_one_are_caught(monkeypatch):
    lattice = small("ising")
    heated = nelsa.create("sampler", "wolff", lattice=lattice)
    heated.ladder = [0.9]
    with pytest.raises(AssertionError, match="do not follow the model"):
        testing.check_chain(heated, lattice)
    monkeypatch.setattr(TunedUpdate, "restore", lambda *_: None)
    field = small("phi4")
    with pytest.raises(AssertionError, match="another path"):
        testing.check_chain(nelsa.create("sampler", "metropolis", lattice=field), field)


def test_an_uphill_gradient_and_small_errors_are_caught(monkeypatch):
    lattice = small("ising")
    sampler = nelsa.create("sampler", "multiscale", lattice=lattice)
    gradient = nelsa.create("gradient", "reinforce", sampler=sampler)
    estimator = nelsa.create("estimator", "importance")
    for weight in sampler.parameters():
        weight.register_hook(torch.neg)
    with pytest.raises(AssertionError, match="only from"):
        testing.check_gradient(gradient, sampler, lattice)
    monkeypatch.setattr(
        toolkit.BlockSums,
        "means",
        lambda self, means=toolkit.BlockSums.means: {
            k: v[0] + (v - v[0]) / np.pi for k, v in means(self).items()
        },
    )
    with pytest.raises(AssertionError, match="less than half"):
        testing.check_estimator(estimator, lattice)
