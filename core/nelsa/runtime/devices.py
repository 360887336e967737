"""Chooses the device, and refuses work that would not fit in its memory."""

import logging
import os
import re
import weakref

import numpy as np
import torch
from torch import Tensor

from nelsa.runtime.errors import InputError
from nelsa.runtime.launcher import launched_rank
from nelsa.runtime.memory import Free, free_memory

_log = logging.getLogger("nelsa")
_copies: dict[tuple[int, torch.device], Tensor] = {}


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA where there is a GPU that this torch can use, and the CPU otherwise.

    Under a launcher, each process has a GPU of its own.
    """
    automatic, name = name.casefold() == "auto", name.casefold()
    if automatic:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        # Slurm may show each task only its own GPU. `ProcessGroup` refuses ranks that do share one.
        name = f"cuda:{int(os.environ['LOCAL_RANK']) % max(1, torch.cuda.device_count())}"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
        raise InputError(f"Unknown device '{name}'. Choose from: auto, cpu, cuda, cuda:N.")
    device = torch.device(name)
    if device.type == "cpu":
        return device
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"There is no device '{name}': torch sees {count} GPUs. Use cpu.")
    if has_kernels(device):
        return device
    gpu = torch.cuda.get_device_properties(device)
    problem = f"torch {torch.__version__} has no code for the {gpu.name} (sm_{gpu.major}{gpu.minor})"
    # The processes of a group must all use the same kind of device.
    if not automatic or launched_rank() is not None:
        raise InputError(f"{problem}. Install a build of torch that supports it, or use --device cpu.")
    _log.warning("%s, so the CPU is used.", problem)
    return torch.device("cpu")


def has_kernels(device: torch.device) -> bool:
    """Whether this build of torch runs on the GPU, which `torch.cuda.is_available` does not say.

    Machine code (sm) runs on later GPUs of the same major version, and PTX (compute) on all later ones.
    """
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    gpu = torch.cuda.get_device_properties(device)
    # Builds for ROCm name their GPUs otherwise.
    return not builds or any(
        (int(major), int(minor)) <= (gpu.major, gpu.minor) and (kind == "compute" or int(major) == gpu.major)
        for kind, major, minor in builds
    )


def resident(array: np.ndarray, device: torch.device) -> Tensor:
    """An array that never changes, as a tensor. A GPU gets it once, since a copy makes the host wait."""
    if device.type == "cpu":
        return torch.from_numpy(array)
    if (key := (id(array), device)) not in _copies:
        _copies[key] = torch.from_numpy(array).to(device)
        weakref.finalize(array, _copies.pop, key)
    return _copies[key]


def require_memory(size: float, purpose: str, remedy: str, device: torch.device | None = None) -> None:
    """Refuse work that needs `size` bytes, if they are not free."""
    on_gpu = device is not None and device.type == "cuda"
    free = Free(torch.cuda.mem_get_info(device)[0], "on the GPU") if on_gpu else free_memory()
    if size > free.size:
        raise InputError(
            f"{purpose} needs about {size / 1e9:,.1f} GB of memory, but {free.size / 1e9:.1f} GB is free "
            f"{free.where}. {remedy}"
        )
