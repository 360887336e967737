"""SOAP's arithmetic on a stack of matrices, which are torch tensors or a kernel's `Matrices`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

MEAN_DECAY = 0.9
POWER_DECAY = 0.97


class Moments(NamedTuple):
    """Running means over the gradients G. They change in place."""

    #: Of G, and of its squares in the eigenbases.
    mean: Any
    power: Any
    #: The eigenvectors of the `grams`, G G^T for "rows" and G^T G for "columns". A side may be missing.
    bases: dict[str, Any]
    grams: dict[str, Any]

    def advance(self, grad: Any) -> Any:
        """Takes in a gradient, and returns Adam's direction in the eigenbases, rotated back."""
        self.mean.lerp_(grad, 1 - MEAN_DECAY)
        self.power.lerp_(self._rotated(grad).square(), 1 - POWER_DECAY)
        for side, gram in self.grams.items():
            factor = grad if side == "rows" else grad.mT
            gram.copy_(gram * POWER_DECAY + factor @ factor.mT)
        return self._rotated(self._rotated(self.mean) / (self.power.sqrt() + 1e-12), back=True)

    def _rotated(self, stack: Any, back: bool = False) -> Any:
        if "rows" in self.bases:
            stack = (self.bases["rows"] if back else self.bases["rows"].mT) @ stack
        if "columns" in self.bases:
            stack = stack @ (self.bases["columns"].mT if back else self.bases["columns"])
        return stack

    def refresh(self, side: str) -> None:
        """One step of subspace iteration, with the second moments carried over to the new basis."""
        old, power = self.bases[side], self.power if side == "rows" else self.power.mT
        pushed = self.grams[side] @ old
        eigenvalues = (old * pushed).sum(1, keepdim=True)
        # The shift keeps directions that have had no gradient yet where they are.
        pushed = pushed / (eigenvalues.amax(2, keepdim=True) + 1e-30) + old * 1e-6
        new = (_orthonormalised if isinstance(pushed, Tensor) else type(pushed).orthonormalised)(
            pushed, eigenvalues
        )
        power.copy_((new.mT @ old).square() @ power)
        old.copy_(new)


def _orthonormalised(stack: Tensor, priorities: Tensor) -> Tensor:
    stack = stack.gather(2, priorities.argsort(dim=2, descending=True, stable=True).expand_as(stack))
    if stack.is_cpu:
        return torch.linalg.qr(stack).Q
    # On a GPU, `qr` multiplies the reflections out one matrix at a time. With their vectors as the columns of
    # V, the product is 1 - V T^-1 V^T, where T is the upper triangle of V^T V with half its diagonal.
    identity = torch.eye(stack.shape[1], dtype=stack.dtype, device=stack.device)
    vectors = torch.geqrf(stack)[0].tril(-1) + identity
    triangle = (vectors.mT @ vectors).triu() * (1 - identity / 2)
    return identity - vectors @ torch.linalg.solve_triangular(triangle, vectors.mT, upper=True)
