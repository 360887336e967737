"""The processes that share one run under `torchrun`. A lone process is a team of one."""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from nelsa.errors import InputError, RunError

# The others wait while the first process reads or copies a large file.
PATIENCE = timedelta(hours=6)


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @classmethod
    def of_launcher(cls, device: torch.device) -> Team:
        if not distributed.is_available():
            return cls()
        if not distributed.is_initialized():
            if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) < 2:
                return cls()
            if device.type == "cuda":
                torch.cuda.set_device(device)
            distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE
            )
            atexit.register(distributed.destroy_process_group)
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes."""
        return self.rank == 0

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError:
            raise RunError(
                f"Process {self.rank} of {self.size} has lost contact with another, which has died or been "
                "stopped. The same command continues from the last checkpoint."
            ) from None

    def gather[Value](self, value: Value, to_all: bool = True) -> list[Value]:
        """Everyone's value, by rank. Without `to_all`, only the leader gets them."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            with self._talking():
                if to_all:
                    distributed.all_gather_object(values, value)
                else:
                    distributed.gather_object(value, values if self.leads else None, dst=0)
        return values if to_all or self.leads else []

    def lead[Value](self, work: Callable[[], Value]) -> Value:
        """The leader does the work, and everyone gets its result or its error."""
        if self.size == 1:
            return work()
        try:
            outcome = (work() if self.leads else None), None
        except (InputError, RunError) as error:
            outcome = None, error  # type: ignore[assignment]
        value, failure = self.gather(outcome)[0]
        if failure is not None:
            raise failure
        return value  # type: ignore[return-value]

    def largest(self, *numbers: float) -> Sequence[float]:
        if self.size == 1:
            return numbers
        joined = torch.tensor(numbers, dtype=torch.float64)
        with self._talking():
            distributed.all_reduce(joined, distributed.ReduceOp.MAX)
        return joined.tolist()

    @torch.no_grad()
    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Each becomes its sum over the team, in one message."""
        if self.size > 1 and tensors:
            flat = torch.cat([each.flatten() for each in tensors])
            with self._talking():
                distributed.all_reduce(flat)
            for each, part in zip(tensors, flat.split([each.numel() for each in tensors]), strict=True):
                each.copy_(part.view(each.shape))

    def follow_leader(self, tensors: Sequence[Tensor]) -> None:
        for each in tensors if self.size > 1 else ():
            with self._talking():
                distributed.broadcast(each.detach(), 0)
