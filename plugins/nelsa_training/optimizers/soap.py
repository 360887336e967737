"""SOAP, the default optimiser."""

import math

import torch
from torch import Tensor

from nelsa import Optimizer
from nelsa.toolkit import Resumable, Snapshot

MEAN_DECAY = 0.9
POWER_DECAY = 0.97
REFRESH_EVERY = 10
WIDEST_ROTATED_AXIS = 512


class Soap(Optimizer):
    """Adam in the eigenbases of G G^T and G^T G (Vyas et al., arXiv:2409.11321).

    A parameter is a stack of independent matrices over its last two axes; a vector is one column.
    It does not subclass `torch.optim.Optimizer`, whose constructor spends seconds importing the compiler.
    """

    def __init__(self, parameters: list[Tensor]) -> None:
        self.stacks: list[_Stack] = []
        self._weights = [parameter for parameter in parameters if parameter.numel()]
        self._unseen = list(self._weights)

    def snapshot(self) -> Snapshot:
        places = {weight: place for place, weight in enumerate(self._weights)}
        stacks = [each.snapshot() | {"weights": [places[w] for w in each.weights]} for each in self.stacks]
        return {"stacks": stacks}

    def restore(self, snapshot: Snapshot) -> None:
        self.stacks = []
        for saved in snapshot["stacks"]:
            self.stacks.append(_Stack([self._weights[place] for place in saved["weights"]]))
            self.stacks[-1].restore(saved)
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
        self.stacks += map(_Stack, arriving.values())
        for stack in self.stacks:
            if any(weight.grad is not None for weight in stack.weights):
                stack.update(learning_rate)


def _matrices(weight: Tensor) -> Tensor:
    return weight.reshape(-1, *weight.shape[-2:]) if weight.dim() > 1 else weight.reshape(1, -1, 1)


class _Stack(Resumable):
    remembered = ("steps", "mean", "power", "bases", "grams")

    def __init__(self, weights: list[Tensor]) -> None:
        self.weights, self.steps = weights, 0
        self.counts = [len(_matrices(weight)) for weight in weights]
        matrices = torch.cat([_matrices(weight) for weight in weights])
        self.mean, self.power = torch.zeros_like(matrices), torch.zeros_like(matrices)
        self.bases = {
            side: torch.eye(size).to(matrices).repeat(len(matrices), 1, 1)
            for side, axis in (("rows", 1), ("columns", 2))
            if 1 < (size := matrices.shape[axis]) <= WIDEST_ROTATED_AXIS
        }
        self.grams = {side: torch.zeros_like(basis) for side, basis in self.bases.items()}

    def update(self, learning_rate: float) -> None:
        grad = torch.cat([_matrices(torch.zeros_like(w) if w.grad is None else w.grad) for w in self.weights])
        self.steps += 1
        self.mean.lerp_(grad, 1 - MEAN_DECAY)
        self.power.lerp_(self._rotated(grad).square(), 1 - POWER_DECAY)
        direction = self._rotated(self.mean) / self.power.sqrt().add_(1e-12)
        debias = math.sqrt(1 - POWER_DECAY**self.steps) / (1 - MEAN_DECAY**self.steps)
        moves = self._rotated(direction, back=True).split(self.counts)
        for weight, move in zip(self.weights, moves, strict=True):
            weight.sub_(move.view(weight.shape), alpha=learning_rate * debias)
        for side, gram in self.grams.items():
            factor = grad if side == "rows" else grad.mT
            gram.baddbmm_(factor, factor.mT, beta=POWER_DECAY)
            if self.steps < REFRESH_EVERY or self.steps % REFRESH_EVERY == 0:
                self._refresh(side)

    def _rotated(self, stack: Tensor, back: bool = False) -> Tensor:
        if "rows" in self.bases:
            stack = torch.bmm(self.bases["rows"] if back else self.bases["rows"].mT, stack)
        if "columns" in self.bases:
            stack = torch.bmm(stack, self.bases["columns"].mT if back else self.bases["columns"])
        return stack

    def _refresh(self, side: str) -> None:
        """One step of subspace iteration, with the second moments carried over to the new basis."""
        old = self.bases[side]
        pushed = self.grams[side] @ old
        eigenvalues = (old * pushed).sum(1, keepdim=True)
        # The shift keeps directions that have had no gradient yet where they are.
        pushed = pushed / (eigenvalues.amax(2, keepdim=True) + 1e-30) + 1e-6 * old
        order = eigenvalues.argsort(dim=2, descending=True, stable=True).expand_as(old)
        self.bases[side] = torch.linalg.qr(pushed.gather(2, order)).Q.contiguous()
        overlap = (self.bases[side].mT @ old).square()
        self.power = overlap @ self.power if side == "rows" else self.power @ overlap.mT
