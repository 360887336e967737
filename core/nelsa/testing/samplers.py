"""Checks of the contracts of a Density, a MarkovChain, a population method and a Bijection."""

import copy
import math

import numpy as np
import torch
from torch import Tensor
from torch.autograd import functional

from nelsa.interfaces.continuous import Continuous
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.interfaces.sampler import Bijection, Density, Draw, Sampler
from nelsa.runtime.streams import generator
from nelsa.sampling.chains import Chain, MarkovChain
from nelsa.statistics.autocorrelation import integrated_time
from nelsa.storage.snapshots import through_storage
from nelsa.testing import plain
from nelsa.testing.plain import LARGEST_PULL, SAMPLES, PlainEnsemble, features, require

LEAST_OVERLAP = 0.02
# The step in the weights for finite differences of log q.
STEP = 5e-4


def check_density(sampler: Density, lattice: Lattice, spread: float = 0.02) -> None:
    """Checks that q is the normalised density of the draws, that seeds repeat, and the gradient of log q.

    It works on a copy, whose weights are moved at random by about `spread`.
    """
    rng, target = generator(0), Target.of(lattice)
    sampler = plain.perturbed(sampler, rng, spread)
    check_draws(sampler, target, rng)
    check_score(sampler, target, sampler.training_sample(64, target, rng), rng)


def check_draws(sampler: Density, target: Target, rng: torch.Generator) -> None:
    lattice = target.lattice
    with torch.no_grad():
        x, log_q = sampler.sample(SAMPLES, target, rng)
        require(x.shape == (SAMPLES, *lattice.space.shape), f"The draws have the shape {tuple(x.shape)}.")
        well_formed = log_q.shape == (SAMPLES,) and log_q.dtype == torch.float64
        require(well_formed, "log q must be one float64 for each draw.")
        for count in (1, 50):
            gap = (sampler.log_prob(x[:count].contiguous(), target) - log_q[:count]).abs().max()
            require(gap < 2e-3, f"`log_prob` differs by {gap:.2g} from the log density that `sample` gives.")
        first, again = (sampler.sample(9, target, generator(1)).x for _ in range(2))
        require(torch.equal(first, again), "Draws must take all their randomness from `rng`.")
        _check_bridge(sampler, target, x, log_q, rng)


def _check_bridge(sampler: Density, target: Target, x: Tensor, log_q: Tensor, rng: torch.Generator) -> None:
    """If q and r are normalised, draws from either give the same integral of f q r / (q + r), for any f."""
    lattice = target.lattice
    y, log_r = plain.draw(lattice, SAMPLES, rng)
    from_q = (plain.log_density(lattice, x) - log_q).sigmoid()
    from_r = (sampler.log_prob(y, target) - log_r).sigmoid()
    overlap = max(from_q.mean(), from_r.mean())
    require(overlap > LEAST_OVERLAP, "q is too narrow to be checked. Use a smaller lattice.")

    def pull(one: Tensor, other: Tensor) -> float:
        error = ((one.var(0) + other.var(0)) / SAMPLES + 1e-12).sqrt()
        return float(((one.mean(0) - other.mean(0)).abs() / error).max())

    total = from_r.mean() / from_q.mean()
    require(pull(from_q, from_r) < LARGEST_PULL, f"q is not normalised: it seems to add up to {total:.3g}.")
    found = pull(from_q[:, None] * features(lattice, x), from_r[:, None] * features(lattice, y))
    require(found < LARGEST_PULL, f"The draws do not follow `log_prob`: a mean is {found:.1f} errors off.")


def check_score(sampler: Density, target: Target, draw: Draw, rng: torch.Generator) -> None:
    """Checks that the gradient of the draw's log density is that of `log_prob`."""
    if not any(weight.numel() for weight in sampler.parameters()):
        return
    norm, slope = gradient_and_slope(sampler, target, draw, rng)
    require(abs(slope - norm) < 0.05 * norm, f"log q has the gradient {norm:.3g}, but the slope {slope:.3g}.")


def gradient_and_slope(
    sampler: Density, target: Target, draw: Draw, rng: torch.Generator
) -> tuple[float, float]:
    """The length of the gradient of a random sum of log q, and the slope of `log_prob` along it."""
    require(draw.log_density.requires_grad, "log q has no gradient in the weights.")
    signal, twin = torch.randn(len(draw.x), generator=rng).double(), copy.deepcopy(sampler)
    weights, moved = ([w for w in each.parameters() if w.requires_grad] for each in (sampler, twin))

    @torch.no_grad()
    def log_prob_at(distance: float) -> Tensor:
        for weight, start, grad in zip(moved, weights, grads, strict=True):
            weight.copy_(start).add_(grad, alpha=distance / max(norm, 1e-12))
        return signal * twin.log_prob(draw.x, target)

    # A finite difference fails where log q bends, as at a spline's knot, so such samples are left out.
    while True:
        grads = torch.autograd.grad(
            draw.log_density @ signal, weights, retain_graph=True, materialize_grads=True
        )
        norm = math.hypot(*(float(grad.norm()) for grad in grads))
        behind, here, ahead = (log_prob_at(distance) for distance in (-STEP, 0, STEP))
        change, bends = float((ahead - behind).sum()), (ahead + behind - 2 * here).abs()
        if bends.sum() < 0.02 * abs(change) or 4 * signal.count_nonzero() <= len(signal):
            return norm, change / (2 * STEP)
        signal = signal.index_fill(
            0, bends.masked_fill(signal == 0, -1).topk(len(signal) // 16 + 1).indices, 0
        )


def check_chain(sampler: MarkovChain, lattice: Lattice, n: int = SAMPLES) -> None:
    """Checks that `n` samples follow the model, and that a chain restored from a snapshot keeps its path."""
    rng, target = generator(0), Target.of(lattice)
    ensemble, chain = PlainEnsemble(target, rng), Chain(sampler).thermalized(target, rng, most=n // 4)
    x = chain.advance(n, target, rng)
    require(x.shape == (n, *lattice.space.shape), f"The samples have the shape {tuple(x.shape)}.")
    seen, (expected, variance) = features(lattice, x).numpy(), ensemble.mean(features(lattice, ensemble.x))
    errors = np.sqrt(2 * integrated_time(seen) * seen.var(0) / n + variance.numpy() + 1e-12)
    pull = (abs(seen.mean(0) - expected.numpy()) / errors).max()
    require(pull < LARGEST_PULL, f"The samples do not follow the model: a mean is {pull:.1f} errors off.")
    (resumed := Chain(sampler)).restore(through_storage(chain.snapshot()))
    same = torch.equal(*(each.advance(5, target, generator(1)) for each in (chain, resumed)))
    require(same, "A restored chain takes another path. Add to its update's `remembered`.")


def check_populations(sampler: Sampler, lattice: Lattice, count: int = 48, size: int = 64) -> None:
    """Checks that `count` populations of `size` samples have the model's means, and the mean weight Z."""
    rng, target = generator(0), Target.of(lattice)
    ensemble, sums = PlainEnsemble(target, rng), []
    for x, log_density in (sampler.sample(size, target, rng) for _ in range(count)):
        require(x.shape == (size, *lattice.space.shape), f"The samples have the shape {tuple(x.shape)}.")
        w = (target.log_weight(lattice.terms(x), log_density) - ensemble.log_z).exp()
        sums.append(torch.cat([w.sum()[None], w @ features(lattice, x)]) / size)
    weights, totals = torch.stack(sums).tensor_split([1], 1)
    (expected, variance), ratio = ensemble.mean(features(lattice, ensemble.x)), float(weights.mean())
    error = float((weights.var() / count + ensemble.w.square().sum()).sqrt())
    require(abs(ratio - 1) < LARGEST_PULL * error, f"The mean weight is {ratio:.3g} times Z.")
    deviations = totals - weights * expected
    pull = (deviations.mean(0).abs() / (deviations.var(0) / count + variance + 1e-12).sqrt()).max()
    require(pull < LARGEST_PULL, f"The samples do not follow the model: a mean is {pull:.1f} errors off.")


def check_bijection(layer: Bijection, lattice: Continuous, spread: float = 0.1) -> float:
    """Checks the inverse, and both log-determinants against autograd, with weights moved by `spread`.

    It works in float64, and returns |log det|. Near 0 the check shows only that the layer keeps volumes.
    """
    rng = generator(0)
    layer, x = plain.perturbed(layer, rng, spread).double(), plain.draw(lattice, 2, rng).x.double()
    y = layer(x)[0].detach()
    gap = lattice.space.difference(layer.inverse(y)[0], x)
    require(gap.abs().max() < 1e-9, "`inverse` does not undo `forward`.")
    for name, direction, start in (("forward", layer.forward, x), ("inverse", layer.inverse, y)):
        jacobian = functional.jacobian(lambda z, f=direction: f(z[None])[0].flatten(), start[0])
        stated, true = direction(start)[1][0].item(), jacobian.flatten(1).slogdet()[1].item()
        message = f"`{name}` gives the log-determinant {stated:.9g}, but its Jacobian has {true:.9g}."
        require(abs(stated - true) < 1e-9, message)
    return abs(true)
