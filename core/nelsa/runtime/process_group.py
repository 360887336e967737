"""The processes that share one run under torchrun or srun. A lone process is a group of one."""

import atexit
import re
import socket
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from nelsa.runtime.errors import InputError, RunError
from nelsa.runtime.interrupts import Interrupted
from nelsa.runtime.launcher import launched_rank
from nelsa.runtime.memory import reporting_exhaustion

# The other processes may wait this long while the leader reads or copies a large file.
TIMEOUT = timedelta(hours=6)
# How gloo and NCCL say that another process is gone. gloo raises a plain RuntimeError.
LOST_PEER = re.compile(r"(closed|reset) by peer|broken pipe|remote process exited", re.IGNORECASE)


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @classmethod
    def of_launcher(cls, device: torch.device) -> ProcessGroup:
        if not distributed.is_available():
            return cls()
        if not distributed.is_initialized():
            if launched_rank() is None:
                return cls()
            if device.type == "cuda":
                torch.cuda.set_device(device)
            backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
            try:
                distributed.init_process_group(backend, timeout=TIMEOUT)
            except (RuntimeError, ValueError) as error:
                raise RunError(
                    "The processes could not form a group. Check MASTER_ADDR, MASTER_PORT and "
                    f"GLOO_SOCKET_IFNAME. The cause: {str(error).partition('\n')[0]}"
                ) from None
            atexit.register(distributed.destroy_process_group)
        group = cls(distributed.get_rank(), distributed.get_world_size())
        if device.type == "cuda":
            group.require_own_gpus(device)
        return group

    def require_own_gpus(self, device: torch.device) -> None:
        """NCCL needs a GPU for each process. Indices cannot tell, as processes may see different GPUs."""
        gpus = self.gather((socket.gethostname(), str(torch.cuda.get_device_properties(device).uuid)))
        for host, count in Counter(host for host, _ in gpus).items():
            if (distinct := len({gpu for gpu in gpus if gpu[0] == host})) < count:
                raise InputError(
                    f"{count} processes on {host} share {distinct} GPU{'s' * (distinct > 1)}. Start one "
                    "process for each GPU, with --device cuda, or use --device cpu."
                )

    @property
    def is_leader(self) -> bool:
        """Whether this is the process that writes."""
        return self.rank == 0

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            with reporting_exhaustion():
                yield
        except RunError:
            raise
        except RuntimeError as error:
            cause = " ".join(str(error).split()).rstrip(".")
            problem = f"could not exchange data with the others: {cause:.600}."
            if isinstance(error, distributed.DistNetworkError) or LOST_PEER.search(cause):
                problem = "has lost contact with another, which has died or been stopped."
            advice = "The same command continues from the last checkpoint."
            raise RunError(f"Process {self.rank} of {self.size} {problem} {advice}") from None

    def gather[Value](self, value: Value, to_all: bool = True) -> list[Value]:
        """The value of each process, by rank. Without `to_all`, only the leader gets them.

        Tensors that pass between processes arrive on the CPU.
        """
        values: list[Any] = [value] * self.size
        if self.size > 1:
            value = _on_cpu(value)
            with self._reporting_failure():
                if to_all:
                    distributed.all_gather_object(values, value)
                else:
                    distributed.gather_object(value, values if self.is_leader else None, dst=0)
        return values if to_all or self.is_leader else []

    def on_leader[Value](self, work: Callable[[], Value]) -> Value:
        """The leader does the work, and every process gets its result or its error."""
        if self.size == 1:
            return work()
        try:
            outcome = (work() if self.is_leader else None), None
        except (InputError, RunError, Interrupted) as error:
            outcome = None, error  # type: ignore[assignment]
        value, failure = self.gather(outcome)[0]
        if failure is not None:
            raise failure
        return value  # type: ignore[return-value]

    def largest(self, *numbers: float) -> Sequence[float]:
        if self.size == 1:
            return numbers
        joined = torch.tensor(numbers, dtype=torch.float64)
        with self._reporting_failure():
            distributed.all_reduce(joined, distributed.ReduceOp.MAX)
        return joined.tolist()

    @torch.no_grad()
    def sum_in_place(self, tensors: Sequence[Tensor]) -> None:
        """Replaces each tensor by its sum over the group. All travel in one message."""
        if self.size > 1 and tensors:
            flat = torch.cat([each.flatten() for each in tensors])
            with self._reporting_failure():
                distributed.all_reduce(flat)
            for each, part in zip(tensors, flat.split([each.numel() for each in tensors]), strict=True):
                each.copy_(part.view(each.shape))

    def broadcast(self, tensors: Sequence[Tensor]) -> None:
        for each in tensors if self.size > 1 else ():
            with self._reporting_failure():
                distributed.broadcast(each.detach(), 0)


def _on_cpu(value: Any) -> Any:
    """A pickled CUDA tensor would be rebuilt on its sender's GPU, which the receiver may not even see."""
    match value:
        case Tensor():
            return value.detach().cpu()
        case dict():
            return {key: _on_cpu(each) for key, each in value.items()}
        case list() | tuple():
            # A named tuple is rebuilt by its `_make`.
            return getattr(value, "_make", type(value))(map(_on_cpu, value))
    return value
