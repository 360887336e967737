"""Convolutions at full precision."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

from nelsa.toolkit import full_precision

CONVOLUTIONS = {1: functional.conv1d, 2: functional.conv2d, 3: functional.conv3d}


def convolve(
    images: Tensor, weight: Tensor, padding: int | Sequence[int], dilation: int | Sequence[int]
) -> Tensor:
    # With TF32, a GPU's default, the log q of a draw would differ from that found later.
    with full_precision(images.device):
        return CONVOLUTIONS[weight.dim() - 2](images, weight, None, 1, padding, dilation)
