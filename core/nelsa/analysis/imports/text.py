"""Tables of numbers in text files."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from nelsa.runtime import interrupts
from nelsa.runtime.devices import require_memory
from nelsa.runtime.errors import InputError

# Two characters can hold a number, which then takes eight bytes, and twice that while the table grows.
BYTES_PER_CHARACTER = 8


def read_table(path: Path) -> np.ndarray:
    """One row for each line. Lines of text above the first row are skipped, as is whatever follows a #."""
    require_memory(
        BYTES_PER_CHARACTER * path.stat().st_size,
        f"Reading {path}",
        "Save it as .npy, which is read in parts.",
    )
    try:
        with path.open(encoding="utf-8-sig") as file:
            rows = _rows(file, path)
            if (first := next(rows, None)) is None:
                raise InputError(f"{path} holds no rows of numbers. Save one sample on each line.")
            table = np.fromiter(rows, np.dtype((float, first.shape)))
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text, nor a .npy, .npz or HDF5 file. Save it as one of these."
        ) from None
    # pandas heads the columns with their numbers.
    numbered = len(first) > 2 and np.array_equal(first, np.arange(len(first)))
    return table if numbered else np.vstack([first, table])


def _rows(lines: Iterable[str], path: Path) -> Iterator[np.ndarray]:
    width = 0
    for number, line in enumerate(lines, 1):
        interrupts.check()
        if not (cells := _cells(line)):
            continue
        try:
            row = np.array(cells, float)
        except ValueError as error:
            if not width and sum(map(_is_number, cells)) <= len(cells) / 2:
                continue
            raise InputError(f"Line {number} of {path} is not a row of numbers: {error}. Mend it.") from None
        if len(row) != (width := width or len(row)):
            raise InputError(
                f"Line {number} of {path} has {len(row)} values, but the first row has {width}. Save one "
                "whole sample on each line."
            )
        yield row


def _cells(line: str) -> list[str]:
    line = line.partition("#")[0].replace('"', " ")
    # Semicolons separate cells where the comma is the decimal mark.
    return (line.replace(",", ".").replace(";", " ") if ";" in line else line.replace(",", " ")).split()


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
