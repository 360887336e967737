"""`Scaling`: what a scan over sizes says about its transition."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nelsa.analysis.results import Observable, Result
from nelsa.studies.scaling.crossings import Crossing
from nelsa.studies.scaling.curves import Curve
from nelsa.studies.scaling.fits import Average
from nelsa.studies.scaling.quantities import Parts

CONTINUOUS, KOSTERLITZ_THOULESS, FIRST_ORDER = "continuous", "kosterlitz-thouless", "first-order"
ESTIMATES = ("critical", "nu", "gamma_over_nu")
WITHHELD = Observable(None, None)


@dataclass(repr=False)
class Evidence:
    """The data behind the fits, from which the figures are drawn."""

    #: By the key of a quantity, and then by size.
    curves: dict[str, dict[int, Curve]]
    parts: Parts
    #: For each size, the couplings of its runs and their results.
    results: dict[int, list[tuple[float, Result]]]
    #: The range of the coupling that was scanned.
    span: tuple[float, float]
    dimension: int
    files: list[Path]

    def points(self, key: str, size: int) -> np.ndarray:
        """The coupling, the value and the error of a quantity in each result that shows it."""
        quantity, found = self.parts.quantities[key], []
        for coupling, result in self.results[size]:
            if (name := quantity.name_in(result.observables)) and result[name].value is not None:
                rows = np.array([result[name].value, result[name].error])
                value, error = quantity.scaled(rows, name, size, result.at)
                found.append((coupling, value, abs(error)))
        return np.reshape(found, (-1, 3)).T


@dataclass
class Scaling:
    """`critical`, `nu` and `gamma_over_nu` each have a `value` and an `error`, or a `reason` why not."""

    coupling: str
    evidence: Evidence = field(repr=False)
    #: "continuous", "kosterlitz-thouless" or "first-order". None if the scan brackets no transition.
    transition: str | None = None
    critical: Observable = WITHHELD
    nu: Observable = WITHHELD
    gamma_over_nu: Observable = WITHHELD
    reasons: list[str] = field(default_factory=list)
    #: The sizes and the observables that the critical coupling was fitted to.
    sizes: list[int] = field(default_factory=list)
    observables: list[str] = field(default_factory=list)
    crossings: list[Crossing] = field(default_factory=list)
    #: Why a point, or one of its observables, is not used, by the name of its file.
    left_out: dict[str, str] = field(default_factory=dict)
    #: All the fits of "critical", "inverse_nu" and "gamma_over_nu", with their weights.
    fits: dict[str, Average] = field(default_factory=dict, repr=False)

    @property
    def verdict(self) -> str:
        return "unreliable" if self.critical.value is None else "ok"

    @property
    def estimates(self) -> dict[str, Observable]:
        return {name: getattr(self, name) for name in ESTIMATES}

    def withhold(self, reason: str) -> None:
        self.critical = self.nu = self.gamma_over_nu = Observable(None, None, reason=reason)
        self.fits = {}
        self.reasons.insert(0, reason)

    def remarks(self) -> list[str]:
        """Its reasons, then those for single estimates, and then the points that were left out."""
        own = [
            f"{name}: {each.reason}"
            for name, each in self.estimates.items()
            if each.reason not in (None, *self.reasons)
        ]
        return [*self.reasons, *own, *(f"{name}: {reason}" for name, reason in self.left_out.items())]

    def __str__(self) -> str:
        names = f"critical {self.coupling}", "nu", "gamma / nu"
        rows = [
            *zip(names, self.estimates.values(), strict=True),
            ("transition", self.transition or "none found"),
        ]
        lines = (f"{name:<{len(names[0]) + 2}}{value}" for name, value in [*rows, ("verdict", self.verdict)])
        return "\n".join([*lines, *self.remarks()])

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))

    def as_dict(self) -> dict[str, Any]:
        """Plain data, ready for strict JSON."""
        plain = ("coupling", "transition", "verdict", "reasons", "sizes", "observables", "left_out")
        crossings = [
            {
                "observable": each.observable,
                "sizes": list(each.sizes),
                **_plain(each.at),
                "height": _plain(each.height),
            }
            for each in self.crossings
        ]
        return {
            **{name: _plain(each) for name, each in self.estimates.items()},
            **{name: getattr(self, name) for name in plain},
            "crossings": crossings,
            "fits": {name: each.rows() for name, each in self.fits.items()},
        }


def _plain(estimate: Observable) -> dict[str, Any]:
    return {"value": estimate.value, "error": estimate.error, "reason": estimate.reason}
