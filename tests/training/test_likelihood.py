import pytest
import torch

import nelsa
from oracles import all_configurations, assert_agrees, enumerate_ising
from toys import ising, scramble


@pytest.mark.parametrize("source", ["chain", "run"])
def test_mean_gradient_is_that_of_the_forward_divergence(make_run, rng, source):
    lattice = ising((3, 3), 0.3)
    sampler, target = scramble(nelsa.create("sampler", "made", lattice=lattice)), nelsa.Target.of(lattice)
    every = all_configurations((3, 3))

    def exact_gradient(scale):
        p = (-scale * target.action(lattice.terms(every))).softmax(0)
        grads = torch.autograd.grad(-p @ sampler.log_prob(every, target), list(sampler.parameters()))
        return torch.cat([grad.ravel() for grad in grads])

    # The stored run is at another temperature, so its samples must be reweighted.
    stored = make_run(lattice={"shape": [3, 3], "beta": 0.25}, sample={"n": 400_000})
    settings = {"chain": "wolff"} if source == "chain" else {"run": str(stored.path)}
    gradient = nelsa.create("gradient", "likelihood", lattice=lattice, sampler=sampler, **settings)
    exact, ratios = exact_gradient(1), []
    for _ in range(100):
        sampler.zero_grad()
        gradient.backward(target, 256, nelsa.Context(sampler, rng))
        ratios.append(
            torch.cat([each.grad.ravel() for each in sampler.parameters()]) @ exact / (exact @ exact)
        )
    mean, error = torch.stack(ratios).mean(), torch.stack(ratios).std() / 10
    assert abs(mean - 1) < 4 * error
    assert abs(exact_gradient(0.25 / 0.3) @ exact / (exact @ exact) - 1) > 8 * error


@pytest.mark.thorough
@pytest.mark.parametrize("sampler", ["van", "made", "multiscale"])
def test_supervised_training_gives_a_good_sampler(make_run, sampler):
    run = make_run(lattice={"beta": 0.6}, sampler=sampler, train={"steps": 200, "gradient": "likelihood"})
    assert run.recipe.train.strategies == []
    assert run.recipe.train.gradient.settings["chain"]["name"] == "wolff"
    assert run.result.diagnostics["ess"] > 0.8
    assert_agrees(run.result, enumerate_ising((4, 4), 0.6))


def test_unsuitable_teachers_are_refused(make_run):
    for settings, message in [
        ({"run": str(make_run(lattice={"shape": [2, 8]}).path)}, "another model"),
        ({"run": str(make_run(sample={"configurations": False}).path)}, "no configurations"),
        ({"run": str(make_run(sample={"n": 50}).path)}, "does not represent"),
        ({"chain": "made"}, "no Markov chain"),
        ({"chain": "wolff", "run": "run-0.h5"}, "Keep one"),
    ]:
        with pytest.raises(nelsa.InputError, match=message):
            make_run(train={"gradient": {"name": "likelihood", **settings}})
