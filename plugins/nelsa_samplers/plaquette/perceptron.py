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

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        return [(weight[:, :-1], weight[:, -1:]) for weight in self.weights]

    def forward(self, inputs: Tensor) -> Tensor:
        (first, bias), *later = self.layers()
        return run_layers(torch.addmm(bias, first, inputs), later)


def run_layers(values: Tensor, layers: list[tuple[Tensor, Tensor]]) -> Tensor:
    """Applies the later `layers` of a network to the pre-activations of its first."""
    for weight, bias in layers:
        values = torch.addmm(bias, weight, silu(values))
    return values
