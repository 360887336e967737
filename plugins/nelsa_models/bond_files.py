"""Reads spin-glass bonds in three dialects, which look alike and differ in their sign and header."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nelsa import InputError, TextFile

MAX_SITES = 2**20
SGS_HEADER = re.compile(r"(name|type|size)\s*:", re.IGNORECASE)


class Bonds(NamedTuple):
    """H = -sum strengths * s_i * s_j, over `pairs` of sites counted from 0."""

    volume: int
    pairs: np.ndarray
    strengths: np.ndarray


class _Line(NamedTuple):
    file: str
    number: int
    text: str

    def fault(self, message: str) -> InputError:
        return InputError(f"{self.file}, line {self.number} ({self.text!r:.60}): {message}")


def _content(file: TextFile) -> Iterator[_Line]:
    for number, line in enumerate(file.text.split("\n"), 1):
        if text := line.partition("#")[0].strip():
            yield _Line(file.name, number, text)


def read_bonds(file: TextFile, dialect: str) -> Bonds:
    lines = [line for line in _content(file) if not (dialect == "sgs" and SGS_HEADER.match(line.text))]
    if not lines:
        raise InputError(f"{file.name} holds no bonds. Check that it is the right file.")
    header, volume, count = None, MAX_SITES, len(lines)
    if dialect != "sgs":
        header = lines.pop(0)
        volume, count = _sizes(header, dialect)
    seen: dict[tuple[int, int], int] = {}
    strengths = []
    for line in lines:
        pair, strength = _bond(line, volume, dialect)
        if pair in seen:
            raise line.fault(f"this bond is on line {seen[pair]} too. List each pair once.")
        seen[pair] = line.number
        strengths.append(-strength if dialect == "gset" else strength)
    if header and count != len(lines):
        raise header.fault(f"{count} bonds are announced, but {len(lines)} follow. Is the file complete?")
    pairs = np.array(list(seen)) - 1
    return Bonds(volume if header else int(pairs.max()) + 1, pairs, np.array(strengths))


def _whole(text: str) -> int:
    """Takes 1.0e+00 too, which is how numpy.savetxt writes site numbers."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def _sizes(line: _Line, dialect: str) -> tuple[int, int]:
    try:
        volume, count = map(_whole, line.text.split())
    except ValueError:
        raise line.fault(
            f"the format '{dialect}' begins with the numbers of sites and bonds. "
            "A file without them may be 'sgs'."
        ) from None
    if not (2 <= volume <= MAX_SITES and count >= 1):
        raise line.fault(f"there must be 2 to {MAX_SITES:,} sites, and at least one bond.")
    return volume, count


def _bond(line: _Line, volume: int, dialect: str) -> tuple[tuple[int, int], float]:
    fields = line.text.split()
    try:
        first, second, value = fields
        low, high = sorted((_whole(first), _whole(second)))
        strength = float(value)
    except ValueError:
        hint = " A file that begins with two numbers is 'sg' or 'gset'." * (
            dialect == "sgs" and len(fields) == 2
        )
        raise line.fault(f"a bond is two site numbers and a coupling, as in 1 2 -0.5.{hint}") from None
    if low < 1 or high > volume:
        raise line.fault(f"sites are numbered from 1 to {volume:,}.")
    if low == high:
        raise line.fault("a site is bonded to itself. Remove the line.")
    if not (math.isfinite(strength) and abs(strength) <= 1e9):
        raise line.fault("the coupling must be a finite number within +-1e9.")
    return (low, high), strength
