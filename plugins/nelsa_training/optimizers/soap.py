"""SOAP, the default optimiser."""

import math

import torch
from torch import Tensor

from nelsa import Optimizer
from nelsa.toolkit import Snapshot, single_threaded
from nelsa_training.optimizers.eigenbasis import MEAN_DECAY, POWER_DECAY, Moments
from nelsa_training.optimizers.stacks import SIDES, LaneStack, TensorStack

REFRESH_EVERY = 10
WIDEST_ROTATED_AXIS = 512


class Soap(Optimizer):
    """Adam in the eigenbases of G G^T and G^T G (Vyas et al., arXiv:2409.11321).

    A parameter is a stack of independent matrices over its last two axes; a vector is one column.
    It does not subclass `torch.optim.Optimizer`, whose constructor spends seconds importing the compiler.
    """

    def __init__(self, parameters: list[Tensor]) -> None:
        self.stacks: list[_Group] = []
        self._weights = [parameter for parameter in parameters if parameter.numel()]
        self._unseen = list(self._weights)

    def snapshot(self) -> Snapshot:
        places = {weight: place for place, weight in enumerate(self._weights)}
        stacks = [each.snapshot() | {"weights": [places[w] for w in each.weights]} for each in self.stacks]
        return {"stacks": stacks}

    def restore(self, snapshot: Snapshot) -> None:
        self.stacks = [
            _Group([self._weights[k] for k in each["weights"]], each) for each in snapshot["stacks"]
        ]
        stacked = {weight for stack in self.stacks for weight in stack.weights}
        self._unseen = [weight for weight in self._weights if weight not in stacked]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        # Weights of one shape that get their first gradient in the same step are batched, to save calls.
        arriving: dict[tuple[int, ...], list[Tensor]] = {}
        for weight in self._unseen:
            if weight.grad is not None:
                arriving.setdefault(_matrices(weight).shape[1:], []).append(weight)
        self._unseen = [weight for weight in self._unseen if weight.grad is None]
        self.stacks += map(_Group, arriving.values())
        for stack in self.stacks:
            if any(weight.grad is not None for weight in stack.weights):
                stack.update(learning_rate)


def _matrices(weight: Tensor) -> Tensor:
    if weight.dim() == 3:
        return weight
    return weight.reshape(-1, *weight.shape[-2:]) if weight.dim() > 1 else weight.reshape(1, -1, 1)


class _Group:
    """Weights whose matrices have one shape, and are updated as one stack."""

    def __init__(self, weights: list[Tensor], saved: Snapshot | None = None) -> None:
        self.weights, self.steps = weights, saved["steps"] if saved else 0
        self.counts = [len(_matrices(weight)) for weight in weights]
        moments = Moments(*(saved[name] for name in Moments._fields)) if saved else _first_moments(weights)
        self.stack = LaneStack(moments) if LaneStack.suits(moments) else TensorStack(moments)

    def snapshot(self) -> Snapshot:
        return {"steps": self.steps} | self.stack.moments()._asdict()

    def update(self, learning_rate: float) -> None:
        self.steps += 1
        grads = [_matrices(torch.zeros_like(w) if w.grad is None else w.grad) for w in self.weights]
        moves = self.stack.step(grads, refresh=self.steps < REFRESH_EVERY or self.steps % REFRESH_EVERY == 0)
        debias = math.sqrt(1 - POWER_DECAY**self.steps) / (1 - MEAN_DECAY**self.steps)
        with single_threaded():
            for weight, move in zip(self.weights, moves.split_with_sizes(self.counts), strict=True):
                weight.sub_(move.view_as(weight), alpha=learning_rate * debias)


def _first_moments(weights: list[Tensor]) -> Moments:
    matrices = torch.cat([_matrices(weight) for weight in weights])
    bases = {
        side: torch.eye(size).to(matrices).repeat(len(matrices), 1, 1)
        for side, size in zip(SIDES, matrices.shape[1:], strict=True)
        if 1 < size <= WIDEST_ROTATED_AXIS
    }
    grams = {side: torch.zeros_like(basis) for side, basis in bases.items()}
    return Moments(torch.zeros_like(matrices), torch.zeros_like(matrices), bases, grams)
