"""Checks of the contracts of a GradientEstimator, a Strategy and an Estimator."""

import numpy as np
import torch

from nelsa.interfaces.estimator import Estimator
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.interfaces.sampler import Density, Draw
from nelsa.interfaces.training import Context, GradientEstimator, Strategy
from nelsa.recipes.recipe import Choice
from nelsa.recipes.settings import build
from nelsa.runtime.streams import generator
from nelsa.statistics.jackknife import propagate
from nelsa.storage.snapshots import through_storage
from nelsa.testing.plain import LARGEST_PULL, SAMPLES, PlainEnsemble, require
from nelsa.testing.samplers import check_draws, check_score, gradient_and_slope
from nelsa.training.loop import fit

STEPS = 60
# A mixture may train one network at a time, and that network accounts for only a part of the slope.
LEAST_SLOPE_SHARE = 0.01


@torch.no_grad()
def _divergence(sampler: Density, plain: PlainEnsemble) -> float:
    """KL(q || p), up to the small error of ln Z."""
    x, log_q = sampler.sample(SAMPLES // 4, plain.target, generator(1))
    return plain.log_z - float(plain.target.log_weight(plain.target.lattice.terms(x), log_q).mean())


def check_gradient(gradient: GradientEstimator, sampler: Density, lattice: Lattice) -> None:
    """Checks that it returns its batch, and that it at least halves KL(q || p) of the untrained `sampler`."""
    rng, target = generator(0), Target.of(lattice)
    plain, batch = PlainEnsemble(target, rng), gradient.backward(target, 32, Context(sampler, rng))
    complete = batch.log_w.shape == target.action(batch.terms).shape == (32,)
    require(complete, "The batch needs a row for each draw.")
    attached = any(each.requires_grad for each in (batch.log_w, *batch.terms.values()))
    require(not attached, "The batch must be detached.")
    require(any(weight.grad is not None for weight in sampler.parameters()), "`backward` leaves no gradient.")
    before = _divergence(sampler, plain)
    fit(sampler, target, gradient, rng, steps=STEPS)
    after = _divergence(sampler, plain)
    require(after < before / 2, f"Training took KL(q || p) only from {before:.3g} to {after:.3g}.")
    gradient.restore(through_storage(gradient.snapshot()))


def check_strategy(strategy: Strategy, sampler: Density, lattice: Lattice) -> None:
    """Checks that training with it leaves an exact density with the right gradient, which finds Z."""
    rng, target, wrapped = generator(0), Target.of(lattice), strategy.wrap(sampler)
    assert isinstance(wrapped, Density)
    choice = Choice.read(wrapped.defaults()["train"]["gradient"], "the sampler's defaults")
    gradient = build("gradient", choice, lattice=lattice, sampler=wrapped)[0]
    fit(wrapped, target, gradient, rng, strategies=[strategy], steps=STEPS)
    strategy.restore(through_storage(strategy.snapshot()))
    final, plain = strategy.final_target(target), PlainEnsemble(target, rng)
    check_draws(wrapped, final, rng)
    _check_gradients(wrapped, strategy.target(target, Context(wrapped, rng, STEPS, 1.0)), final, rng)
    x, log_q = wrapped.sample(SAMPLES, final, rng)
    w = (target.log_weight(lattice.terms(x), log_q) - plain.log_z).exp()
    error = (w.var() / SAMPLES + plain.w.square().sum() - 1 / plain.n).sqrt()
    tolerance = LARGEST_PULL * min(float(error), 0.02)
    require(abs(w.mean() - 1) < tolerance, f"Its draws find {w.mean():.3g} times the model's Z.")


def _check_gradients(sampler: Density, training: Target, final: Target, rng: torch.Generator) -> None:
    x = sampler.sample(64, final, rng).x.detach()
    check_score(sampler, final, Draw(x, sampler.log_prob(x, final)), rng)
    norm, slope = gradient_and_slope(sampler, training, sampler.training_sample(64, training, rng), rng)
    agrees = LEAST_SLOPE_SHARE * norm < slope < 1.05 * norm
    require(agrees, f"In `training_sample`, log q has the gradient {norm:.3g}, but the slope {slope:.3g}.")


def check_estimator(estimator: Estimator, lattice: Lattice) -> None:
    """Checks its means and errors on random configurations of known density. Labelled means are exempt."""
    target = Target.of(lattice)
    plain = PlainEnsemble(target, generator(0))
    replicas = estimator.estimate([plain], target)
    require(replicas.n == plain.n, f"It counts {replicas.n} of {plain.n} samples.")
    found = propagate(replicas, lambda means: means)
    for name, values in plain.whole.averaged(target).items():
        present = name in found and found[name].value.shape == values.shape[1:]
        require(present, f"The mean of '{name}' is missing or misshapen.")
        if replicas.label is None and values.std(0).min() > 0:
            mean, variance = (each.numpy() for each in plain.mean(values.reshape(plain.n, -1)))
            value, error = found[name].value.ravel(), found[name].error.ravel()
            agrees = (abs(value - mean) < LARGEST_PULL * error).all()
            require(agrees, f"The mean of '{name}' is {value}, not {mean}.")
            plausible = (error > np.sqrt(variance) / 2).all()
            require(plausible, f"The error of '{name}' is less than half of what these samples allow.")
