"""The training loop."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nelsa.errors import InputError, RunError
from nelsa.interfaces.chain import MarkovChain, Walker
from nelsa.interfaces.lattice import Target
from nelsa.interfaces.sampler import Sampler
from nelsa.interfaces.training import Batch, Context, GradientEstimator, Strategy
from nelsa.progress import Observer, Progress, silent
from nelsa.resources import draw_seed, generator
from nelsa.soap import Soap
from nelsa.workers import Workers

WARM_UP_STEPS = 10
MAX_FAILED_STEPS = 20
HISTORY = ("step", "seconds", "ess", "mean_log_w")


class Diverged(RunError):
    """Training had to stop. The sampler has the last weights that gave a finite step."""

    def __init__(self, message: str, history: dict[str, np.ndarray]) -> None:
        super().__init__(message)
        self.history = history


def fit(
    sampler: Sampler,
    base: Target,
    gradient: GradientEstimator | None,
    rng: torch.Generator,
    *,
    strategies: Sequence[Strategy] = (),
    steps: int | None = None,
    seconds: float | None = None,
    batch: int = 256,
    learning_rate: float = 0.01,
    observer: Observer = silent,
) -> dict[str, np.ndarray]:
    """Train for `steps` or for `seconds`, with the rate decaying to zero. Returns the history.

    A Markov chain has no gradient; its strategies alone learn.
    """
    if (steps is None) == (seconds is None):
        raise InputError("Give exactly one of steps and seconds.")
    gradient = gradient or _DrawOnly()
    parameters = [parameter for parameter in sampler.parameters() if parameter.requires_grad]
    optimizer, context = Soap(parameters), Context(sampler, rng)
    rows: list[tuple[float, ...]] = []
    failures, recent_ess = 0, 0.0
    proven = [parameter.detach().clone() for parameter in parameters]
    # Two gradients have the same sum in either order, so two workers keep a run reproducible.
    halved = sampler.concurrent and gradient.concurrent and batch >= sampler.smallest_shared_batch
    with Workers(rng.device, 2 if halved else 1) as workers:
        streams = [generator(draw_seed(rng), rng.device) for _ in range(workers.count)]
        for context.step, context.progress, elapsed in _clock(steps, seconds):
            target = base
            for strategy in strategies:
                target = strategy.target(target, context)
            for parameter in parameters:
                parameter.grad = None
            drawn = _backward(gradient, target, batch, [replace(context, rng=s) for s in streams], workers)
            if fault := _fault(drawn, target, parameters):
                failures += 1
                if not all(parameter.isfinite().all() for parameter in parameters):
                    optimizer = Soap(parameters)
                _copy(proven, parameters)
                if failures < MAX_FAILED_STEPS:
                    continue
                raise Diverged(
                    f"{fault} was not finite for {failures} steps in a row, up to step {context.step}. Lower "
                    "train.learning_rate, and check that the action is finite.",
                    _history(rows),
                )
            failures = 0
            _copy(parameters, proven)
            warm_up = min(1, context.step / WARM_UP_STEPS)
            optimizer.step(learning_rate * warm_up * (1 - context.progress) ** 1.5)
            for strategy in strategies:
                strategy.update(drawn, target, context)
            ess = drawn.ess()
            rows.append((context.step, elapsed, ess, float(drawn.log_w.mean())))
            recent_ess += (ess - recent_ess) / min(len(rows), 20)
            observer(Progress("train", context.progress, recent_ess if parameters else None))
        for strategy in strategies:
            strategy.finish(base, context)
    if rows:
        observer(Progress("train", 1.0, recent_ess if parameters else None))
    return _history(rows)


def _history(rows: list[tuple[float, ...]]) -> dict[str, np.ndarray]:
    return dict(zip(HISTORY, np.array(rows).reshape(-1, len(HISTORY)).T, strict=True))


class _DrawOnly(GradientEstimator):
    walker: Walker | None = None

    def backward(self, target: Target, n: int, context: Context) -> Batch:
        if not isinstance(context.sampler, MarkovChain):
            raise InputError("Only a Markov chain can be trained without a gradient. Name one.")
        self.walker = self.walker or context.sampler.thermalized(target, context.rng, most=n)
        x = self.walker.advance(n, target, context.rng)
        return Batch(target.lattice.terms(x), torch.zeros(n, dtype=torch.float64))


def _clock(steps: int | None, seconds: float | None) -> Iterator[tuple[int, float, float]]:
    """The step, counted from 1, the share of the budget that is spent, and the seconds so far."""
    start, done = time.perf_counter(), 0
    while True:
        elapsed = time.perf_counter() - start
        spent, budget = (elapsed, seconds or 0) if steps is None else (done, steps)
        if spent >= budget:
            return
        done += 1
        yield done, spent / budget, elapsed


def _backward(
    gradient: GradientEstimator, target: Target, n: int, contexts: Sequence[Context], workers: Workers
) -> Batch:
    parts = list(workers.map(lambda each: gradient.backward(target, n // len(contexts), each), contexts))
    terms = {name: torch.cat([part.terms[name] for part in parts]) for name in parts[0].terms}
    return Batch(terms, torch.cat([part.log_w for part in parts]), parts[0].from_target)


@torch.no_grad()
def _copy(sources: Sequence[Tensor], destinations: Sequence[Tensor]) -> None:
    for source, destination in zip(sources, destinations, strict=True):
        destination.copy_(source)


def _fault(drawn: Batch, target: Target, parameters: Sequence[Tensor]) -> str | None:
    """What is not finite in this step, if anything. Otherwise the gradient is made ready for use."""
    if not drawn.log_w.isfinite().all():
        return "The sampler's density" if target.action(drawn.terms).isfinite().all() else "The action"
    return None if _normalise_gradient(parameters) else "The gradient"


def _normalise_gradient(parameters: Sequence[Tensor]) -> bool:
    """Scale the gradient to unit length, so that no single batch dominates. False if it is not finite."""
    grads = [parameter.grad for parameter in parameters if parameter.grad is not None]
    norm = math.hypot(*(float(grad.norm()) for grad in grads))
    if not math.isfinite(norm):
        return False
    for grad in grads:
        grad /= max(norm, 1e-12)
    return True
