import copy

import pytest
import torch

import nelsa
from oracles import assert_agrees
from toys import phi4, schwinger, scramble

VARIATIONAL = ["reparameterization", "path", "reinforce"]
FREE = {"name": "phi4", "shape": [4, 4], "mu2": 1.0, "lam": 0}


def gradients(name, sampler, target, rng, repeats, n, **settings):
    estimator, rows = nelsa.create("gradient", name, sampler=sampler, **settings), []
    for _ in range(repeats):
        sampler.zero_grad()
        estimator.backward(target, n, nelsa.Context(sampler, rng))
        rows.append(torch.cat([p.grad.flatten() for p in sampler.parameters() if p.grad is not None]))
    return torch.stack(rows).double()


def largest_gap(first, second):
    """In errors: along the mean gradient, which a wrong factor moves, and along random directions."""
    directions = torch.cat([first[:4].mean(0, keepdim=True), torch.randn(12, first.shape[1]).double()])
    a, b = first[4:] @ directions.T, second @ directions.T
    return float(((a.mean(0) - b.mean(0)).abs() / (a.var(0) / len(a) + b.var(0) / len(b)).sqrt()).max())


@pytest.mark.parametrize(
    ("name", "lattice"),
    [
        ("affine-flow", phi4((3, 4))),
        ("spline-flow", phi4((2, 3))),
        ("gauge-flow", schwinger(beta=1, kappa=0.2)),
    ],
)
@pytest.mark.physics
def test_the_three_estimators_have_one_mean(name, lattice, rng):
    sampler = scramble(nelsa.create("sampler", name, lattice=lattice, layers=2, hidden=[4]), 0.05)
    first, *others = (
        gradients(each, sampler, nelsa.Target.of(lattice), rng, 60, 1024) for each in VARIATIONAL
    )
    for other in others:
        assert largest_gap(first, other) < 4.5
        assert largest_gap(first, 1.2 * other) > 4.5


def test_they_agree_for_a_member_of_a_population(rng):
    lattice = phi4((2, 3))

    def new():
        return scramble(nelsa.create("sampler", "affine-flow", lattice=lattice, layers=2, hidden=[4]), 0.05)

    member = new()
    mixture = nelsa.create("strategy", "population", sampler=member, new_sampler=new, size=2).wrap(member)
    first, *others = (
        gradients(each, mixture, nelsa.Target.of(lattice), rng, 40, 512) for each in VARIATIONAL
    )
    assert all(largest_gap(first, other) < 4.5 for other in others)


class OwnDensity(nelsa.ScalarField):
    """The model that a given flow samples exactly."""

    def __init__(self, like, flow):
        super().__init__(like.geometry, {})
        self.flow = copy.deepcopy(flow).requires_grad_(False)

    def terms(self, x):
        return {"action": 3 - self.flow.log_prob(x, None)}

    def action(self, terms, at):
        return terms["action"]

    def measure(self, x, terms, at):
        return {}


@pytest.mark.parametrize("name", ["affine-flow", "spline-flow"])
def test_path_and_reinforce_have_no_noise_when_q_is_p(name, rng):
    flow = scramble(nelsa.create("sampler", name, lattice=phi4(), layers=2), 0.05).double()
    target = nelsa.Target.of(OwnDensity(phi4(), flow))
    sizes = {each: gradients(each, flow, target, rng, 2, 32).abs().max() for each in VARIATIONAL}
    assert (
        max(
            sizes["path"], sizes["reinforce"], gradients("reinforce", flow, target, rng, 2, 32, alpha=1).max()
        )
        < 1e-10
    )
    assert sizes["reparameterization"] > 0.01


def test_reinforce_with_alpha_one_is_the_likelihood_gradient(rng):
    lattice = phi4((2,), mu2=1, lam=2)
    sampler = nelsa.create("sampler", "affine-flow", lattice=lattice, layers=2, hidden=[4])
    target = nelsa.Target.of(lattice)
    with torch.no_grad():
        sampler.prior.spread *= 1.3
    supervised = gradients("likelihood", sampler, target, rng, 40, 2048, lattice=lattice)
    assert largest_gap(supervised, gradients("reinforce", sampler, target, rng, 40, 2048, alpha=1)) < 4.5
    assert largest_gap(supervised, gradients("reinforce", sampler, target, rng, 40, 2048)) > 4.5


def test_reinforce_never_differentiates_the_action(rng, monkeypatch):
    lattice, seen = schwinger(), []
    terms, sampler = lattice.terms, nelsa.create("sampler", "gauge-flow", lattice=lattice, layers=2)
    monkeypatch.setattr(lattice, "terms", lambda x: seen.append(x.requires_grad) or terms(x))
    for name in ("reinforce", "path"):
        gradients(name, sampler, nelsa.Target.of(lattice), rng, 1, 4)
    assert seen == [False, True]


@pytest.mark.parametrize("gradient", ["path", "reparameterization"])
def test_a_sampler_that_is_no_flow_is_refused(make_run, gradient):
    with pytest.raises(nelsa.InputError, match="These would fit: reinforce, likelihood"):
        make_run(lattice=FREE, train={"gradient": gradient})


@pytest.mark.parametrize(
    ("sampler", "train"),
    [
        *(("affine-flow", {"gradient": name}) for name in [*VARIATIONAL, "likelihood"]),
        ("multiscale", {"gradient": "likelihood"}),
        *(
            (sampler, {"strategies": [strategy]})
            for sampler in ("multiscale", "affine-flow")
            for strategy in (
                "anneal",
                {"name": "range", "mu2": [0.5, 2]},
                {"name": "population", "size": 2, "rounds": 1},
            )
        ),
    ],
    ids=str,
)
@pytest.mark.physics
def test_every_gradient_and_strategy_learns_the_free_field(make_run, sampler, train):
    choice = {"name": sampler} | ({"layers": 2, "hidden": [4]} if "flow" in sampler else {})
    run = make_run(lattice=FREE, sampler=choice, train={"steps": 150, "batch": 128} | train)
    for result in (run.result, run.estimate(mu2=1.2)):
        assert_agrees(
            result, {name: result[name].exact for name in ("log_z", "field_squared", "effective_mass[0]")}
        )
    assert run.result.diagnostics["ess"] > 0.7


@pytest.mark.physics
def test_one_network_serves_a_range_of_lam(make_run):
    model = {"name": "phi4", "shape": [4, 4], "mu2": -4, "lam": 27}
    run = make_run(
        lattice=model, train={"steps": 300, "batch": 256, "strategies": [{"name": "range", "lam": [20, 40]}]}
    )
    for lam in (20, 40):
        ours = run.sample(at={"lam": lam}, out=f"{lam}.h5").result
        chain = make_run(lattice=model | {"lam": lam}, sampler="hmc").result
        a, b = ours["field_squared"], chain["field_squared"]
        assert ours.diagnostics["ess"] > 0.8
        assert abs(a.value - b.value) < 4 * (a.error**2 + b.error**2) ** 0.5
