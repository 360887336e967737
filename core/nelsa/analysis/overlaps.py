"""The overlaps of a run of one glass, from pairs of its samples that are independent of each other."""

import copy
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa.analysis.ensembles import CheckedEnsemble
from nelsa.analysis.histograms import LARGEST_ERROR, Histogram
from nelsa.analysis.results import Result, make_result
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.interfaces.local import Local
from nelsa.interfaces.own import Own
from nelsa.runtime import interrupts
from nelsa.spaces.overlap import Overlap
from nelsa.statistics.blocks import BlockSums
from nelsa.statistics.chains import ChainSummary
from nelsa.statistics.jackknife import Means, Replicas, jackknife_error
from nelsa.statistics.verdict import Assessment
from nelsa.statistics.weights import WeightSummary
from nelsa.storage.reading import reading

#: The name by which P(q) is asked for, and that of its mean.
OVERLAP = "overlap"
# Opening the file is slow, so much is read at once. Less than that stays in the cache.
MOST_ROWS_READ, SITES_READ, SITES_IN_CACHE = 2**16, 2**26, 2**19
FEWEST_PAIRS_OF_POPULATIONS = 8
FAILED = "Pairs of samples, with the product of their weights, fail a check."


def overlap_of(lattice: Lattice) -> Overlap | None:
    """None unless the model is discrete, and has disorder that is drawn or that a graph's bonds give it."""
    if not isinstance(lattice, Local) or not (lattice.has_disorder or lattice.geometry.cell is None):
        return None
    return Overlap(lattice.geometry, lattice.space.q).with_vacancies(lattice.occupied)


def overlaps_among(names: Collection[str], lattice: Lattice) -> list[str]:
    """The names, in any letter case, that are those of the model's overlaps."""
    overlap = overlap_of(lattice) if names else None
    return [name for name in names if overlap and name.casefold() in overlap.reported]


def deriving(target: Target, derive: Callable[[Means], Means], exact: dict[str, float], own: Own) -> Target:
    """The target, for a result of other means than its lattice's."""
    lattice = copy.copy(target.lattice)
    vars(lattice).update(derive=lambda means, _: derive(means), exact=lambda _: exact, own=own)
    return replace(target, lattice=lattice)


def with_overlaps(
    result: Result,
    assessment: Assessment,
    ensembles: Sequence[CheckedEnsemble],
    target: Target,
    unchecked: bool,
) -> Result:
    """The result, with the overlaps if the model has them and the runs have kept configurations."""
    overlap = overlap_of(target.lattice)
    if overlap is None or result.label or not (stored := list(filter(_has_configurations, ensembles))):
        return result
    if result.verdict == "unreliable" and not unchecked:
        replicas = Replicas({name: np.full(3, np.nan) for name in overlap.averaged}, 0)
    else:
        replicas = _pair_means(overlap, stored, target, assessment, binned=False)
    replicas.assessment.verdict = result.verdict
    own = make_result(replicas, deriving(target, overlap.derive, {}, Own()), result.estimator, unchecked)
    return replace(result, observables=result.observables | own.observables)


def overlap_histogram(ensemble: CheckedEnsemble, target: Target, assessment: Assessment) -> Histogram:
    """P(q). `assessment` is that of the samples themselves."""
    overlap = overlap_of(target.lattice)
    assert overlap is not None
    found = _pair_means(overlap, [ensemble], target, assessment, binned=True)
    doubt = found.assessment.doubts.get(overlap.averaged[0])
    reasons = [doubt.reason] if doubt and doubt.widening == math.inf else []
    reasons = assessment.reasons if assessment.verdict == "unreliable" else reasons
    widening = max(assessment.widening, doubt.widening if doubt and not reasons else 1)
    rows = found.means[OVERLAP]
    error = widening * jackknife_error(rows[1:], ensemble.correlated)
    return distribution(overlap.bins, found.means["drawn"][0], rows[0], error, reasons)


def distribution(
    bins: np.ndarray, raw: np.ndarray, probability: np.ndarray, error: np.ndarray, reasons: list[str]
) -> Histogram:
    """Withholds the bins that rest on too few pairs, or all of them if there are `reasons`."""
    shown = (error < LARGEST_ERROR * probability) & (not reasons)
    probability = np.where(shown, probability, np.nan)
    return Histogram(bins, raw, np.log(probability), error / probability, reasons)


def _has_configurations(ensemble: CheckedEnsemble) -> bool:
    with reading(ensemble.path) as file:
        return "configurations" in file["samples"]


class _Part(NamedTuple):
    """The pairs of one run, and the number of independent ones that they are worth."""

    means: Means
    worth: float
    assessment: Assessment
    serial: bool


def _pair_means(
    overlap: Overlap,
    ensembles: Sequence[CheckedEnsemble],
    target: Target,
    assessment: Assessment,
    binned: bool,
) -> Replicas:
    """Runs are joined by their worth, since their weights may be in different units."""
    parts = [_part(overlap, each, target, binned) for each in ensembles]
    sound = [part for part in parts if part.assessment.verdict != "unreliable"]
    parts = sound or [max(parts, key=lambda part: part.worth)]
    shares, means = np.array([part.worth for part in parts]) / sum(part.worth for part in parts), {}
    for name in parts[0].means:
        own = [share * part.means[name] for share, part in zip(shares, parts, strict=True)]
        value = sum(rows[:1] for rows in own)
        means[name] = np.concatenate([value, *(value + rows[1:] - rows[0] for rows in own)])
    found = Assessment(widening=assessment.widening)
    # States that are known to be missing may hardly move the energy, and still decide the overlap.
    doubts = [(math.inf, gap.reason) for gap in assessment.gaps if gap.reason]
    for own_assessment in (part.assessment for part in parts):
        widening = own_assessment.widening if sound else math.inf
        doubts += [(widening, f"{FAILED} {reason}") for reason in own_assessment.reasons[:1]]
        doubts += own_assessment.doubts.values()
    for name in overlap.averaged:
        for doubt in doubts:
            found.doubt(name, *doubt)
    blocks = [(len(part.means[overlap.averaged[0]]) - 1, part.serial) for part in parts]
    # As if one more independent pair had no overlap at all, which gives a frozen run an error.
    unseen = {name: means[name][0] / sum(part.worth for part in parts) for name in overlap.averaged[:2]}
    return Replicas(means, 0, found, shifts=[unseen], groups=blocks)


def _part(overlap: Overlap, ensemble: CheckedEnsemble, target: Target, binned: bool) -> _Part:
    """Pairs each sample of the first half with one of the second, and so of another chain or population."""
    edges = np.cumsum([0, *ensemble.groups])
    grouped = not ensemble.serial and len(edges) > 2
    offset = int(edges[1:-1][abs(2 * edges[1:-1] - ensemble.n).argmin()]) if grouped else ensemble.n // 2
    n = min(offset, ensemble.n - offset)
    populations = np.diff(np.unique(edges.clip(max=n))).tolist() if grouped else []
    sums, weights, drawn = BlockSums(n, groups=populations), WeightSummary(n), 0
    chain = ChainSummary(n) if ensemble.serial and n >= 2 else None
    for log_w, x in _pairs(ensemble, target, n, offset):
        q, moments = overlap.moments(x, *np.arange(len(x)).reshape(2, -1))
        values = dict(zip(overlap.averaged, moments.T, strict=True))
        if binned:
            values[OVERLAP] = overlap.histograms(q[:, None], np.ones((len(q), 1)))
            drawn = drawn + values[OVERLAP].sum(0, keepdims=True) / n
        sums.add(log_w, values)
        weights.add(log_w)
        if chain is not None:
            chain.add(np.zeros(len(q)), {OVERLAP: moments[:, 0]})
    assessment, tau = Assessment(), 0.5
    if chain is not None:
        chain.needed //= 2
        chain.assess(assessment)
        tau = max(tau, assessment.diagnostics["tau"] or 0)
    elif grouped and sums.effective_blocks() < FEWEST_PAIRS_OF_POPULATIONS:
        assessment.reject("Too few pairs of populations count. Draw more, or anneal more slowly.")
    weights.assess(0.5, assessment)
    means = sums.means() | ({"drawn": np.asarray(drawn)} if binned else {})
    return _Part(means, weights.effective_samples() / (2 * tau), assessment, ensemble.correlated)


def _pairs(
    ensemble: CheckedEnsemble, target: Target, n: int, offset: int
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Of the `n` pairs of rows i and i + offset: the log weights, and one side after the other."""
    space = target.lattice.space
    names = list(next(iter(ensemble.chunks())).terms)
    most, few = max(1, min(MOST_ROWS_READ, SITES_READ // space.size)), max(1, SITES_IN_CACHE // space.size)

    def log_weight(rows: slice) -> np.ndarray:
        terms = {name: torch.from_numpy(ensemble.column(f"terms/{name}", rows)) for name in names}
        return target.log_weight(terms, torch.from_numpy(ensemble.column("log_q", rows))).numpy()

    for first in range(0, n, most):
        interrupts.check()
        sides = [slice(shift + first, shift + min(n, first + most)) for shift in (0, offset)]
        log_w = log_weight(sides[0]) + log_weight(sides[1])
        stored = [ensemble.column("configurations", rows) for rows in sides]
        for start in range(0, len(log_w), few):
            some = slice(start, start + few)
            yield log_w[some], space.unpack(np.concatenate([each[some] for each in stored]))
