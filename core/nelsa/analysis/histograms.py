"""Reweighted histograms, and the density of states."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import logsumexp

from nelsa.analysis.reweighting import reweight
from nelsa.interfaces.estimator import Ensemble
from nelsa.interfaces.lattice import Target
from nelsa.runtime.errors import InputError, spelling, suggest
from nelsa.statistics.blocks import BLOCKS, leave_one_out
from nelsa.statistics.jackknife import jackknife_error

MOST_LEVELS = 2048
BINS = 100
# A logarithm with a larger error than this is no longer normally distributed.
LARGEST_ERROR = 0.3


@dataclass(frozen=True)
class Histogram:
    """One entry for each value that occurred, or for each of 100 bins if there were over 2,048 values.

    `log_weight` is the log of a probability or of a number of states. It and its `error` are NaN where they
    rest on too few samples.
    """

    values: np.ndarray
    #: The share of the samples, as they were drawn.
    raw: np.ndarray
    log_weight: np.ndarray
    error: np.ndarray
    #: Why every entry is withheld, if that is so.
    reasons: list[str] = field(default_factory=list)

    @property
    def probability(self) -> np.ndarray:
        return np.exp(self.log_weight)


def histogram(ensemble: Ensemble, observable: str, target: Target) -> Histogram:
    """The probability of each value under `target`."""
    return _checked(_log_sums(ensemble, observable, target, 0.0), ensemble, target)


def density_of_states(ensemble: Ensemble, observable: str) -> Histogram:
    """The number of configurations with each value."""
    lattice, at = ensemble.target.lattice, ensemble.target.at
    if not lattice.space.countable:
        raise InputError("Only a discrete model's states can be counted. Ask for its histogram instead.")
    uniform = Target(lattice, at, scale=0.0)
    if not ensemble.normalised:
        # A chain gives only ratios. The known total fixes them, provided that typical states were seen.
        return _checked(_log_sums(ensemble, observable, uniform, lattice.space.log_volume), ensemble, uniform)
    return _checked(_log_sums(ensemble, observable, uniform, None), ensemble, Target(lattice, at))


def _checked(found: Histogram, ensemble: Ensemble, target: Target) -> Histogram:
    """Withholds the histogram or widens its errors, as the verdict at `target` demands."""
    assessment = reweight([ensemble], target).assessment
    # A histogram shows every mode, so it cannot do without states that move only some of the means.
    faults = [gap.reason for gap in assessment.gaps if gap.reason]
    reasons = assessment.reasons if assessment.verdict == "unreliable" else faults[:1]
    if not reasons:
        return replace(found, error=found.error * assessment.widening)
    withheld = np.full(len(found.values), np.nan)
    return replace(found, log_weight=withheld, error=withheld, reasons=reasons)


def _log_sums(ensemble: Ensemble, observable: str, target: Target, log_total: float | None) -> Histogram:
    """Sums the weights by value. The sums are scaled to add up to exp(`log_total`), or else divided by n."""
    if not isinstance(observable, str):
        raise InputError(
            "A histogram takes the name of a stored observable or term, such as 'energy'. "
            "For a function of your own, let `measure` average one indicator for each bin."
        )

    def stream() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for chunk in ensemble.chunks():
            known = {name: each for name, each in (chunk.terms | chunk.measured).items() if each.dim() == 1}
            if (name := spelling(observable, known)) not in known:
                raise InputError(f"No observable '{observable}' is stored. {suggest(observable, known)}")
            yield known[name].numpy().round(10), chunk.log_weight(target).numpy()

    centres = _centres(values for values, _ in stream())
    edges, blocks = (centres[1:] + centres[:-1]) / 2, min(BLOCKS, ensemble.n)
    # Each bin has its own scale, since a density of states spans more than a float does.
    shifts, counts = np.full(len(centres), -np.finfo(float).max), np.zeros(len(centres))
    sums, seen = np.zeros((blocks, len(centres))), 0
    for values, log_w in stream():
        bins, raised = np.searchsorted(edges, values), shifts.copy()
        np.maximum.at(raised, bins, log_w)
        sums, shifts = sums * np.exp(shifts - raised), raised
        block = (seen + np.arange(len(bins))) * blocks // ensemble.n
        np.add.at(sums, (block, bins), np.exp(log_w - shifts[bins]))
        counts += np.bincount(bins, minlength=len(centres))
        seen += len(bins)

    with np.errstate(all="ignore"):
        rows = shifts + np.log(leave_one_out(sums))
        if log_total is None:
            rows -= math.log(ensemble.n)
        else:
            rows += log_total - logsumexp(rows, 1, keepdims=True)
        error = jackknife_error(rows[1:], ensemble.correlated)
    shown = error < LARGEST_ERROR
    return Histogram(centres, counts / seen, np.where(shown, rows[0], np.nan), np.where(shown, error, np.nan))


def _centres(batches: Iterator[np.ndarray]) -> np.ndarray:
    levels, continuous = np.empty(0), False
    for values in batches:
        levels = np.union1d(levels, values)
        continuous |= len(levels) > MOST_LEVELS
        levels = levels[[0, -1]] if continuous else levels
    return levels[0] + np.ptp(levels) * (np.arange(BINS) + 0.5) / BINS if continuous else levels
