"""Turns the runs of one size into curves, by reweighting them to the couplings between and around them."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from nelsa.analysis.imports.sharing import require_independent
from nelsa.analysis.joining import Joined, mean_action_differences
from nelsa.analysis.observables import require_same_observables
from nelsa.analysis.reweighting import reweight
from nelsa.interfaces.estimator import Chunk, reported
from nelsa.interfaces.lattice import Named, Target
from nelsa.runs.disorder.run import DisorderRun
from nelsa.runtime.errors import InputError
from nelsa.statistics.jackknife import Means
from nelsa.statistics.notation import entries
from nelsa.statistics.weights import correlation, independent_samples
from nelsa.studies.scaling.curves import Curve, joined_curves
from nelsa.studies.scaling.quantities import Quantity
from nelsa.studies.scaling.selection import Member

#: The key of the kurtosis of the part of the action that the coupling multiplies.
KURTOSIS = "kurtosis"
# In widths of a run's histogram: the step between estimates, and how far they go beyond the outermost runs.
STEP, REACH = 0.4, 1.6
# Runs further apart than this are not joined, and a run adds nothing to an estimate much further away.
FARTHEST_JOINED, FARTHEST_USED = 7.0, 12.0
FEWEST_NODES, MOST_NODES_OF_A_RUN = 9, 48
# An estimate must be worth so many independent samples, and this share of those of its nearest run.
FEWEST_EFFECTIVE, LEAST_EFFECTIVE_SHARE = 100, 0.01
# Further out a histogram lacks its tail, and would pass for one with two peaks.
SHARE_FOR_KURTOSIS = 0.15
FEWEST_BLOCKS, MOST_BLOCKS, TIMES_IN_A_BLOCK = 16, 128, 40
NODES_OF_A_SPAN = 33
POWERS = [f"conjugate**{power}" for power in range(1, 5)]

#: Couplings, and by each quantity's key its value and noise as (row, coupling).
Part = tuple[np.ndarray, dict[str, np.ndarray]]


def measure_curves(
    members: Sequence[Member], coupling: str, quantities: Mapping[str, Quantity]
) -> dict[str, Curve]:
    """`members` have one size, rising couplings, and sound results."""
    parts: list[Part] = []
    if averages := [(each, each.run) for each in members if isinstance(each.run, DisorderRun)]:
        parts = [_disorder_part(*each, coupling, quantities) for each in averages]
    else:
        require_independent(ensembles := [each.ensemble for each in members])
        require_same_observables(ensembles)
        for alike in _alike(members, coupling):
            parts += [each.part(quantities) for each in _islands(alike, coupling)]
    return joined_curves(members[0].size, parts)


def _alike(members: Sequence[Member], coupling: str) -> Iterator[list[Member]]:
    """Stretches of runs that reweighting can join: of one model, with one order parameter."""
    stretch = [members[0]]
    for each in members[1:]:
        first, lattice = stretch[0].run.lattice, each.run.lattice
        reachable = coupling in first.reweightable or each.coupling == stretch[0].coupling
        if not (
            reachable and first.pooled_with([lattice]) is first and lattice.pooled_with([first]) is lattice
        ):
            yield stretch
            stretch = []
        stretch.append(each)
    yield stretch


def _islands(members: Sequence[Member], coupling: str) -> list[_Island]:
    """Cuts the runs at their widest gap, until those of each part overlap."""
    differences = mean_action_differences([each.ensemble for each in members])
    gaps = np.diagonal(differences + differences.T, 1)
    if gaps.max(initial=0) < FARTHEST_JOINED**2:
        try:
            return [_Island(members, coupling)]
        except InputError:
            if len(members) == 1:
                raise
    cut = int(gaps.argmax()) + 1
    return _islands(members[:cut], coupling) + _islands(members[cut:], coupling)


class _Sums(NamedTuple):
    """Of one run, weighted for one coupling: ln <w> and the means with their replicas, and ln sum w^2."""

    log_weight: np.ndarray
    means: Means
    log_squares: float

    @classmethod
    def empty(cls, rows: int, shapes: Mapping[str, tuple[int, ...]]) -> _Sums:
        return cls(
            np.full(rows, -np.inf),
            {name: np.zeros((rows, *each)) for name, each in shapes.items()},
            -math.inf,
        )


class _Island:
    """Runs whose histograms overlap. Each run has passed the checks at its own coupling."""

    def __init__(self, members: Sequence[Member], coupling: str) -> None:
        self.members, self.coupling, self.run = members, coupling, members[0].run
        self.positions = np.array([each.coupling for each in members])
        self.reweightable = coupling in self.run.lattice.reweightable
        self.ensembles = [each.ensemble for each in members]
        self.times = np.array([correlation(each.result.diagnostics) / 2 for each in members])
        self.counts = np.array([each.n for each in self.ensembles])
        blocks = (self.counts // (TIMES_IN_A_BLOCK * self.times)).clip(FEWEST_BLOCKS, MOST_BLOCKS)
        self.joined = Joined(self.ensembles, blocks.astype(int).tolist())

    def part(self, quantities: Mapping[str, Quantity]) -> Part:
        heads = [each.head(2**14) for each in self.ensembles]
        conjugates = [self._conjugate(each.terms) for each in heads]
        # The change of the coupling that shifts a run's histogram by its own width.
        widths = 1 / np.array([float(each.std()) for each in conjugates]).clip(1e-6)
        targets = self._targets(widths)
        names = {
            key: name
            for key, each in quantities.items()
            if (name := each.name_in(self.members[0].result.observables))
        }
        needed = _needed_means(targets[min(targets)], heads[0], names.values())
        centre, nodes = float(conjugates[len(heads) // 2].mean()), np.array(list(targets))
        near = abs(nodes - self.positions[:, None]) < FARTHEST_USED * widths[:, None]
        near |= np.array([each.target.bias is not None for each in self.ensembles])[:, None]
        near[abs(nodes - self.positions[:, None]).argmin(0), np.arange(len(nodes))] = True
        sums = [
            self._sums(run, [*targets.values()], near[run], needed, centre)
            for run in range(len(self.members))
        ]
        blocks = [self.joined.block_sums(run).blocks for run in range(len(self.members))]
        widening = list(map(_widening, self.members))
        found = {key: np.full((1 + sum(blocks), len(nodes)), np.nan) for key in (*names, KURTOSIS)}
        for node, (position, target) in enumerate(targets.items()):
            nearest = int(abs(self.positions - position).argmin())
            means, effective = self._means([each[node] for each in sums], blocks)
            own = independent_samples(self.counts[nearest], self.members[nearest].result.diagnostics)
            if effective < max(min(FEWEST_EFFECTIVE, own / 2), LEAST_EFFECTIVE_SHARE * own):
                continue
            moments = [means.pop(name) for name in POWERS]
            if effective > SHARE_FOR_KURTOSIS * own:
                found[KURTOSIS][:, node] = _noise(_kurtosis(*moments), blocks, widening)
            derived = _entries(_derived(target, heads[0], means))
            for key, name in names.items():
                if self.members[nearest].result[name].value is not None:
                    rows = _noise(derived[name], blocks, widening)
                    found[key][:, node] = quantities[key].scaled(rows, name, self.members[0].size, target.at)
        return nodes, found

    def _conjugate(self, terms: Named) -> Tensor:
        """dS / d coupling, or S itself if the coupling cannot be changed."""
        lattice, at = self.run.lattice, self.run.at
        if not self.reweightable:
            return lattice.action(terms, at)
        step = 1e-4 * (abs(at[self.coupling]) or 1)
        return (
            lattice.action(terms, at | {self.coupling: at[self.coupling] + step}) - lattice.action(terms, at)
        ) / step

    def _targets(self, widths: np.ndarray) -> dict[float, Target]:
        """The model at each coupling where the curves are estimated."""
        if not self.reweightable:
            return {float(self.positions[0]): Target(self.run.lattice, self.run.at)}
        # A frozen run has no width of its own.
        widths = widths.clip(max=max(np.ptp(self.positions), abs(self.positions).max()) or 1)
        marks = [
            self.positions[0] - REACH * widths[0],
            *self.positions,
            self.positions[-1] + REACH * widths[-1],
        ]
        steps = STEP * np.minimum(np.r_[widths[0], widths], np.r_[widths, widths[-1]])
        # The nodes are as dense, between any two runs, as the narrower histogram calls for.
        needed = np.r_[0, np.minimum(np.diff(marks) / steps, MOST_NODES_OF_A_RUN).cumsum()]
        nodes = np.interp(
            np.linspace(0, needed[-1], max(FEWEST_NODES, math.ceil(needed[-1]) + 1)), needed, marks
        )
        found = {}
        for node in nodes.tolist():
            try:
                found[node] = Target(self.run.lattice, self.run.couplings({self.coupling: node}))
            except InputError:
                continue  # Such as a negative beta.
        return found

    def _sums(
        self, run: int, targets: list[Target], near: np.ndarray, needed: list[str], centre: float
    ) -> list[_Sums | None]:
        """One run's part in each target that is `near`."""
        sums = {node: self.joined.block_sums(run) for node in np.flatnonzero(near).tolist()}
        squares = dict.fromkeys(sums, -math.inf)
        for chunk in self.ensembles[run].chunks():
            share = self.joined.log_shares(chunk, run)[0]
            deviation = (self._conjugate(chunk.terms) - centre).numpy()
            powers = dict(zip(POWERS, np.cumprod([deviation] * len(POWERS), 0), strict=True))
            for node, each in sums.items():
                values, log_w = chunk.averaged(targets[node]), chunk.log_weight(targets[node]) + share
                each.add(log_w, {name: values[name] for name in needed} | powers)
                squares[node] = np.logaddexp(squares[node], float((2 * log_w).logsumexp(0)))
        return [
            _Sums(sums[node].log_mean_weight(), sums[node].means(), squares[node]) if node in sums else None
            for node in range(len(targets))
        ]

    def _means(self, by_run: list[_Sums | None], blocks: list[int]) -> tuple[Means, float]:
        """The joint means at one coupling with their replicas, and their worth in independent samples."""
        shapes = {name: mean.shape[1:] for name, mean in next(filter(None, by_run)).means.items()}
        sums = [own or _Sums.empty(1 + count, shapes) for own, count in zip(by_run, blocks, strict=True)]
        log_parts, means = self.joined.combine(
            [each.log_weight for each in sums], [each.means for each in sums]
        )
        log_squares = [each.log_squares for each in sums] + np.log(2 * self.times / self.counts**2)
        effective = math.exp(2 * np.logaddexp.reduce(log_parts[0]) - np.logaddexp.reduce(log_squares))
        return means, effective


def _derived(target: Target, sample: Chunk, means: Means) -> Means:
    """What the lattice reports. The means that were not needed are NaN, and so is whatever rests on them."""
    count = len(next(iter(means.values())))
    shapes = {name: value.shape[1:] for name, value in sample.take(slice(2)).averaged(target).items()}
    with np.errstate(all="ignore"):
        return reported(
            target.lattice,
            {name: np.full((count, *shape), np.nan) for name, shape in shapes.items()} | means,
            target.at,
        )


def _needed_means(target: Target, sample: Chunk, names: Collection[str]) -> list[str]:
    """Those on which the observables `names` rest. A NaN in one mean shows what does."""
    means = {
        name: value.double().mean(0, keepdim=True).numpy() for name, value in sample.averaged(target).items()
    }
    whole = _entries(_derived(target, sample, means))
    if len(means) == 1 or not all(np.isfinite(whole.get(name, np.nan)).all() for name in names):
        return list(means)

    def matters(left_out: str) -> bool:
        without = _entries(
            _derived(target, sample, {name: mean for name, mean in means.items() if name != left_out})
        )
        return any(without[name] != whole[name] for name in names)

    return list(filter(matters, means))


def _entries(derived: Means) -> Means:
    return {
        key: np.moveaxis(rows, 0, -1)[index]
        for name, rows in derived.items()
        for key, index in entries(name, rows.shape[1:])
    }


def _kurtosis(first: np.ndarray, second: np.ndarray, third: np.ndarray, fourth: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return (fourth - 4 * third * first + 6 * second * first**2 - 3 * first**4) / (second - first**2) ** 2


def _noise(replicas: np.ndarray, blocks: Sequence[int], widening: Sequence[float]) -> np.ndarray:
    """The value and its noise, from the jackknife replicas of each run in turn."""
    rows = replicas.copy()
    for (start, stop), factor in zip(pairwise(np.cumsum([1, *blocks])), widening, strict=True):
        with np.errstate(all="ignore"):
            rows[start:stop] -= rows[start:stop].mean()
        rows[start:stop] *= factor * math.sqrt(1 - 1 / (stop - start))
    return rows


def _widening(member: Member) -> float:
    """The factor by which the checks have widened the run's own errors."""
    result = member.result
    if result.verdict == "ok" and not any(each.reason and each.error for each in result.observables.values()):
        return 1.0
    found = reweight([member.ensemble], Target(member.run.lattice, member.run.at)).assessment
    return found.widening_of_means()


def _disorder_part(
    member: Member, run: DisorderRun, coupling: str, quantities: Mapping[str, Quantity]
) -> Part:
    """A disorder average spans a range of beta by itself, and its noise is that of its instances."""
    nodes = np.linspace(*run.span, NODES_OF_A_SPAN) if coupling == "beta" else np.array([member.coupling])
    places: list[dict[str, Any]] = [{"beta": node} for node in nodes.tolist()] if coupling == "beta" else [{}]
    results, replicas = [run.estimate(**at) for at in places], [_entries(run.replicas(**at)) for at in places]
    found = {}
    for key, quantity in quantities.items():
        if name := quantity.name_in(results[0].observables):
            rows = np.array([_noise(each[name], [len(each[name]) - 1], [1.0]) for each in replicas])
            errors = np.array([each[name].error for each in results], float)
            rows[np.isnan(errors)] = np.nan
            # One factor for the whole span widens the noise as the checks do, and leaves it smooth.
            ratios = errors / np.linalg.norm(rows[:, 1:], axis=1).clip(1e-300)
            rows[:, 1:] *= max(1, np.median(ratios[np.isfinite(ratios)])) if np.isfinite(ratios).any() else 1
            scaled = (
                quantity.scaled(own, name, member.size, each.at)
                for own, each in zip(rows, results, strict=True)
            )
            found[key] = np.transpose(list(scaled))
    return nodes, found
