"""Makes torch compute in full float32, and reproducibly, whatever the host program has chosen."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.utils import deterministic

# torch's annotations omit the settings of single operations.
backends: Any = torch.backends


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turns off TF32 and bfloat16 in products and convolutions, so that recomputing log q gives the same.

    The settings are global, and are put back afterwards.
    """
    if device.type == "cuda":
        operations = [backends.cudnn.conv, backends.cuda.matmul]
    else:
        operations = [backends.mkldnn.conv, backends.mkldnn.matmul]
    with ExitStack() as undo:
        if any(each.fp32_precision not in ("ieee", "none") for each in operations):
            # From general to particular, so that a setting which only inherits its value is left to do so.
            for level in (backends, backends.cudnn, *operations):
                if level.fp32_precision != "ieee":
                    _set(level, "fp32_precision", "ieee", undo)
        yield


@contextmanager
def reproducible(device: torch.device) -> Iterator[None]:
    """Full precision, and on a GPU sums in a fixed order, so that a seed decides every bit of a run.

    By default CUDA adds in any order in `index_add_`, `cumsum` and sparse products, and in the gradients of
    `index_select`, `gather` and convolutions. An operation with no deterministic version gives a warning.
    """
    with full_precision(device), ExitStack() as undo:
        if device.type == "cuda":
            # Choosing an algorithm by its timing would choose differently from run to run.
            _set(backends.cudnn, "benchmark", False, undo)
            if not torch.are_deterministic_algorithms_enabled():
                undo.callback(torch.set_deterministic_debug_mode, "default")
                torch.set_deterministic_debug_mode("warn")
                # That mode would also fill each new tensor, which costs time and changes no result.
                _set(deterministic, "fill_uninitialized_memory", False, undo)
        yield


def _set(owner: Any, name: str, value: object, undo: ExitStack) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)
