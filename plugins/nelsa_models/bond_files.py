"""Reads spin-glass bonds and fields in four dialects, which look alike and differ in sign and header."""

import math
import re
from typing import NamedTuple

import numpy as np

from nelsa import InputError, TextFile

MAX_SITES = 2**20
SGS_HEADER = re.compile(r"(name|type|size)\s*:", re.IGNORECASE)
VARTYPE_HEADER = re.compile(r"\s*#.*?vartype\s*[:=]\s*(\w*)", re.IGNORECASE)


class Bonds(NamedTuple):
    """H = -sum strengths * v_i * v_j - sum fields * v_i, over `pairs` of sites counted from 0.

    The variables v are +-1, or 0 and 1 if `binary`.
    """

    pairs: np.ndarray
    strengths: np.ndarray
    fields: np.ndarray
    binary: bool


class _Line(NamedTuple):
    file: str
    number: int
    text: str

    def fault(self, message: str) -> InputError:
        return InputError(f"{self.file}, line {self.number} ({self.text!r:.60}): {message}")


class _Entry(NamedTuple):
    """A bond between the sites `low` and `high`, as the file numbers them, or a field if they are equal."""

    line: _Line
    low: int
    high: int
    value: float


def read_bonds(file: TextFile, dialect: str, vartype: str | None = None) -> Bonds:
    """Parses a bond file. `vartype` applies to a `coo` file whose header does not state one."""
    every = [_Line(file.name, number, text.strip()) for number, text in enumerate(file.text.split("\n"), 1)]
    lines = [line._replace(text=text) for line in every if (text := line.text.partition("#")[0].strip())]
    lines = [line for line in lines if not (dialect == "sgs" and SGS_HEADER.match(line.text))]
    if not lines:
        raise InputError(f"{file.name} holds no bonds. Check that it is the right file.")
    header = lines.pop(0) if dialect in ("sg", "gset") else None
    volume, count = _sizes(header, dialect) if header else (None, len(lines))
    entries = [_entry(line, dialect) for line in lines]
    if header and count != len(entries):
        counts = f"{count} bonds are announced, but {len(entries)} follow, fields included."
        raise header.fault(f"{counts} Is the file complete?")
    labels = np.array([(entry.low, entry.high) for entry in entries])
    if dialect == "coo":
        # dimod treats site numbers as labels, so a number that does not occur is not a site.
        names, sites = np.unique(labels, return_inverse=True)
        volume = len(names)
    else:
        _refuse_repeats(entries)
        first = int(labels.min() > 0)
        _refuse_beyond(entries, first, volume or MAX_SITES)
        sites = labels - first
        volume = volume or int(sites.max()) + 1
    values = np.array([entry.value for entry in entries]) * (-1 if dialect in ("gset", "coo") else 1)
    is_field = sites[:, 0] == sites[:, 1]
    if is_field.all():
        raise InputError(f"{file.name} holds fields, but no bonds. Check that it is the whole file.")
    fields = np.bincount(sites[is_field, 0], values[is_field], volume).astype(float)
    return Bonds(sites[~is_field], values[~is_field], fields, dialect == "coo" and _is_binary(every, vartype))


def _is_binary(lines: list[_Line], vartype: str | None) -> bool:
    for line in lines:
        if header := VARTYPE_HEADER.match(line.text):
            stated = header[1].upper()
            if stated not in ("SPIN", "BINARY"):
                raise line.fault("the vartype must be SPIN or BINARY.")
            if vartype not in (None, stated):
                raise line.fault(f"the vartype was given as {vartype} before. Remove the wrong one.")
            vartype = stated
    return vartype == "BINARY"


def _whole(text: str) -> int:
    """Parses an integer. It accepts 1.0e+00 too, which is how numpy.savetxt writes site numbers."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def _sizes(line: _Line, dialect: str) -> tuple[int, int]:
    try:
        volume, count = map(_whole, line.text.split())
    except ValueError:
        raise line.fault(
            f"the format '{dialect}' begins with the numbers of sites and bonds. "
            "A file without them may be 'sgs' or 'coo'."
        ) from None
    if not (2 <= volume <= MAX_SITES and count >= 1):
        raise line.fault(f"there must be 2 to {MAX_SITES:,} sites, and at least one bond.")
    return volume, count


def _entry(line: _Line, dialect: str) -> _Entry:
    words = line.text.split()
    try:
        first, second, number = words
        low, high = sorted((_whole(first), _whole(second)))
        value = float(number)
    except ValueError:
        looks_like_header = dialect in ("sgs", "coo") and len(words) == 2
        hint = " A file that begins with two numbers is 'sg' or 'gset'." if looks_like_header else ""
        raise line.fault(f"a bond is two site numbers and a coupling, as in 1 2 -0.5.{hint}") from None
    if low < 0 or high > MAX_SITES:
        raise line.fault(f"sites are numbered from 0 or 1, up to {MAX_SITES:,}.")
    if not (math.isfinite(value) and abs(value) <= 1e9):
        raise line.fault("the coupling must be a finite number within +-1e9.")
    return _Entry(line, low, high, value)


def _refuse_repeats(entries: list[_Entry]) -> None:
    seen: dict[tuple[int, int], _Line] = {}
    for line, low, high, _ in entries:
        if (earlier := seen.setdefault((low, high), line)) is not line:
            kind = "field" if low == high else "bond"
            raise line.fault(f"this {kind} is on line {earlier.number} too. List each {kind} once.")


def _refuse_beyond(entries: list[_Entry], first: int, volume: int) -> None:
    last, cause = first + volume - 1, "" if first else ", as the file has a site 0"
    for entry in entries:
        if entry.high > last:
            raise entry.line.fault(f"sites are numbered from {first} to {last:,}{cause}.")
