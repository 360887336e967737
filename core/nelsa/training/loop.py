"""The training loop."""

import math
import time
from array import array
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.lattice import Target
from nelsa.interfaces.resumable import Resumable, Snapshot
from nelsa.interfaces.sampler import Sampler
from nelsa.interfaces.training import Batch, Context, GradientEstimator, Optimizer, Strategy
from nelsa.recipes.recipe import DEFAULT_OPTIMIZER, Choice
from nelsa.recipes.settings import build
from nelsa.runtime import interrupts
from nelsa.runtime.errors import InputError, RunError
from nelsa.runtime.graphs import Replay
from nelsa.runtime.memory import reporting_exhaustion
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.progress import Observer, Progress, silent
from nelsa.runtime.streams import draw_seed, step_generator
from nelsa.runtime.threads import Threads, single_threaded
from nelsa.sampling.chains import Chain, MarkovChain
from nelsa.training.guard import DeviceGuard, Guard, Outcome
from nelsa.training.shared_step import SharedStep

WARM_UP_STEPS = 10
MAX_FAILED_STEPS = 20
# The leader's weights are broadcast this often, since machines that round differently would drift apart.
REALIGN_EVERY = 100
# A GPU that checks its own steps reports on this many at once.
READ_EVERY = 10
HISTORY = ("step", "seconds", "ess", "mean_log_w")

History = dict[str, np.ndarray]


class Diverged(RunError):
    """Training had to stop. The sampler has the last weights that gave a finite step."""


@reporting_exhaustion()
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
    optimizer: str | Mapping[str, Any] = DEFAULT_OPTIMIZER,
    observer: Observer = silent,
) -> History:
    """Train for `steps` or for `seconds`, with the rate decaying to zero. Returns the history.

    A Markov chain has no gradient; its strategies alone learn.
    """
    if (steps is None) == (seconds is None):
        raise InputError("Give exactly one of steps and seconds.")
    choice = Choice.read(optimizer, "the optimizer")
    seed = draw_seed(rng)
    training = Training(sampler, base, gradient, choice, strategies, seed, rng.device, ProcessGroup())
    training.run(steps, seconds, batch, learning_rate, observer)
    return training.history()


class Training(Resumable):
    """The state of the loop. A step's random streams follow from the seed, so they need no checkpoint."""

    remembered = ("done", "elapsed", "failures", "recent_ess", "proven")

    def __init__(
        self,
        sampler: Sampler,
        base: Target,
        gradient: GradientEstimator | None,
        optimizer: Choice | None,
        strategies: Sequence[Strategy],
        seed: int,
        device: torch.device,
        processes: ProcessGroup,
    ) -> None:
        self.sampler, self.base, self.strategies = sampler, base, strategies
        self.seed, self.device, self.processes = seed, device, processes
        self.gradient = gradient or _DrawOnly(sampler)
        self.parameters = [parameter for parameter in sampler.parameters() if parameter.requires_grad]
        self._choice = optimizer or Choice(name=DEFAULT_OPTIMIZER)
        self.optimizer, self._rows = self._new_optimizer(), array("d")
        self.done, self.elapsed, self.failures, self.recent_ess = 0, 0.0, 0, 0.0
        #: The last weights that gave a finite step.
        self.proven = [parameter.detach().clone() for parameter in self.parameters]
        #: The steps that are not yet in the history: the number, the time, and what the guard returned.
        self._unread: list[tuple[int, float, Outcome | Tensor]] = []

    def _new_optimizer(self) -> Optimizer:
        return build("optimizer", self._choice, parameters=self.parameters)[0]

    def history(self) -> History:
        return dict(zip(HISTORY, np.array(self._rows).reshape(-1, len(HISTORY)).T, strict=True))

    def snapshot(self) -> Snapshot:
        """Every process of the group must call this."""
        return super().snapshot() | {
            "rows": np.array(self._rows),
            "optimizer": self.optimizer.snapshot(),
            "strategies": [strategy.snapshot() for strategy in self.strategies],
            "gradients": self.processes.gather(self.gradient.snapshot()),
        }

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self._rows = array("d", snapshot["rows"].tobytes())
        self.optimizer.restore(snapshot["optimizer"])
        for strategy, each in zip(self.strategies, snapshot["strategies"], strict=True):
            strategy.restore(each)
        if self.processes.rank < len(snapshot["gradients"]):
            self.gradient.restore(snapshot["gradients"][self.processes.rank])

    def run(
        self,
        steps: int | None,
        seconds: float | None,
        batch: int,
        learning_rate: float,
        observer: Observer = silent,
        save: Callable[[], Any] = lambda: None,
        every: float = math.inf,
    ) -> None:
        """`save` is called between steps: `every` so many seconds, and before an interruption."""
        sampler, start, saved = self.sampler, time.perf_counter() - self.elapsed, self.elapsed
        # Two gradients have the same sum in either order, so two threads keep a run reproducible.
        large = batch >= sampler.smallest_shared_batch * self.processes.size
        most = 2 if large and sampler.concurrent and self.gradient.concurrent else 1
        # Every process takes the fewest threads that any of them has.
        count = -int(self.processes.largest(-min(torch.get_num_threads(), most))[0])
        budget, first, starting = steps or seconds or 0, self.done + 1, 0.0

        def spent() -> float:
            return self.elapsed - starting if steps is None else self.done

        # Processes exchange their batches through the host, so they wait for the device anyway.
        alone_on_gpu = self.device.type == "cuda" and self.processes.size == 1 and bool(self.parameters)
        queued = alone_on_gpu and sampler.replayable and self.gradient.replayable
        queued = queued and all(strategy.replayable for strategy in self.strategies)
        guard = (DeviceGuard if queued else Guard)(self.parameters, self.proven)
        in_kernels = self.device.type == "cpu" and any(
            getattr(x, "threaded_kernels", 0) for x in sampler.modules()
        )
        with Threads(self.device, count) as threads, single_threaded() if in_kernels else nullcontext():
            replay = Replay(self.device, queued)
            shared = SharedStep(self.gradient, self.processes, threads, self.seed, replay)
            while spent() < budget:
                progress, self.done = spent() / budget, self.done + 1
                if self.done % REALIGN_EVERY == 1:
                    modules = (sampler, *self.strategies)
                    self.processes.broadcast([t for each in modules for t in each.state_dict().values()])
                self._step(shared, guard, self._context(progress), batch, learning_rate)
                if not queued or self.done % READ_EVERY == 1:
                    self._read_back()
                    if len(self._rows) < self.done * len(HISTORY):
                        replay.stop("a step has failed")
                observer(Progress("train", progress, self.recent_ess if self.parameters else None))
                before, elapsed = self.elapsed, time.perf_counter() - start
                self.elapsed, stop = self.processes.largest(elapsed, interrupts.requested())
                if self.done == first:
                    # Compiling kernels, or loading a GPU's libraries, could use up a short budget.
                    starting = self.elapsed - before
                if (stop or self.elapsed - saved >= every) and spent() < budget:
                    self._read_back()
                    save()
                    (saved,) = self.processes.largest(time.perf_counter() - start)
                    if stop:
                        raise interrupts.Interrupted(int(stop))
            self._read_back()
            for strategy in self.strategies:
                strategy.finish(self.base, self._context(1.0, "finish"))
        self.elapsed = time.perf_counter() - start
        if self._rows:
            observer(Progress("train", 1.0, self.recent_ess if self.parameters else None))

    def _context(self, progress: float, purpose: str = "strategies") -> Context:
        rng = step_generator(self.seed, self.done, purpose, self.device)
        return Context(self.sampler, rng, self.done, progress)

    def _step(
        self, shared: SharedStep, guard: Guard, context: Context, batch: int, learning_rate: float
    ) -> None:
        target = self.base
        for strategy in self.strategies:
            target = strategy.target(target, context)
        drawn = shared.backward(target, batch, context, self.parameters)
        rate = learning_rate * min(1, self.done / WARM_UP_STEPS) * (1 - context.progress) ** 1.5
        outcome = guard.step(drawn, self.optimizer, rate)
        self._unread.append((self.done, self.elapsed, outcome))
        self._latest = drawn, target
        if isinstance(outcome, Tensor) or outcome.finite:
            for strategy in self.strategies:
                strategy.update(drawn, target, context)

    def _read_back(self) -> None:
        """Adds the finite steps to the history, and stops training that keeps failing."""
        unread, self._unread = self._unread, []
        for step, seconds, outcome in unread:
            ess, mean_log_w, finite, intact = outcome.tolist() if isinstance(outcome, Tensor) else outcome
            self.failures = 0 if finite else self.failures + 1
            if finite:
                self._rows.extend((step, seconds, ess, mean_log_w))
                self.recent_ess += (ess - self.recent_ess) / min(len(self._rows) // len(HISTORY), 20)
            elif not intact:
                self.optimizer = self._new_optimizer()
        if unread and self.failures >= MAX_FAILED_STEPS:
            raise Diverged(
                f"{_fault(*self._latest)} was not finite for {self.failures} steps in a row, up to step "
                f"{self.done}. Lower train.learning_rate, and check that the action is finite."
            )


class _DrawOnly(GradientEstimator):
    """Draws batches and computes no gradient. It serves a Markov chain, whose strategies alone learn."""

    def __init__(self, sampler: Sampler) -> None:
        self.chain = Chain(sampler) if isinstance(sampler, MarkovChain) else None

    def backward(self, target: Target, n: int, context: Context) -> Batch:
        if self.chain is None:
            raise InputError("Only a Markov chain can be trained without a gradient. Name one.")
        x = self.chain.thermalized(target, context.rng, most=n).advance(n, target, context.rng)
        return Batch(target.lattice.terms(x), x.new_zeros(n, dtype=torch.float64))

    def snapshot(self) -> Snapshot:
        return self.chain.snapshot() if self.chain else {}

    def restore(self, snapshot: Snapshot) -> None:
        if self.chain:
            self.chain.restore(snapshot)


def _fault(drawn: Batch, target: Target) -> str:
    """Names what was not finite in a failed step."""
    if drawn.log_w.isfinite().all():
        return "The gradient"
    return "The sampler's density" if target.action(drawn.terms).isfinite().all() else "The action"
