"""Runs the tests of an import, and enters their findings in every estimate from the imported run."""

import json
import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from nelsa.analysis.ensembles import CheckedEnsemble
from nelsa.analysis.imports import identities, order
from nelsa.analysis.imports.identities import LARGEST_GAP_IN_ERRORS
from nelsa.analysis.imports.normalisation import check_normalisation
from nelsa.analysis.imports.reflections import changed_means, imbalances
from nelsa.analysis.imports.repeats import copies_within, hashes_of
from nelsa.analysis.imports.samples import Samples, Take, in_batches
from nelsa.interfaces.lattice import Target
from nelsa.runtime.errors import InputError
from nelsa.statistics.populations import assess_families
from nelsa.statistics.verdict import Assessment
from nelsa.storage.reading import reading

# No estimate is ever shown from fewer samples.
FEWEST_EXAMINED = 16
# The largest gap of an identity, in errors, once the normalisation of log q has failed.
SUSPECT_GAP = 3.3


@dataclass
class Findings:
    #: Reasons to withhold everything.
    rejections: list[str] = field(default_factory=list)
    #: By the name of a mean: how much the errors that rest on it are widened, and why.
    doubts: dict[str, tuple[float, str]] = field(default_factory=dict)
    diagnostics: dict[str, float] = field(default_factory=dict)


class ImportedEnsemble(CheckedEnsemble):
    """The samples of an imported run. Nothing vouches for their sampler, so they face tests of their own."""

    @cached_property
    def findings(self) -> Findings:
        """The findings stored at the import, or else what the stored configurations show."""
        with reading(self.path) as file:
            if stored := file["samples"].attrs.get("findings"):
                return Findings(**json.loads(stored))
            if "configurations" not in file["samples"]:
                return Findings(["The samples were never tested against the model. Import them again."])
        log_q = None if self.correlated else self.column("log_q")
        return examine(surveyed(self.target, self.configurations_at, self.n, log_q, self.name))

    def examine(self, assessment: Assessment) -> None:
        if self.correlated and not self.serial:
            assess_families(self.groups, self.column_at, assessment)
        for reason in self.findings.rejections:
            assessment.reject(f"{self.name}: {reason}")
        for mean, doubt in self.findings.doubts.items():
            assessment.doubt(mean, *doubt)
        for key, value in self.findings.diagnostics.items():
            assessment.diagnostics[key] = max(value, assessment.diagnostics.get(key) or 0)


@torch.no_grad()
def surveyed(target: Target, take: Take, n: int, log_q: np.ndarray | None, name: str) -> Samples:
    """Reads every configuration once, for its action, its scalar observables and its hash."""
    lattice, series, hashes = target.lattice, {"action": np.empty(n)}, np.empty(n, np.uint64)
    for rows, x in in_batches(take, range(n), target):
        terms = lattice.terms(x)
        series["action"][rows] = action = target.action(terms).numpy()
        if not (finite := np.isfinite(action)).all():
            row = rows[finite.argmin()]
            raise InputError(f"Configuration {row} of {name} has no finite action. Remove it.")
        hashes[rows] = hashes_of(lattice, x)
        for key, values in lattice.measure(x, terms, target.at).items():
            if values.dim() == 1 and key != "action":
                series.setdefault(key, np.empty(n, np.float32))[rows] = values.numpy()
    return Samples(target, take, series, hashes, log_q)


def examine(samples: Samples) -> Findings:
    """Of the faults that withhold everything, only the first is named, since it upsets the later tests."""
    if samples.n < FEWEST_EXAMINED:
        return Findings([f"{samples.n} samples are too few to be tested against the model. Save more."])
    found = Findings()
    copies, violation = copies_within(samples), identities.violation(samples)
    if violation:
        found.diagnostics["identity_gap"] = violation.gap
    # Copies make the identities' errors too small, and a wrong model makes chance look like copying.
    if copies and violation and violation.gap > LARGEST_GAP_IN_ERRORS * math.sqrt(1 + copies):
        copies = 0
    reason = _fault_of_order(samples, copies) or _fault_of_model(samples, violation, LARGEST_GAP_IN_ERRORS)
    reason = reason or _fault_of_phases(samples, found)
    if not reason and samples.log_q is not None:
        doubt, resolution = check_normalisation(samples)
        found.doubts |= {"log_z": doubt} if doubt else {}
        found.diagnostics |= {} if resolution is None else {"log_q_resolution": resolution}
        # Once log q is in doubt, weaker evidence is enough to show that more than its constant is wrong.
        if doubt and doubt.widening == math.inf:
            reason = _fault_of_model(samples, violation, SUSPECT_GAP)
    if reason:
        found.rejections.append(reason)
    return found


def _fault_of_order(samples: Samples, copies: float) -> str | None:
    if copies:
        return (
            f"The samples are not all new: on average, each occurs {copies:.2g} more times elsewhere in the "
            "file than chance allows, so errors would be too small. Save each once, in the order drawn."
        )
    if samples.in_populations:
        return None
    if samples.log_q is None and (start := order.unthermalised(samples)):
        walkers, steps = start
        whose = "the chain" if walkers == 1 else f"each of the {walkers:,} walkers"
        return (
            f"The samples are not thermalised: the first {steps:,} steps of {whose} differ from its second "
            "half. Discard the start, and run for longer if little is left."
        )
    if (lag := order.interleaving(samples)) > 1:
        return (
            f"Samples that are {lag:,} apart are correlated, as when {lag:,} walkers take turns, so errors "
            "would be too small. Give the walkers an axis of their own, and import them again."
        )
    if samples.log_q is not None and (tau := order.correlation_time(samples)):
        return (
            f"With log_q the samples count as independent draws, but they have tau = {tau:.2g}. Save them in "
            "the order drawn, or if they are a Markov chain of the model, omit log_q."
        )
    return None


def _fault_of_model(samples: Samples, violation: identities.Violation | None, largest: float) -> str | None:
    if violation and violation.gap > largest:
        if samples.log_q is not None:
            cause = "log_q is not the density that they were drawn from, or the sampler has dropped a mode."
        elif violation.fit:
            cause = f"They fit {violation.fit}. Check the recipe's couplings and conventions."
        else:
            cause = (
                "No other value of one coupling was found to fit. Check the recipe's model and couplings, "
                "and that they are thermalised. A network's draws need their log_q."
            )
        return (
            "The samples do not follow the declared model: an identity that holds under it fails by "
            f"{violation.gap:.1f} errors. {cause}"
        )
    return None


def _fault_of_phases(samples: Samples, found: Findings) -> str | None:
    """If the reflection is exact, only the means that it changes are wrong, and they are doubted."""
    for symmetry, fit in imbalances(samples):
        reason = (
            f"The phases that '{symmetry.name}' exchanges are out of balance: the sampler has stayed in one "
            "phase or favours it, or the recipe's field is not that of the samples."
        )
        if not symmetry.exact:
            return f"{reason} They fit {fit}." if fit else reason
        found.doubts |= dict.fromkeys(changed_means(samples, symmetry), (math.inf, reason))
    return None
