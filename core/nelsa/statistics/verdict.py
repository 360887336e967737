"""Whether an estimate can be believed, and why not."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

#: From the best to the worst. Only means that are labelled as not the model's can be "biased".
VERDICTS = ("ok", "heavy-tailed", "biased", "unreliable")


class Doubt(NamedTuple):
    """About one mean.

    Errors that rest on it are widened at least so many times; if infinitely, it is withheld.
    """

    widening: float
    reason: str


class Gap(NamedTuple):
    """How states that the samples lack could move each mean. Errors are widened to cover it.

    With a `reason`, the states are known to be missing, and what they move by many errors is withheld.
    """

    shift: dict[str, np.ndarray]
    reason: str | None


@dataclass
class Assessment:
    """`verdict` is "ok", "heavy-tailed" (errors are multiplied by `widening`) or "unreliable"."""

    diagnostics: dict[str, float | None] = field(default_factory=dict)
    verdict: str = "ok"
    reasons: list[str] = field(default_factory=list)
    widening: float = 1.0
    #: By the name of the mean.
    doubts: dict[str, Doubt] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)
    #: The sectors that a chain hardly ever left, each with the reason to give unless that proves right.
    frozen_sectors: dict[str, str] = field(default_factory=dict)
    #: The reason for the verdict, if that is a lack of coverage.
    uncovered: str | None = None
    #: Whether more training is likely to mend the verdict.
    undertrained: bool = False
    #: Whether more samples are.
    undersampled: bool = False
    #: A symmetry that leads to states that the sampler has dropped.
    broken_symmetry: str | None = None

    def reasons_to_withhold_means(self) -> list[str]:
        """Why the means of observables are withheld, whatever the verdict. ln Z is not among them."""
        return [
            each.reason for name, each in self.doubts.items() if each.widening == math.inf and name != "log_z"
        ]

    def widening_of_means(self) -> float:
        """The largest factor on the error of any mean that is shown. ln Z is not among them."""
        factors = (each.widening for name, each in self.doubts.items() if name != "log_z")
        return max([self.widening, *filter(math.isfinite, factors)])

    def widen(self, factor: float, reason: str) -> None:
        self.widening *= factor
        self.reasons.append(reason)
        if self.verdict == "ok":
            self.verdict = "heavy-tailed"

    def reject(self, reason: str, undertrained: bool = False, undersampled: bool = False) -> None:
        self.verdict = "unreliable"
        self.reasons.append(reason)
        self.undertrained |= undertrained
        self.undersampled |= undersampled

    def adopt(self, other: Assessment) -> None:
        """Add the findings of another look at the same samples."""
        self.verdict = max(self.verdict, other.verdict, key=VERDICTS.index)
        self.reasons += [reason for reason in other.reasons if reason not in self.reasons]
        self.widening, self.diagnostics = (
            max(self.widening, other.widening),
            other.diagnostics | self.diagnostics,
        )
        self.gaps += other.gaps
        for name, doubt in other.doubts.items():
            self.doubt(name, *doubt)

    def doubt(self, name: str, widening: float, reason: str) -> None:
        self.doubts[name] = max(Doubt(widening, reason), self.doubts.get(name, Doubt(0, "")))
