"""One gradient from a batch that is shared among threads and processes."""

import threading
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from nelsa.interfaces.lattice import Target
from nelsa.interfaces.training import Batch, Context, GradientEstimator
from nelsa.runtime.graphs import Replay
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.streams import generator, stream_seed
from nelsa.runtime.threads import Threads


class SharedStep:
    """Each thread of each process draws one *part* of the batch, from a stream of its own."""

    def __init__(
        self,
        gradient: GradientEstimator,
        processes: ProcessGroup,
        threads: Threads,
        seed: int,
        replay: Replay | None = None,
    ) -> None:
        """`replay` serves a batch that is not shared."""
        self.gradient, self.processes, self.threads, self.seed = gradient, processes, threads, seed
        self.parts = processes.size * threads.count
        self._replay = replay
        self._offered: list[Tensor] = []
        self._joined = torch.empty(0)
        self._barrier = threading.Barrier(threads.count, self._exchange)

    def _exchange(self) -> None:
        own = torch.cat(self._offered)
        self._joined = torch.cat(self.processes.gather(own)).to(own.device)

    def backward(self, target: Target, n: int, context: Context, parameters: Sequence[Tensor]) -> Batch:
        """Leaves the mean gradient of all the parts in `.grad`, and returns the whole batch."""
        if self.parts > 1:
            return self._in_parts(target, n, context, parameters)

        def gradient(rng: torch.Generator) -> tuple[Batch, list[Tensor | None]]:
            for parameter in parameters:
                parameter.grad = None
            batch = self.gradient.backward(target, max(1, n), replace(context, rng=rng))
            return batch, [parameter.grad for parameter in parameters]

        rng = self._rng(context, 0)
        batch, grads = self._replay(gradient, rng, (target, n)) if self._replay else gradient(rng)
        for parameter, grad in zip(parameters, grads, strict=True):
            parameter.grad = grad
        return batch

    def _rng(self, context: Context, part: int) -> torch.Generator:
        return generator(stream_seed(self.seed, context.step, part), context.rng.device)

    def _in_parts(self, target: Target, n: int, context: Context, parameters: Sequence[Tensor]) -> Batch:
        count, device = self.threads.count, context.rng.device
        self._offered = [torch.empty(0)] * count

        def work(thread: int) -> Batch | None:
            def join(values: Tensor) -> Tensor:
                self._offered[thread] = values
                self._barrier.wait()
                return self._joined

            part = self.processes.rank * count + thread
            own_context = replace(context, rng=self._rng(context, part), part=part, join=join)
            try:
                return self.gradient.backward(target, max(1, n // self.parts), own_context)
            except threading.BrokenBarrierError:
                return None  # The thread that failed reports why.
            except BaseException:
                self._barrier.abort()
                raise

        for parameter in parameters:
            parameter.grad = None
        own = [batch for batch in self.threads.map(work, range(count)) if batch is not None]
        # The gather comes first because gloo, which carries it, notices a dead process at once. NCCL may not.
        batches = [batch for each in self.processes.gather(own) for batch in each]
        grads = [parameter.grad for parameter in parameters if parameter.grad is not None]
        self.processes.sum_in_place(grads)
        for grad in grads:
            grad /= self.parts
        terms = {name: torch.cat([each.terms[name].to(device) for each in batches]) for name in own[0].terms}
        return Batch(terms, torch.cat([batch.log_w.to(device) for batch in batches]), own[0].from_target)
