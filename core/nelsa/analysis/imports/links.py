"""Reads NERSC and ILDG files, with one configuration in each, as a Markov chain."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nelsa.analysis.imports.arrays import explaining, is_array_file
from nelsa.interfaces.lattice import Lattice
from nelsa.runtime import interrupts
from nelsa.runtime.errors import InputError
from nelsa.storage.gauge import ildg, nersc
from nelsa.storage.gauge.checking import gauged, verified
from nelsa.storage.gauge.payload import Payload

REMEDY = "Check the path"


def _start(path: Path) -> bytes:
    with explaining(path, REMEDY), path.open("rb") as file:
        return file.read(512)


def holds_links(path: Path, lattice: Lattice) -> bool:
    """Whether it is a NERSC or ILDG file, or on a lattice of SU(N) links, neither arrays nor text."""
    if nersc.is_nersc(start := _start(path)) or ildg.is_lime(start):
        return True
    text = b"\0" not in start and "\ufffd" not in start.decode(errors="replace")[:-1] and bool(start)
    return gauged(lattice) is not None and not text and not is_array_file(path)


def in_order(paths: Sequence[Path]) -> list[Path]:
    """Names that differ only in their numbers are sorted by those, since a shell puts 100 before 20."""
    parts = {path: re.split(r"(\d+)", str(path)) for path in paths}
    if len({tuple(each[::2]) for each in parts.values()}) > 1:
        return list(paths)
    return sorted(paths, key=lambda path: [int(number) for number in parts[path][1::2]])


class LinkFiles:
    """Reads the headers at once. The links stay in their files."""

    def __init__(self, paths: Sequence[Path], lattice: Lattice) -> None:
        if (field := gauged(lattice)) is None:
            raise InputError(
                f"{paths[0]} holds SU(N) links, and the recipe's lattice has none. Use 'yang-mills'."
            )
        self.lattice, self.payloads = field, list[Payload]()
        seen: dict[Path, Path] = {}
        for path in in_order(paths):
            interrupts.check()
            if (real := path.resolve()) in seen:
                raise InputError(f"{seen[real]} and {path} are the same file. Name each file once.")
            seen[real], start, model = path, _start(path), (field.space.N, field.extents)
            with explaining(path, REMEDY):
                if nersc.is_nersc(start):
                    self.payloads.append(nersc.locate(path, *model))
                else:
                    self.payloads.append(ildg.locate(path, *model, lime=ildg.is_lime(start)))

    def verify(self) -> bytes:
        """Checks every file, and returns a digest of the configurations."""
        digest = hashlib.sha256()
        for payload in self.payloads:
            interrupts.check()
            with explaining(payload.path, REMEDY):
                digest.update(verified(payload, self.lattice).numpy().data)
        return digest.digest()

    def take(self, rows: np.ndarray) -> Tensor:
        x = torch.empty(len(rows), *self.lattice.space.shape)
        for place, row in enumerate(rows):
            with explaining((payload := self.payloads[row]).path, REMEDY):
                x[place] = payload.encoding.decode(payload.read(), payload.extents)
        return x
