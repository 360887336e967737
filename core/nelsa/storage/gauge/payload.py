"""The links in a file, which both formats order alike: (t, z, y, x, direction x y z t, row, column, part).

nelsa's axes are (t, x, y, z), both for the sites and for the directions.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa.lanes.matrices import Matrix
from nelsa.runtime.errors import InputError

# How far a matrix may be from the group.
TOLERANCE = 1e-4


class Encoding(NamedTuple):
    N: int
    #: N, or one fewer: the last row follows from the others.
    rows: int
    #: Such as ">f8".
    dtype: str

    @property
    def link_bytes(self) -> int:
        return 2 * self.rows * self.N * np.dtype(self.dtype).itemsize

    def length(self, extents: tuple[int, ...]) -> int:
        return len(extents) * math.prod(extents) * self.link_bytes

    def decode(self, data: bytes, extents: tuple[int, ...]) -> Tensor:
        """One configuration, in float32."""
        d = len(extents)
        stored = np.frombuffer(data, self.dtype).reshape(extents[0], *extents[:0:-1], d, self.rows, self.N, 2)
        x = np.empty((d, *extents, self.N, self.N, 2), np.float32)
        # Damaged numbers may overflow. They are refused later.
        with np.errstate(all="ignore"):
            for axis, links in enumerate(x):
                links[..., : self.rows, :, :] = _space_reversed(stored[..., axis - 1, :, :, :], d)
            if self.rows < self.N:
                numbers = np.moveaxis(x.reshape(d, *extents, -1), -1, 0)
                given = 2 * self.rows * self.N
                numbers[given:] = Matrix.of(list(numbers[:given]), self.N).completed().numbers()[given:]
        return torch.from_numpy(x)

    def encode(self, x: Tensor) -> bytes:
        d, kept = len(x), x.numpy()[..., : self.rows, :, :]
        directions = [_space_reversed(kept[(axis + 1) % d], d) for axis in range(d)]
        return np.stack(directions, d).astype(self.dtype).tobytes()

    def fits(self, start: bytes) -> bool:
        """Whether these first bytes of the links begin with a row of unit length."""
        with np.errstate(all="ignore"):
            row = np.frombuffer(start, self.dtype, 2 * self.N).astype(float)
            return bool(abs(row @ row - 1) < 100 * TOLERANCE)


def _space_reversed(links: np.ndarray, d: int) -> np.ndarray:
    return links.transpose(0, *range(d - 1, 0, -1), d, d + 1, d + 2)


@dataclass
class Payload:
    """Where a file's links are, and what the file says about them."""

    path: Path
    offset: int
    #: In nelsa's order.
    extents: tuple[int, ...]
    encoding: Encoding
    #: The stated checksum, and the function that computes it from the bytes.
    checksum: tuple[str, Callable[[bytes, Payload], str]] | None = None
    #: The mean Re tr / N, of "plaquette" and of "link trace".
    means: dict[str, float] = field(default_factory=dict)

    def read(self) -> bytes:
        length = self.encoding.length(self.extents)
        with self.path.open("rb") as file:
            file.seek(self.offset)
            if len(data := file.read(length)) < length:
                raise damaged(self.path, "became shorter while it was read")
        return data


def damaged(path: Path, problem: str) -> InputError:
    return InputError(f"{path} {problem}. Copy it again from its source, or leave it out.")


def likeliest(encodings: list[Encoding], path: Path, offset: int) -> Encoding:
    """Of those that the file leaves open, the first in which its numbers begin like a unitary matrix."""
    with path.open("rb") as file:
        file.seek(offset)
        start = file.read(encodings[0].link_bytes).ljust(64, b"\0")
    return next((each for each in encodings if each.fits(start)), encodings[0])


def require_model(path: Path, stated: tuple[int, tuple[int, ...]], N: int, extents: tuple[int, ...]) -> None:
    if stated[0] != N:
        raise InputError(f"{path} holds SU({stated[0]}) links, but the recipe has SU({N}). Change lattice.N.")
    if stated[1] != extents:
        raise InputError(
            f"{path} has the shape {list(stated[1])}, with time first and then x, y and z, but the recipe "
            f"has {list(extents)}. Change lattice.shape."
        )
