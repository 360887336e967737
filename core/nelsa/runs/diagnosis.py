"""Diagnoses the tail of the weights and the coverage of p, for a run or for a file of log weights."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from nelsa.analysis.imports.arrays import opening
from nelsa.analysis.results import Result, make_result
from nelsa.analysis.reweighting import reweight
from nelsa.checks.reference import log_ratios, mixing
from nelsa.checks.symmetry import symmetry_breaking
from nelsa.interfaces.estimator import Chunk, Reference
from nelsa.interfaces.lattice import Target
from nelsa.interfaces.sampler import Density
from nelsa.recipes.inputs import PathName
from nelsa.runs.run import Run, as_run
from nelsa.runtime.devices import require_memory
from nelsa.runtime.errors import InputError
from nelsa.runtime.memory import reporting_exhaustion
from nelsa.sampling.batches import batch_size
from nelsa.statistics.pareto import FEWEST_IN_TAIL, exponent, smoothed_log_weights, tail_length
from nelsa.statistics.weights import WeightSummary

# The tail is also fitted over these multiples of its usual length.
TAIL_MULTIPLES = (0.25, 0.5, 1, 2, 4)
EPSILONS = 10.0 ** -np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
MOST_FROM_REFERENCE, PARTS_OF_A_REFERENCE = 2**15, 4


@reporting_exhaustion()
def diagnose(source: Run | PathName, reference: Run | PathName | None = None) -> Diagnosis:
    """`source` is a run, or a .npy, .npz or HDF5 file of `log_w`. `reference` is a chain of its model."""
    if not isinstance(source, Run) and not _is_run(Path(source)):
        if reference is not None:
            raise InputError("A reference needs a run, not bare weights. Make one with `nelsa import`.")
        return Diagnosis(None, _read_log_weights(Path(source)))
    run = as_run(source)
    found = Diagnosis(run)
    if reference is not None:
        chains = _reference_from(as_run(reference), run)
        found.ensemble.reference = lambda at: chains  # type: ignore[method-assign]
    return found


class Diagnosis:
    """What the weights of a run, or bare weights, show. `result` has the verdict and the diagnostics."""

    def __init__(self, run: Run | None, log_w: np.ndarray | None = None) -> None:
        self.run, self._log_w = run, log_w
        if run is not None:
            self.ensemble, self.target = run.ensemble(), Target(run.lattice, run.at)
        self.n = self.ensemble.n if log_w is None else len(log_w)

    def _stream(self) -> Iterator[np.ndarray]:
        if self._log_w is not None:
            yield self._log_w
        else:
            yield from (chunk.log_weight(self.target).numpy() for chunk in self.ensemble.chunks())

    @cached_property
    def weights(self) -> WeightSummary:
        summary = WeightSummary(self.n, int(max(TAIL_MULTIPLES)))
        for log_w in self._stream():
            summary.add(log_w)
        return summary

    @cached_property
    def result(self) -> Result:
        if self.run is not None:
            return make_result(reweight([self.ensemble], self.target), self.target, "importance")
        found = self.weights.assess()
        return Result({}, "importance", self.n, found.verdict, found.reasons, found.diagnostics, {})

    @cached_property
    def tails(self) -> list[TailFit]:
        """Pareto fits to tails of several lengths. A true power law gives the same exponent in all."""
        usual = tail_length(self.n)
        lengths = sorted({min(self.n // 2, max(FEWEST_IN_TAIL, round(k * usual))) for k in TAIL_MULTIPLES})
        # With tied weights, several lengths can give the same fit.
        fits = dict.fromkeys(filter(None, map(self.weights.tail, lengths)))
        return [TailFit(fit.size, fit.k, *fit.k_interval) for fit in fits]

    @property
    def tail_is_stable(self) -> bool | None:
        """Whether one value of k lies in all of the intervals."""
        if not self.tails:
            return None
        return max(fit.k_low for fit in self.tails) <= min(fit.k_high for fit in self.tails)

    @cached_property
    def _reference(self) -> Reference | None:
        return self.ensemble.reference(self.target.at) if self.run is not None else None

    @cached_property
    def _mixed(self) -> bool:
        assert self._reference is not None
        return mixing(self._reference, self.target, symmetry_breaking(self.target)).mixed

    @cached_property
    def support(self) -> list[dict[str, float | None]]:
        """For each eps, the share of p with w / Z < 1 / eps: by the run's weights, and by chains."""
        own, limits = np.zeros(len(EPSILONS)), -np.log(EPSILONS) + 1e-9
        for log_w in self._stream():
            ratios = log_w - self.weights.log_mean()
            w = np.exp(ratios)
            own += [w[ratios < limit].sum() / self.n for limit in limits]
        seen = None
        if self._reference and self._mixed:
            seen = log_ratios(self._reference, self.target, self.weights.log_mean())
        from_p = [None if seen is None else float(np.mean(seen < limit)) for limit in limits]
        return [
            {"eps": float(eps), "from_q": min(1.0, float(by_weights)), "from_p": by_chains}
            for eps, by_weights, by_chains in zip(EPSILONS, own, from_p, strict=True)
        ]

    @property
    def checks(self) -> list[str]:
        """Which checks of the coverage could be made."""
        if self.run is None:
            return [
                "Bare weights cannot show a mode that was dropped whole. "
                "`nelsa import` gives the samples more checks."
            ]
        symmetries = [probe.symmetry for probe in self.ensemble.probes()]
        made = [f"Symmetries applied to the samples: {', '.join(symmetries)}."] * bool(symmetries)
        made += ["Its parts were compared with each other."] * self.ensemble.correlated
        if self._reference is None:
            return [*made, "No independent chain was compared with it. --reference CHAIN.h5 does that."]
        state = (
            "mixed, so they sample p" if self._mixed else "did not mix, so they can only reveal lost modes"
        )
        return [*made, f"Independent chains were compared with it. They {state}."]

    def log_weights(self, most: float = math.inf) -> np.ndarray:
        """The log weights of the first `most` samples."""
        parts: list[np.ndarray] = []
        require_memory(40 * min(self.n, most), "Holding the weights", "Use a machine with more memory.")
        for log_w in self._stream():
            if sum(map(len, parts)) >= most:
                break
            parts.append(log_w)
        return np.concatenate(parts)[: int(min(self.n, most))]

    def smoothed_log_weights(self) -> np.ndarray:
        """The logs of Pareto-smoothed weights of sum 1 (Vehtari et al., arXiv:1507.02646).

        No estimate uses them.
        """
        return smoothed_log_weights(self.log_weights())

    def as_dict(self) -> dict[str, Any]:
        return self.result.as_dict() | {
            "tails": [vars(fit) | {"b": exponent(fit.k)} for fit in self.tails],
            "tail_is_stable": self.tail_is_stable,
            "support": self.support,
            "checks": self.checks,
        }


@dataclass(frozen=True)
class TailFit:
    """The Pareto k of the `size` largest weights, with its 95% interval."""

    size: int
    k: float
    k_low: float
    k_high: float


def _is_run(path: Path) -> bool:
    """A damaged or missing .h5 file counts as a run, so that the user gets the message about runs."""
    try:
        with path.open("rb") as raw, h5py.File(raw, "r") as file:
            return "format" in file.attrs
    except OSError:
        return path.suffix.casefold() in (".h5", ".hdf5")


def _read_log_weights(path: Path) -> np.ndarray:
    with opening(path, "log_w") as arrays:
        log_w = arrays.column("log_w")
    if not (valid := log_w < math.inf).all():
        row = valid.argmin()
        raise InputError(f"In {path}, log weight {row} is {log_w[row]}. Remove such samples.")
    if np.isfinite(log_w).sum() < 2:
        raise InputError(f"{path} has fewer than two weights above zero. Save more.")
    return log_w


@torch.no_grad()
def _reference_from(chain: Run, run: Run) -> Reference:
    """The samples of `chain` as the reference chains of `run`, scored by the run's network if it has one."""
    ensemble = chain.ensemble()
    target = ensemble.target
    if not run.same_model(chain.lattice) or chain.at != run.at:
        raise InputError(
            f"{chain.path} and {run.path} differ in their model or couplings. Make a chain with the run's."
        )
    if not ensemble.serial or target.scale != 1 or target.bias is not None:
        raise InputError(
            f"{chain.path} is no plain Markov chain. Make one, as with --set sampler=metropolis."
        )
    assessment = reweight([ensemble], target).assessment
    if assessment.verdict == "unreliable":
        raise InputError(f"{chain.path} cannot serve as a reference. {' '.join(assessment.reasons)}")
    batches = ensemble.selection(MOST_FROM_REFERENCE)[0].split(batch_size(run.lattice, torch.device("cpu")))
    samples, log_q = Chunk.joined(*(Chunk.of(target, x) for x in batches)), None
    if not run.ensemble().imported and isinstance(network := run.model.sampler, Density):
        final = run.model.final_target(run.at)
        log_q = torch.cat([network.log_prob(x.to(run.device), final).cpu() for x in batches])
    # A chain that has passed its own checks counts as several chains, whose entropies are unknown.
    return Reference(samples, log_q, np.full(PARTS_OF_A_REFERENCE, np.nan))
