"""Parses the axes of a scan into points, and gives each point its overrides and its file name."""

import hashlib
import itertools
import json
import math
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from nelsa.recipes.couplings import MAX_POINTS, grid_values
from nelsa.runtime.errors import InputError, spelling

SIZE = "L"
#: Finite-size scaling takes at least so many.
FEWEST_SIZES = 3

Point = dict[str, Any]


def parse_axes(texts: Sequence[str]) -> dict[str, list[Any]]:
    """The values of each axis, from texts such as "beta=0.4:0.5:11", "L=8,16" and "shape=[4,8],[8,16]"."""
    axes: dict[str, list[Any]] = {}
    for text in texts:
        name, _, given = (part.strip() for part in text.partition("="))
        try:
            is_grid = ":" in given and not re.search(r"""[\[{"']""", given)
            values = _grid(given) if is_grid else tomllib.loads(f"values = [{given}]")["values"]
        except ValueError:
            # Names need no quotes on a command line.
            bare_names = re.fullmatch(r"[^\W\d][\w\-, ]*", given)
            values = [word.strip() for word in given.split(",")] if bare_names else []
        if not name or not values:
            examples = "as in beta=0.4:0.5:11, or as in L=8,16,32"
            raise InputError(f"Cannot read the axis '{text}'. Write it {examples}.")
        axes.setdefault(spelling(name, axes), []).extend(values)
    return axes


def _grid(text: str) -> list[int] | list[float]:
    """The values of FIRST:LAST:COUNT. Whole numbers, such as seeds, stay integers."""
    values = grid_values(text)
    with suppress(ValueError):
        first, last, count = map(int, text.split(":"))
        step, rest = divmod(last - first, count - 1)
        if not rest:
            return [first + index * step for index in range(count)]
    return values


def points_of(axes: Mapping[str, Sequence[Any]]) -> list[Point]:
    if not axes or not 0 < math.prod(map(len, axes.values())) <= MAX_POINTS:
        raise InputError(
            f"A scan needs from 1 to {MAX_POINTS:,} points. Give it axes, as in --over beta=0.4:0.5:11."
        )
    distinct = [_distinct(name, values) for name, values in axes.items()]
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*distinct)]


def _distinct(name: str, values: Sequence[Any]) -> list[Any]:
    """NumPy's numbers and paths become plain values, and a value given twice counts once."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else os.fspath(value)

    found: list[Any] = []
    for value in values:
        try:
            if (each := json.loads(json.dumps(value, default=plain, allow_nan=False))) not in found:
                found.append(each)
        except TypeError, ValueError:
            raise InputError(
                f"The axis '{name}' cannot take the value {value}. Give finite numbers, names or tables."
            ) from None
    return found


def overrides_of(point: Point, dimensions: int) -> list[str]:
    """A name without a dot is a lattice setting, except `seed` and `sampler`. `L` sets every extent."""
    found = []
    for name, value in point.items():
        if name.casefold() == SIZE.casefold():
            name, value = "shape", [value] * dimensions
        key = name if "." in name or name.casefold() in ("seed", "sampler") else f"lattice.{name}"
        found.append(f"{key}={toml_text(value)}")
    return found


def toml_text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml_text(key)} = {toml_text(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml_text, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def _label(value: Any) -> str:
    """A shape as 4x8, and a component as its name and settings, as in van+depth=2."""
    if isinstance(value, dict):
        return "+".join(
            _label(each) if key == "name" else f"{key}={_label(each)}" for key, each in value.items()
        )
    return "x".join(map(str, value)) if isinstance(value, list) else str(value)


def file_stem(point: Point) -> str:
    text = "_".join(f"{name}={_label(value)}" for name, value in point.items())
    safe = re.sub(r"[^\w.=+-]", "-", text)[:160]
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def lines_of(points: Sequence[Point], along: str | None) -> list[list[Point]]:
    """Groups the points that differ only in the coupling `along`."""
    lines: dict[str, list[Point]] = {}
    for point in points:
        others = json.dumps([value for name, value in point.items() if name != along])
        lines.setdefault(others, []).append(point)
    return list(lines.values())


def parse_selection(texts: Sequence[str]) -> dict[str, Any]:
    """Values as for an axis, or a range as a pair, from texts such as "q=3" and "beta=0.4:0.5"."""
    ranges = {}
    for text in texts:
        name, _, given = text.partition("=")
        with suppress(ValueError):
            low, high = map(float, given.split(":"))
            ranges[text] = name.strip(), (low, high)
    return parse_axes([text for text in texts if text not in ranges]) | dict(ranges.values())
