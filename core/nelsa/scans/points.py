"""From the axes of a scan to its points, and the lines along which they start from each other."""

import hashlib
import itertools
import json
import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from nelsa.errors import InputError
from nelsa.grid import grid_values

MAX_POINTS = 10_000
SIZE = "L"

Point = dict[str, Any]


def parse_axes(texts: Sequence[str]) -> dict[str, list[Any]]:
    """From texts such as "beta=0.4:0.5:11", "L=8,16" and "shape=[4,8],[8,16]"."""
    axes: dict[str, list[Any]] = {}
    for text in texts:
        name, _, given = (part.strip() for part in text.partition("="))
        try:
            values = grid_values(given) if ":" in given else tomllib.loads(f"values = [{given}]")["values"]
        except ValueError:
            # Names need no quotes on a command line.
            values = (
                [word.strip() for word in given.split(",")]
                if re.fullmatch(r"[^\W\d][\w\-, ]*", given)
                else []
            )
        if not name or not values:
            raise InputError(
                f"Cannot read the axis '{text}'. Write it as in beta=0.4:0.5:11, or as in L=8,16,32."
            )
        axes.setdefault(next((seen for seen in axes if seen.casefold() == name.casefold()), name), []).extend(
            values
        )
    return axes


def points_of(axes: Mapping[str, Sequence[Any]]) -> list[Point]:
    if not axes or not 0 < math.prod(map(len, axes.values())) <= MAX_POINTS:
        raise InputError(
            f"A scan needs from 1 to {MAX_POINTS:,} points. Give it axes, as in --over beta=0.4:0.5:11."
        )
    # NumPy's numbers become plain ones, and a value given twice counts once.
    plain = [json.loads(json.dumps(list(values), default=lambda v: v.tolist())) for values in axes.values()]
    distinct = [[value for i, value in enumerate(values) if value not in values[:i]] for values in plain]
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*distinct)]


def overrides_of(point: Point, dimensions: int) -> list[str]:
    """A bare name is a setting of the lattice, but for `seed`, `sampler`, and `L` for every extent."""
    found = []
    for name, value in point.items():
        if name.casefold() == SIZE.casefold():
            name, value = "shape", [value] * dimensions
        key = name if "." in name or name.casefold() in ("seed", "sampler") else f"lattice.{name}"
        found.append(f"{key}={json.dumps(value, ensure_ascii=False)}")
    return found


def file_stem(point: Point) -> str:
    text = "_".join(
        f"{name}={'x'.join(map(str, value)) if isinstance(value, list) else value}"
        for name, value in point.items()
    )
    safe = re.sub(r"[^\w.=+-]", "-", text)[:160]
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def lines_of(points: Sequence[Point], along: str | None) -> list[list[Point]]:
    """Points that differ in the coupling `along` alone."""
    lines: dict[str, list[Point]] = {}
    for point in points:
        lines.setdefault(json.dumps([value for name, value in point.items() if name != along]), []).append(
            point
        )
    return list(lines.values())
