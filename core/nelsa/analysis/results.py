"""`Result` and `Observable`: estimates as users see them, with untrustworthy values withheld."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from html import escape
from typing import Any

from nelsa.interfaces.estimator import reported
from nelsa.interfaces.lattice import Target
from nelsa.runtime.errors import InputError, suggest
from nelsa.statistics.jackknife import Replicas, propagate
from nelsa.statistics.notation import entries, with_error

UNRELIABLE = "The verdict is unreliable."
LARGEST_PULL = 5
# Closed forms are evaluated to about this relative precision.
EXACT_PRECISION = 1e-9
SUMMARY = {
    "ess": "ESS {:.4f}",
    "pareto_k": "Pareto k {:.2f}",
    "acceptance": "acceptance {:.3f}",
    "tau": "tau {:.3g}",
}


@dataclass(frozen=True)
class Observable:
    """A value with its standard error; both are None when it cannot be trusted.

    `reason` says why, or why the error is wider than the verdict alone would make it.
    """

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
        if self.value is None:
            return "withheld"
        return f"{self.value:.8g}" if self.error is None else with_error(self.value, self.error)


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
    #: The names that the user has defined. A vector has one name for all its entries.
    own: frozenset[str] = frozenset()

    def __getitem__(self, name: str) -> Observable:
        return self.observables[name]

    def __str__(self) -> str:
        width = max(map(len, self.observables), default=0)
        rows = (f"{name:<{width}}  {observable}" for name, observable in self.observables.items())
        return "\n".join([*filter(None, [self.label]), *rows, f"verdict: {self.verdict}", *self.reasons])

    def only(self, names: Iterable[str]) -> Result:
        """The result with just these observables. A vector's name stands for all of its entries."""
        kept: dict[str, Observable] = {}
        spellings = {key: (key.casefold(), key.partition("[")[0].casefold()) for key in self.observables}
        for name in names:
            found = {key: each for key, each in self.observables.items() if name.casefold() in spellings[key]}
            if not found:
                raise InputError(f"There is no observable '{name}'. {suggest(name, self.observables)}")
            kept |= found
        return replace(self, observables=kept)

    def summary(self) -> str:
        known = {key: value for key, value in self.diagnostics.items() if value is not None}
        found = (label.format(known[key]) for key, label in SUMMARY.items() if key in known)
        return ", ".join([self.estimator, f"{self.n:,} samples", *found])

    def cells(self) -> list[list[str]]:
        """A table as text, with its header. It has exact values if any are known."""
        table = [["observable", "estimate", "exact", "deviation"]]
        for name, each in self.observables.items():
            exact = "" if each.exact is None else f"{each.exact:.10g}"
            pull = "" if each.pull is None else f"{each.pull:+.1f} sigma"
            table.append([name, str(each), exact, pull])
        return table if any(row[2] for row in table[1:]) else [row[:2] for row in table]

    def remarks(self) -> list[str]:
        """The reasons given for single observables. Observables with the same reason share a line."""
        names: dict[str, list[str]] = {}
        for name, each in self.observables.items():
            if each.reason and self.verdict != "unreliable":
                names.setdefault(each.reason, []).append(name)
        return [f"{', '.join(group)}: {reason}" for reason, group in names.items()]

    def table_html(self) -> str:
        rows: list[str] = []
        for name, *numbers in self.cells():
            tag = "td" if rows else "th"
            cells = "".join(f'<{tag} class="number">{escape(each)}</{tag}>' for each in numbers)
            rows.append(f"<tr><{tag}>{escape(name)}</{tag}>{cells}</tr>")
        remarks = "".join(f"<p>{escape(each)}</p>" for each in self.remarks())
        return f"<table>{''.join(rows)}</table>{remarks}"

    def _repr_html_(self) -> str:
        lines = [f"{self.summary()}.", *filter(None, [self.label]), *self.reasons]
        return f"<p><b>Verdict: {escape(self.verdict)}.</b> {escape(' '.join(lines))}</p>{self.table_html()}"

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))

    def rows(self) -> list[dict[str, Any]]:
        """A row of a tidy table for each observable."""
        common: dict[str, Any] = {"verdict": self.verdict, "estimator": self.estimator, "n": self.n}
        common |= {"ess": self.diagnostics.get("ess"), "label": self.label}
        return [self.at | {"observable": key} | vars(each) | common for key, each in self.observables.items()]

    def to_frame(self) -> Any:
        return to_frame([self])

    def as_dict(self) -> dict[str, Any]:
        """Plain data, ready for strict JSON."""
        fields = {key: value for key, value in vars(self).items() if key != "own"}
        return fields | {"observables": {name: vars(each) for name, each in self.observables.items()}}


def to_frame(results: Iterable[Result]) -> Any:
    """A tidy pandas data frame, in which what is withheld is NaN."""
    try:
        import pandas
    except ImportError:
        raise InputError("Data frames need pandas. Install it with: pip install pandas") from None
    frame = pandas.DataFrame([row for result in results for row in result.rows()])
    return frame.astype(dict.fromkeys(("value", "error", "exact"), float))


def make_result(replicas: Replicas, target: Target, estimator: str, unchecked: bool = False) -> Result:
    """Derive what the lattice reports, and withhold what cannot be trusted unless `unchecked`."""
    lattice, assessment = target.lattice, replicas.assessment
    exact = lattice.exact(target.at)
    observables, trusted, own = {}, set(), set()
    for name, derived in propagate(replicas, lambda means: reported(lattice, means, target.at)).items():
        own |= {name} if lattice.own.defines(name) else set()
        for key, index in entries(name, derived.value.shape):
            value, error = float(derived.value[index]), float(derived.error[index])
            finite, reason = math.isfinite(value) and math.isfinite(error), None
            if assessment.verdict == "unreliable":
                reason = UNRELIABLE
            elif name in lattice.own.shapes and math.isnan(value):
                reason = "It is not finite in some of the samples, so it has no mean."
            elif derived.doubt and derived.doubt.widening == math.inf:
                reason = derived.doubt.reason
            elif not finite or derived.fragile[index]:
                reason = "It is lost in the noise of what it is derived from. Draw more samples."
            trusted |= set() if reason else {key}
            shown = finite and (unchecked or reason is None)
            reason = reason or (derived.doubt and derived.doubt.reason)
            observable = Observable(value, error, exact.get(key), reason)
            # One sample has a value, but nothing to tell its error.
            lone = value if unchecked and replicas.n == 1 and math.isfinite(value) else None
            shown = shown and replicas.n != 1
            observables[key] = observable if shown else replace(observable, value=lone, error=None)
    judgement = assessment.verdict, assessment.reasons, assessment.diagnostics
    found = Result(
        dict(target.at), estimator, replicas.n, *judgement, observables, replicas.label, frozenset(own)
    )
    return held_to_exact_values(found, trusted, unchecked)


def held_to_exact_values(result: Result, trusted: set[str], unchecked: bool) -> Result:
    """The last defence: a number that is far from its exact value shows a fault that no check has found."""
    pulls = {
        name: abs(each.pull)
        for name, each in result.observables.items()
        if each.pull is not None
        and name in trusted
        and not math.isclose(each.value or 0, each.exact or 0, rel_tol=EXACT_PRECISION)
    }
    if result.verdict == "unreliable" or max(pulls.values(), default=0) <= LARGEST_PULL:
        return result
    name = max(pulls, key=pulls.__getitem__)
    found = f"'{name}' lies {pulls[name]:.1f} errors from its exact value"
    if result.label:
        return replace(result, verdict="biased", reasons=[*result.reasons, f"{found}."])
    reason = f"{found}, so the samples do not follow the model. Check their source, or use another sampler."
    hidden = {} if unchecked else {"value": None, "error": None}
    observables = {key: replace(o, reason=UNRELIABLE, **hidden) for key, o in result.observables.items()}
    return replace(result, verdict="unreliable", reasons=[*result.reasons, reason], observables=observables)
