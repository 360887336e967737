"""Estimates, as users see them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nelsa.interfaces.estimator import Replicas
from nelsa.interfaces.lattice import Target
from nelsa.statistics.jackknife import propagate


@dataclass(frozen=True)
class Observable:
    """A value with its standard error; both are None, with a `reason`, when it cannot be trusted."""

    value: float | None
    error: float | None
    exact: float | None = None
    reason: str | None = None

    @property
    def pull(self) -> float | None:
        """The distance from the exact value, in errors."""
        if self.value is None or self.exact is None or not self.error:
            return None
        return (self.value - self.exact) / self.error

    def __str__(self) -> str:
        if self.value is None or self.error is None:
            return "withheld"
        return with_error(self.value, self.error)


def with_error(value: float, error: float) -> str:
    """Two digits of the error, in brackets.

    >>> with_error(-1.447738, 0.000178), with_error(2.91e-5, 3.2e-7), with_error(15.26, 1.2)
    ('-1.44774(18)', '2.910(32)e-5', '15.3(1.2)')
    """
    if error == 0:
        return f"{value:.12g}"
    error_power = int(f"{error:.1e}".partition("e")[2])
    power = max(error_power, int(f"{value:e}".partition("e")[2]) if value else error_power)
    power = power if power < -4 or error_power > 1 else 0
    decimals = 1 + power - error_power
    value, error = value / 10.0**power, error / 10.0**power
    digits = f"{error:.1f}" if decimals == 1 else f"{error * 10.0**decimals:.0f}"
    return f"{value:z.{decimals}f}({digits}){f'e{power}' if power else ''}"


@dataclass(frozen=True)
class Result:
    """Every observable at one set of couplings. `result["energy"]` is an Observable."""

    at: dict[str, float]
    estimator: str
    n: int
    verdict: str
    reasons: list[str]
    diagnostics: dict[str, float | None]
    observables: dict[str, Observable]
    label: str | None = None

    def __getitem__(self, name: str) -> Observable:
        return self.observables[name]

    def __str__(self) -> str:
        rows = (f"{name:<20} {observable}" for name, observable in self.observables.items())
        return "\n".join([*filter(None, [self.label]), *rows, f"verdict: {self.verdict}", *self.reasons])

    def as_dict(self) -> dict[str, Any]:
        """Plain data, ready for strict JSON."""
        return {**vars(self), "observables": {name: vars(each) for name, each in self.observables.items()}}


def make_result(replicas: Replicas, target: Target, estimator: str, unchecked: bool = False) -> Result:
    """Derive what the lattice reports, and withhold what cannot be trusted unless `unchecked`."""
    lattice, assessment = target.lattice, replicas.assessment
    exact = lattice.exact(target.at)
    observables = {}
    for name, derived in propagate(replicas, lambda means: lattice.derive(means, target.at)).items():
        for index in np.ndindex(derived.value.shape):
            key = f"{name}{list(index)}" if index else name
            value, error = float(derived.value[index]), float(derived.error[index])
            finite, reason = math.isfinite(value) and math.isfinite(error), None
            if assessment.verdict == "unreliable":
                reason = "The verdict is unreliable."
            elif derived.frozen:
                reason = (
                    "It rests on a quantity that never varied, so its error is unknown. Draw more samples."
                )
            elif not finite or derived.fragile[index]:
                reason = "It is lost in the noise of what it is derived from. Draw more samples."
            shown = finite and (unchecked or reason is None)
            observables[key] = Observable(
                value if shown else None, error if shown else None, exact.get(key), reason
            )
    return Result(
        dict(target.at),
        estimator,
        replicas.n,
        assessment.verdict,
        assessment.reasons,
        assessment.diagnostics,
        observables,
        replicas.label,
    )
