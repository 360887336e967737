"""A small dense network."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import silu


class Perceptron(nn.Module):
    """Maps (input, sample) to (output, sample). Its output is zero at first."""

    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        # The last column is the bias, so that the optimiser treats it with the rest.
        weights = [torch.randn(outputs, inputs + 1) / inputs**0.5 for inputs, outputs in pairwise(sizes)]
        weights[-1].zero_()
        self.weights = nn.ParameterList(weights)

    def forward(self, inputs: Tensor) -> Tensor:
        first, *later = self.weights
        return run_layers(_affine(first, inputs), later)


def _affine(weight: Tensor, inputs: Tensor) -> Tensor:
    return torch.addmm(weight[:, -1:], weight[:, :-1], inputs)


def run_layers(values: Tensor, layers: list[Tensor]) -> Tensor:
    """Applies the later `layers` of a network to the pre-activations of its first."""
    for weight in layers:
        values = _affine(weight, silu(values))
    return values
