import pytest
import torch

import nelsa
from oracles import all_configurations
from toys import ising, scramble


def flat_gradient(sampler):
    grad = torch.cat([parameter.grad.ravel() for parameter in sampler.parameters()])
    sampler.zero_grad()
    return grad.double()


def test_mean_gradient_is_that_of_the_kl_divergence(rng):
    lattice = ising((3, 3), 0.3, h=0.2)
    sampler = scramble(nelsa.create("sampler", "multiscale", lattice=lattice))
    target = nelsa.Target.of(lattice)
    every = all_configurations((3, 3))
    log_q = sampler.log_prob(every, target)
    (log_q.exp() @ (log_q + target.action(lattice.terms(every)))).backward()
    exact = flat_gradient(sampler)

    # In batches of 4, a baseline that included its own sample would give 3/4 of the gradient.
    gradient = nelsa.create("gradient", "reinforce", sampler=sampler, explore=0)
    ratios = []
    for _ in range(1500):
        gradient.backward(target, 4, nelsa.Context(sampler, rng))
        ratios.append(flat_gradient(sampler) @ exact / (exact @ exact))
    mean, error = torch.stack(ratios).mean(), torch.stack(ratios).std() / 1500**0.5
    assert abs(mean - 1) < 4 * error
    assert abs(0.75 * mean - 1) > 4 * 0.75 * error


def test_equal_weights_leave_the_sampler_as_it_is(rng):
    lattice = ising(beta=0.0)
    sampler = nelsa.create("sampler", "multiscale", lattice=lattice)
    before = [parameter.clone() for parameter in sampler.parameters()]
    gradient = nelsa.create("gradient", "reinforce", sampler=sampler)
    history = nelsa.fit(sampler, nelsa.Target.of(lattice), gradient, rng, steps=30)
    assert history["ess"] == pytest.approx([1] * 30)
    assert all(map(torch.equal, before, sampler.parameters(), strict=False))


def test_the_draws_with_the_largest_signal_give_most_of_the_gradient(rng):
    lattice = ising((3, 3), 0.3, h=0.2)
    sampler = scramble(nelsa.create("sampler", "multiscale", lattice=lattice))
    target, grads = nelsa.Target.of(lattice), []
    for keep in (1, 0.375):
        gradient = nelsa.create("gradient", "reinforce", sampler=sampler, explore=0, keep=keep)
        batch = gradient.backward(target, 1024, nelsa.Context(sampler, rng.manual_seed(1)))
        grads.append(flat_gradient(sampler))
    x = sampler.sample(1024, target, rng.manual_seed(1)).x
    kept = (batch.log_w - batch.log_w.mean()).abs().argsort()[-384:]
    signal = batch.log_w[kept].mean() - batch.log_w[kept]
    (sampler.log_prob(x[kept], target) @ signal / 1023).backward()
    assert grads[1] == pytest.approx(flat_gradient(sampler), abs=1e-4 * float(grads[1].abs().max()))
    assert torch.cosine_similarity(*grads, 0) > 0.9
