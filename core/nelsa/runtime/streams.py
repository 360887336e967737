"""Random streams. Each batch and each step has its own, which follows from the run's seed."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import torch

# Seeding is several times slower with cold caches, so the seeds of this many steps are made together.
STEPS_AT_ONCE = 32


def stream_seed(seed: int, *purpose: Any) -> int:
    """The seed of an independent stream for each (seed, purpose)."""
    digest = hashlib.sha256(json.dumps(purpose, sort_keys=True).encode()).digest()
    sequence = np.random.SeedSequence(seed, spawn_key=np.frombuffer(digest, "<u4").tolist())
    return int(sequence.generate_state(1, np.uint64)[0]) >> 1


def generator(seed: int, device: torch.device | str = "cpu") -> torch.Generator:
    """A torch generator for `seed`.

    On a CPU torch keeps 32 bits of a seed, so all of `seed` is mixed into those. Of B batches, a share of
    B / 2^32 then repeats another, which is far too little to show in an error.
    """
    return torch.Generator(device).manual_seed(stream_seed(seed))


def step_generator(seed: int, step: int, purpose: int | str, device: torch.device) -> torch.Generator:
    """The `generator` of the stream (seed, step, purpose)."""
    place = step % STEPS_AT_ONCE
    return torch.Generator(device).manual_seed(_step_seeds(seed, step - place, purpose)[place])


@lru_cache(maxsize=8)
def _step_seeds(seed: int, first: int, purpose: int | str) -> list[int]:
    return [stream_seed(stream_seed(seed, step, purpose)) for step in range(first, first + STEPS_AT_ONCE)]


def draw_seed(rng: torch.Generator) -> int:
    """The seed of a new stream, taken from `rng`."""
    return int(torch.randint(2**62, (), generator=rng, device=rng.device))


@contextmanager
def seeded_initialisation(seed: int) -> Iterator[None]:
    """Seeds torch's global CPU stream, which new networks draw their weights from, and then restores it."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
