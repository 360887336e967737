"""Devices, memory and random streams."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import psutil
import torch

from nelsa.errors import InputError

# Where the Mersenne twister's words lie in a CPU generator's state, viewed as int64.
TWISTER_OFFSET, TWISTER_WORDS = 3, 624


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA where there is one, and the CPU otherwise.

    Under `torchrun`, each process has its GPU.
    """
    name = name.casefold()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{int(os.environ['LOCAL_RANK']) % max(1, torch.cuda.device_count())}"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
        raise InputError(f"Unknown device '{name}'. Choose from: auto, cpu, cuda, cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"There is no device '{name}': torch sees {torch.cuda.device_count()} GPUs. Use cpu."
        )
    return device


def require_memory(size: float, purpose: str, remedy: str, device: torch.device | None = None) -> None:
    """Refuse work that needs `size` bytes, if they are not free."""
    on_gpu = device is not None and device.type == "cuda"
    free = torch.cuda.mem_get_info(device)[0] if on_gpu else psutil.virtual_memory().available
    if size > free:
        raise InputError(
            f"{purpose} needs about {size / 1e9:,.1f} GB of memory, but {free / 1e9:.1f} GB is free. {remedy}"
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
        # Seeding keeps only 32 bits, so that the streams of a long run's batches would collide.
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
