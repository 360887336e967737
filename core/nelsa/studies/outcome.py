"""The outcome of a scan: a result or a failure for each point, its table and its crossings."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from nelsa.analysis.results import Result
from nelsa.runtime.errors import InputError, spelling, suggest
from nelsa.studies.crossing import Crossing, crossing
from nelsa.studies.points import SIZE, Point

SIZE_AXES = (SIZE.casefold(), "shape", "lattice.shape")


@dataclass
class ScanPoint:
    """One point of a scan. It has a `result`, or else a `failure` that says why not."""

    settings: Point
    path: Path
    result: Result | None = None
    failure: str | None = None


@dataclass
class Scan:
    points: list[ScanPoint]
    #: The axis along which each point starts from its neighbour's network, and the name of that coupling.
    axis: str | None = None
    coupling: str | None = None

    def rows(self) -> list[dict[str, Any]]:
        """The scan's table, with a row for each point and observable."""
        found = []
        for point in self.points:
            own = point.result.rows() if point.result else [{"verdict": "failed", "reason": point.failure}]
            found += [point.settings | row | {"file": point.path.name} for row in own]
        return found

    def crossings(self, observable: str = "binder") -> list[Crossing]:
        """The crossings of successive sizes, for each value of the other axes. Seeds are averaged."""
        done = [(point.settings, point.result) for point in self.points if point.result]
        observable = known_observable(observable, [result.observables for _, result in done])
        return [
            Crossing((a, b), crossing(one, other, observable, str(self.coupling)))
            for (a, one), (b, other) in pairs_of_sizes(done, self.axis)
        ]


def known_observable(name: str, offers: Iterable[Iterable[str]]) -> str:
    """The spelling of `name` in the first of the `offers` that has it."""
    known: dict[str, None] = {}
    for names in offers:
        known |= dict.fromkeys(names)
        if spelling(name, known) in known:
            return spelling(name, known)
    raise InputError(f"The scan has no observable '{name}'. {suggest(name, known)}")


def pairs_of_sizes[Item](
    points: Iterable[tuple[Point, Item]], axis: str | None
) -> list[tuple[tuple[str, list[Item]], tuple[str, list[Item]]]]:
    """The curves along `axis` of successive sizes, each as its label and its points' items."""
    families: dict[str, dict[str, list[Item]]] = {}
    for point, item in points:
        labels = {name: f"{name}={value}" for name, value in point.items() if name != axis}
        sizes = [labels.pop(name) for name in list(labels) if name.casefold() in SIZE_AXES]
        rest = [label for name, label in labels.items() if name.casefold() != "seed"]
        families.setdefault(str(rest), {}).setdefault(", ".join(sizes + rest), []).append(item)
    pairs = [pair for curves in families.values() for pair in pairwise(curves.items())]
    if axis is None or not pairs:
        example = "--over beta=0.43:0.45:5 --over L=8,16"
        raise InputError(f"A crossing needs a coupling and two sizes, as in {example}.")
    return pairs
