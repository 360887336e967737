"""Keeps a step that is not finite away from the weights."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nelsa.interfaces.training import Batch, Optimizer
from nelsa.runtime.threads import single_threaded


class Outcome(NamedTuple):
    ess: float
    mean_log_w: float
    #: Whether the log weights and the gradient were finite.
    finite: bool
    #: Whether the network's weights were. If not, the optimiser may be ruined too.
    intact: bool


class Guard:
    """Decides on the host, which must wait for each step's gradient."""

    def __init__(self, parameters: Sequence[Tensor], proven: Sequence[Tensor]) -> None:
        """`proven` are the last weights that gave a finite step."""
        self.parameters, self.proven = list(parameters), list(proven)
        self._weights = [parameter.detach() for parameter in parameters]

    def step(self, drawn: Batch, optimizer: Optimizer, learning_rate: float) -> Outcome | Tensor:
        """Moves the weights, or puts the proven ones back. An outcome on the device is a tensor."""
        with single_threaded():
            ess, mean_log_w, length = self._normalise(drawn).tolist()
            if not math.isfinite(mean_log_w + length):
                intact = all(weight.isfinite().all() for weight in self._weights)
                _copy(self.proven, self._weights)
                return Outcome(ess, mean_log_w, False, intact)
            _copy(self._weights, self.proven)
        optimizer.step(learning_rate)
        return Outcome(ess, mean_log_w, True, True)

    def _grads(self) -> list[Tensor]:
        return [parameter.grad for parameter in self.parameters if parameter.grad is not None]

    def _normalise(self, drawn: Batch) -> Tensor:
        """Scales the gradient to unit length, so that no single batch dominates the optimiser's moments.

        Returns the batch's ESS and mean log weight, and the length that the gradient had.
        """
        mean = drawn.log_w.mean()
        length = torch.zeros_like(mean)
        if grads := self._grads():
            length = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads)))
            torch._foreach_div_(grads, length.clamp(min=1e-12))
        return torch.stack([drawn.ess_tensor(), mean, length])


class DeviceGuard(Guard):
    """Decides on the device, so that the host can queue the next steps.

    The optimiser always takes a step. If that failed, it sees a gradient of zero, and its move is undone.
    """

    def step(self, drawn: Batch, optimizer: Optimizer, learning_rate: float) -> Tensor:
        figures = self._normalise(drawn)
        finite, weights = figures[1:].isfinite().all(), _joined(self._weights)
        failed, proven = ~finite, torch.where(finite, weights, _joined(self.proven))
        _copy(self._parts(proven), self.proven)
        for grad in self._grads():
            grad.masked_fill_(failed, 0)
        optimizer.step(learning_rate)
        _copy(self._parts(torch.where(finite, _joined(self._weights), proven)), self._weights)
        return torch.cat([figures[:2], torch.stack([finite, weights.isfinite().all()])])

    def _parts(self, vector: Tensor) -> list[Tensor]:
        parts = vector.split([weight.numel() for weight in self._weights])
        return [part.view_as(weight) for part, weight in zip(parts, self._weights, strict=True)]


def _copy(sources: list[Tensor], destinations: list[Tensor]) -> None:
    if sources:
        torch._foreach_copy_(destinations, sources)


def _joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat([each.flatten() for each in tensors])
