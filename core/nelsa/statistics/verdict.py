"""Whether an estimate can be believed, and why not."""

from dataclasses import dataclass, field


@dataclass
class Assessment:
    """`verdict` is "ok", "heavy-tailed" (errors are multiplied by `widening`) or "unreliable"."""

    diagnostics: dict[str, float | None] = field(default_factory=dict)
    verdict: str = "ok"
    reasons: list[str] = field(default_factory=list)
    widening: float = 1.0

    def widen(self, factor: float, reason: str) -> None:
        self.widening *= factor
        self.reasons.append(reason)
        if self.verdict == "ok":
            self.verdict = "heavy-tailed"

    def reject(self, reason: str) -> None:
        self.verdict = "unreliable"
        self.reasons.append(reason)
