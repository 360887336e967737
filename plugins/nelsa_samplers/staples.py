"""Staples of SU(N) links, for layers that torch differentiates."""

import torch
from torch import Tensor


def staple(a: Tensor, b: Tensor, c: Tensor, upper: Tensor) -> Tensor:
    """The product that closes a plaquette, from the links of one of `Links.staples`. Even ones are upper."""
    return torch.where(upper, a, a.mH) @ b.mH @ torch.where(upper, c.mH, c)
