import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import nelsa
import nelsa.lanes
from files import contents
from nelsa_models.phi4 import Phi4
from nelsa_training.optimizers.soap import Soap
from toys import ising


def test_soap_solves_a_stack_of_ill_conditioned_problems_that_adam_does_not():
    rotations = torch.linalg.qr(torch.randn(3, 12, 12)).Q
    inputs, solution = rotations * torch.logspace(0, -2, 12), torch.randn(3, 4, 12)

    def loss_after(make_step):
        weight = torch.zeros(3, 4, 12, requires_grad=True)
        step = make_step(weight)
        for done in range(400):
            weight.grad = None
            loss = ((weight - solution) @ inputs @ torch.randn(12, 32)).square().mean()
            loss.backward()
            step(0.1 * (1 - done / 400))
        return loss.item()

    def adam(weight):
        optimizer = torch.optim.Adam([weight])
        return lambda rate: (optimizer.param_groups[0].update(lr=rate), optimizer.step())

    assert loss_after(lambda weight: Soap([weight]).step) < 0.1 * loss_after(adam)


class Faulty(nelsa.GradientEstimator):
    def __init__(self, sampler, fails):
        self.sound, self.fails = nelsa.create("gradient", "reinforce", sampler=sampler), fails

    def backward(self, target, n, context):
        batch = self.sound.backward(target, n, context)
        if self.fails(context.step):
            next(context.sampler.parameters()).grad.fill_(torch.nan)
        return batch


def test_a_gradient_that_is_not_finite_never_reaches_the_weights(rng):
    lattice = ising()
    sampler, target = nelsa.create("sampler", "multiscale", lattice=lattice), nelsa.Target.of(lattice)
    history = nelsa.fit(sampler, target, Faulty(sampler, lambda step: step % 2), rng, steps=60)
    assert list(history["step"]) == list(range(2, 61, 2))
    with pytest.raises(nelsa.RunError, match="not finite"):
        nelsa.fit(sampler, target, Faulty(sampler, lambda step: True), rng, steps=60)
    assert all(parameter.isfinite().all() for parameter in sampler.parameters())


@pytest.mark.parametrize("compiling", [0, 5, 100])
def test_compiling_takes_no_steps_from_a_timed_training(monkeypatch, rng, compiling):
    clock = SimpleNamespace(now=0, perf_counter=lambda: clock.now)
    monkeypatch.setattr("nelsa.training.loop.time", clock)

    def tick(progress):
        clock.now += 1 if clock.now else 1 + compiling

    lattice = ising()
    sampler, target = nelsa.create("sampler", "multiscale", lattice=lattice), nelsa.Target.of(lattice)
    gradient = nelsa.create("gradient", "reinforce", sampler=sampler)
    history = nelsa.fit(sampler, target, gradient, rng, seconds=10, observer=tick)
    assert list(history["seconds"]) == [0, *range(1 + compiling, 11 + compiling)]


def test_a_run_whose_action_fails_stops_with_the_cause_and_keeps_the_last_good_state(monkeypatch):
    recipe = {"seed": 1, "lattice": {"name": "phi4", "shape": [4, 4], "mu2": -4, "lam": 27}}
    terms, steps = Phi4.terms, []

    def failing(lattice, x):
        return {
            name: term * (torch.nan if len(steps) >= 40 else 1) for name, term in terms(lattice, x).items()
        }

    with monkeypatch.context() as patch:
        patch.setattr(Phi4, "terms", failing)
        with pytest.raises(nelsa.RunError, match=r"The action was not finite.* saved in kept\.h5"):
            nelsa.run(recipe, "kept.h5", observer=steps.append)
    kept, untrained = nelsa.open("kept.h5"), nelsa.run(recipe, overrides=["train.steps=0", "sample.n=5000"])
    assert all(weight.isfinite().all() for weight in kept.model.sampler.parameters())
    assert kept.sample(5000).result.diagnostics["ess"] > max(0.5, 3 * untrained.result.diagnostics["ess"])


def test_an_update_that_ruins_the_weights_is_undone(rng):
    lattice = ising()
    sampler, target = nelsa.create("sampler", "multiscale", lattice=lattice), nelsa.Target.of(lattice)

    class Ruin(nelsa.Strategy):
        @torch.no_grad()
        def update(self, batch, target, context):
            if context.step == 30:
                next(sampler.parameters()).fill_(torch.nan)

    gradient = nelsa.create("gradient", "reinforce", sampler=sampler, explore=0)
    history = nelsa.fit(sampler, target, gradient, rng, strategies=[Ruin()], steps=80)
    assert set(range(1, 81)) - set(history["step"]) == {31}
    assert history["ess"][-1] > 0.95


@pytest.mark.physics
def test_a_grown_network_beats_one_that_is_not_at_equal_work():
    # Growth gains a sixth here, and one seed's gain scatters by half of that. At 16 x 16 it would gain less.
    lattice = {"name": "ising", "shape": [32, 32], "beta": 0.44}
    recipe = {"lattice": lattice, "sample": {"n": 1000, "reference": False}}
    variances = {0: 0.0, 1: 0.0}
    # Growing takes its steps on each of two lattices, with three times the batch on a quarter of the sites.
    for seed, grow in itertools.product(range(1, 7), variances):
        run = nelsa.run(recipe | {"seed": seed, "train": {"steps": 200 >> grow, "batch": 8, "grow": grow}})
        variances[grow] += np.var(contents(run.path)["samples/log_w"])
    assert variances[1] < 0.9 * variances[0]
    with pytest.raises(nelsa.InputError, match=r"train\.grow needs"):
        nelsa.train(recipe | {"train": {"grow": 1, "start": str(run.path)}})


@pytest.mark.parametrize("model", [{"name": "ising", "beta": 0.44}, {"name": "xy", "beta": 1.1}])
def test_more_time_gets_a_larger_network_and_no_fewer_steps(model):
    settings = dict(model)
    lattice = nelsa.create("lattice", settings.pop("name"), shape=[32, 32], **settings)
    samplers = [
        nelsa.create("sampler", "multiscale", lattice=lattice, training_seconds=t) for t in (5, 100, 2000)
    ]
    weights = [sum(weight.numel() for weight in each.parameters()) for each in samplers]
    steps = [each.defaults()["train"]["steps"] for each in samplers]
    assert weights[0] < weights[1] < weights[2]
    assert steps == sorted(steps)


def test_a_recipes_seconds_reach_the_sampler():
    recipe = {"lattice": {"name": "ising", "shape": [16, 16], "beta": 0.44}}
    timed, counted = (nelsa.train(recipe | {"train": train}) for train in ({"seconds": 0.1}, {"steps": 1}))
    assert timed.model.sampler.hidden > counted.model.sampler.hidden


@pytest.mark.parametrize(("name", "torch_threads"), [("multiscale", 1), ("made", 2)])
def test_torch_leaves_the_cores_to_a_samplers_own_kernels(name, torch_threads, rng, monkeypatch):
    counts, seen = [2], set()
    monkeypatch.setattr(torch, "get_num_threads", lambda: counts[-1])
    monkeypatch.setattr("nelsa.runtime.threads._use_threads", counts.append)
    lattice = nelsa.create("lattice", "ising", shape=[4, 4], beta=0.3)
    sampler = nelsa.create("sampler", name, lattice=lattice)
    gradient = nelsa.create("gradient", "reinforce", sampler=sampler)

    def observer(progress):
        if progress.fraction < 1:
            seen.add((counts[-1], len(nelsa.lanes.shares(8, 2**40))))

    nelsa.fit(sampler, nelsa.Target.of(lattice), gradient, rng, steps=2, batch=8, observer=observer)
    assert seen == {(torch_threads, 2)}
    assert counts[-1] == 2
