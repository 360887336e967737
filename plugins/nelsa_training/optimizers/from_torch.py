"""The optimisers of `torch.optim`. Each is an attribute of this module, under torch's name for it."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from nelsa import InputError, Optimizer
from nelsa.toolkit import Snapshot


class TorchOptimizer(Optimizer):
    algorithm: Any

    def __init__(self, parameters: list[Tensor], **options: Any) -> None:
        if "lr" in options:
            raise InputError("An optimizer takes no 'lr', since the rate decays. Set train.learning_rate.")
        self.parameters = [each for each in parameters if each.numel()] or [torch.zeros(1)]
        # Views of the weights as matrices, since some optimisers take nothing else.
        self.matrices = [w.detach().view(-1, w.shape[-1] if w.dim() else 1) for w in self.parameters]
        try:
            self.inner = self.algorithm(self.matrices, **options)
            # Some settings fail only in a step, so one is taken on a dummy matrix.
            dummy = self.matrices[0].new_zeros(2, 2)
            dummy.grad = torch.ones_like(dummy)
            self.algorithm([dummy], **options).step()
        except (TypeError, ValueError, LookupError, RuntimeError, AssertionError) as error:
            name = f"torch.optim.{self.algorithm.__name__}"
            raise InputError(f"{name} refuses these settings: {error}. See its manual.") from None

    def step(self, learning_rate: float) -> None:
        self.inner.param_groups[0]["lr"] = learning_rate
        for matrix, weight in zip(self.matrices, self.parameters, strict=True):
            matrix.grad = None if weight.grad is None else weight.grad.reshape(matrix.shape)
        self.inner.step()

    def snapshot(self) -> Snapshot:
        return {str(place): state for place, state in self.inner.state_dict()["state"].items()}

    def restore(self, snapshot: Snapshot) -> None:
        state = {int(place): each for place, each in snapshot.items()}
        self.inner.load_state_dict(self.inner.state_dict() | {"state": state})


@cache
def __getattr__(name: str) -> type[TorchOptimizer]:
    text = f"`torch.optim.{name}`. Its keyword arguments are the settings, except for `lr`."
    if name.startswith("_"):
        raise AttributeError(name)
    return type(name, (TorchOptimizer,), {"algorithm": getattr(torch.optim, name), "__doc__": text})
