"""Devices, memory and random streams."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from nelsa.errors import InputError
from nelsa.launcher import launched_rank
from nelsa.memory import Free, free_memory

# Where the Mersenne twister's words lie in a CPU generator's state, viewed as int64.
TWISTER_OFFSET, TWISTER_WORDS = 3, 624

_log = logging.getLogger("nelsa")


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA where there is a GPU that this torch can use, and the CPU otherwise.

    Under a launcher, each process has its GPU.
    """
    automatic, name = name.casefold() == "auto", name.casefold()
    if automatic:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        # Slurm may show each task only its own GPU. `Team` refuses ranks that do share one.
        name = f"cuda:{int(os.environ['LOCAL_RANK']) % max(1, torch.cuda.device_count())}"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
        raise InputError(f"Unknown device '{name}'. Choose from: auto, cpu, cuda, cuda:N.")
    device = torch.device(name)
    if device.type == "cpu":
        return device
    if (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"There is no device '{name}': torch sees {torch.cuda.device_count()} GPUs. Use cpu."
        )
    if has_kernels(device):
        return device
    gpu = torch.cuda.get_device_properties(device)
    problem = f"torch {torch.__version__} has no code for the {gpu.name} (sm_{gpu.major}{gpu.minor})"
    # The processes of a group must all use the same kind of device.
    if not automatic or launched_rank() is not None:
        raise InputError(f"{problem}. Install a build of torch that has, or use --device cpu.")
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


def require_memory(size: float, purpose: str, remedy: str, device: torch.device | None = None) -> None:
    """Refuse work that needs `size` bytes, if they are not free."""
    on_gpu = device is not None and device.type == "cuda"
    free = Free(torch.cuda.mem_get_info(device)[0], "on the GPU") if on_gpu else free_memory()
    if size > free.size:
        raise InputError(
            f"{purpose} needs about {size / 1e9:,.1f} GB of memory, but {free.size / 1e9:.1f} GB is free "
            f"{free.where}. {remedy}"
        )


def stream_seed(seed: int, *purpose: Any) -> int:
    """The seed of an independent stream for each (seed, purpose)."""
    digest = hashlib.sha256(json.dumps(purpose, sort_keys=True).encode()).digest()
    sequence = np.random.SeedSequence(seed, spawn_key=np.frombuffer(digest, "<u4").tolist())
    return int(sequence.generate_state(1, np.uint64)[0]) >> 1


def generator(seed: int, device: torch.device | str = "cpu") -> torch.Generator:
    """A torch generator that depends on all the bits of `seed`."""
    rng = torch.Generator(device).manual_seed(seed)
    if rng.device.type == "cpu":
        # Seeding keeps only 32 bits, so that the streams of a long run's batches would collide. torch has no
        # public way to give this generator more, and a test holds the layout of its state to NumPy's twister.
        state = rng.get_state()
        words = np.random.SeedSequence(seed).generate_state(TWISTER_WORDS).astype(np.int64)
        state.view(torch.int64)[TWISTER_OFFSET : TWISTER_OFFSET + TWISTER_WORDS] = torch.from_numpy(words)
        rng.set_state(state)
    return rng


def draw_seed(rng: torch.Generator) -> int:
    """The seed of a new stream, taken from `rng`."""
    return int(torch.randint(2**62, (), generator=rng, device=rng.device))


@contextmanager
def seeded_initialisation(seed: int) -> Iterator[None]:
    """Seeds torch's global CPU stream, which new networks draw their weights from, and then restores it."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
