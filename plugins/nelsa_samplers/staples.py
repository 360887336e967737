"""Staples of SU(N) links, for layers that torch differentiates."""

from collections.abc import Sequence

import torch
from torch import Tensor


def staple(links: Sequence[Tensor], upper: Tensor) -> Tensor:
    """The product that closes a plaquette, from the links of one of `Links.staples`. Even ones are upper."""
    a, b, c = links
    return torch.where(upper, a, a.mH) @ b.mH @ torch.where(upper, c.mH, c)
