"""Compares a run with reference chains: Markov chains of the same model, which know nothing of its sampler.

Weight that a chain finds and the run lacks counts from any chain. A mere difference of means counts only from
chains that are shown to be in equilibrium.
"""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp

from nelsa.checks.coverage import BEYOND_CHANCE, Coverage, Missed, unreached
from nelsa.checks.valleys import PHASE_GAP, Valley
from nelsa.checks.visited import ACTION, among, quantities
from nelsa.interfaces.estimator import Reference
from nelsa.interfaces.lattice import Target
from nelsa.statistics.autocorrelation import integrated_time
from nelsa.statistics.chains import disagreement
from nelsa.statistics.jackknife import Means

FEWEST_INDEPENDENT_SAMPLES_EACH = 12
# Chains that agree less well than this share of equilibrated ones would are taken not to have mixed.
CHANCE_OF_DISAGREEMENT = 1e-3
# Fewer chains than this may well agree by sharing one valley.
FEWEST_AGREEING = 4
LARGEST_GAP_IN_ERRORS = 6
# Each chain is cut into so many stretches. Visits in one stretch count once.
STRETCHES = 16
# Within a valley like the run's own, a chain would have about the run's variance.
CREEPING_VARIANCE = 0.1
FEWEST_VISITS = 5
MOST_RARE_LEVELS = 16
# A chain enters a phase with less of p than this so seldom that it may well have too little of it.
RARE_PHASE = 0.05
FOUND = "independent Markov chains find"


class Mixing(NamedTuple):
    #: Whether the chains have forgotten their starts, and so sample p.
    mixed: bool
    #: The number of independent samples that they are worth.
    worth: float


def mixing(reference: Reference, target: Target, ignored: Collection[str]) -> Mixing:
    """Judged by all quantities but the `ignored` ones."""
    values, chains = quantities(reference.samples, target), len(reference.entropy)
    kept = [value.reshape(len(value), -1) for name, value in values.items() if name not in ignored]
    by_chain = _by_chain(np.hstack(kept), chains).swapaxes(0, 1)
    worth = len(by_chain) / (2 * integrated_time(by_chain).mean(0).max())
    agreed = disagreement(by_chain, CHANCE_OF_DISAGREEMENT).max() < 1
    # Chains that sit in one state, or one sector, agree without having weighed any other.
    moving = [*target.lattice.sectors, *[ACTION] * bool(values[ACTION].any())]
    moved = all(np.ptp(_by_chain(values[name], chains), axis=1).min() > 0 for name in moving)
    return Mixing(bool(agreed and moved and worth >= FEWEST_INDEPENDENT_SAMPLES_EACH), chains * float(worth))


def _by_chain(values: np.ndarray, chains: int) -> np.ndarray:
    return values[: len(values) // chains * chains].reshape(chains, -1, *values.shape[1:])


def log_ratios(reference: Reference, target: Target, log_z: float) -> np.ndarray | None:
    """ln(w / Z) of the chains' samples; None if q cannot be evaluated."""
    if reference.log_q is None:
        return None
    return target.log_weight(reference.samples.terms, reference.log_q).numpy() - log_z


def coverage_seen_from_p(ratios: np.ndarray) -> dict[str, float | None]:
    """The two measures of Nicoli et al. (arXiv:2302.14082), from the `log_ratios` of chains that mixed."""
    log_mean, log_mean_inverse = (logsumexp(sign * ratios) - math.log(len(ratios)) for sign in (1, -1))
    inverse = np.exp(np.minimum(-ratios, 200))
    return {
        "ess_from_p": math.exp(-log_mean - log_mean_inverse),
        "covered_share": float(inverse.mean()),
        "covered_share_error": math.sqrt(2 * integrated_time(inverse) * inverse.var() / len(inverse)),
    }


class Comparison:
    """`ratios` are the `log_ratios`, if they are known, and `n` is the number of the run's draws."""

    def __init__(self, reference: Reference, coverage: Coverage, ratios: np.ndarray | None, n: int) -> None:
        self.coverage, self.entropy, self.phases = coverage, reference.entropy, reference.phases
        self.values = quantities(reference.samples, coverage.target)
        self.count, self.chains = len(self.values[ACTION]), len(reference.entropy)
        mixed, self.worth = mixing(reference, coverage.target, coverage.ignored)
        self.mixed = mixed and self._visit_every_heavy_level()
        if self.mixed and self._visit_both_phases():
            # They weigh the phases directly, which is safer than an integration along a branch that decays.
            self.phases = None
        self._unseen_levels = coverage.visited.unseen_levels(self.values[ACTION])
        self._unreached = np.zeros(self.count, bool)
        if ratios is not None:
            log_share = -math.log(self.count)
            self._unreached = unreached(np.full(self.count, log_share), math.log(n) + log_share - ratios)

    def _visit_every_heavy_level(self) -> bool:
        """If the run has found a state that all the chains miss, it is they that are out of equilibrium."""
        visited = self.coverage.visited
        heavy = visited.levels[visited.level_weights * self.worth > BEYOND_CHANCE / 2]
        return bool(among(heavy, np.sort(self.values[ACTION])).all())

    def _visit_both_phases(self) -> bool:
        if self.phases is None:
            return False
        above = self.values[ACTION] > self.phases.divide
        visits = (_stretches_with(side, self.chains * STRETCHES).sum() for side in (above, ~above))
        return min(visits) >= FEWEST_VISITS

    def missed(self) -> Iterator[Missed]:
        """The states that the run should have drawn."""
        rows, mass = self._unseen_levels
        if (certain := mass > self.coverage.chance).any():
            yield Missed.among(self._take(rows), mass * certain, FOUND)
        yield from self._missed_phase(share=0.5, errors=3)
        if not self.mixed:
            yield from self._missed_valleys()
            return
        mass = np.full(self.count, 1 / self.count)
        lost = self._unreached | self.coverage.outside(self.values, mass)
        if _stretches_with(lost, self.chains * STRETCHES).sum() >= FEWEST_VISITS:
            yield Missed.among(self.values, mass * lost / max(1 - lost.mean(), 1e-3), FOUND)

    def perhaps_missed(self) -> list[Missed]:
        """What the run may lack by chance, which its errors must allow for: rare levels, and a rare phase."""
        levels = zip(*self._unseen_levels, strict=True)
        rare = [(row, float(mass)) for row, mass in levels if mass <= self.coverage.chance]
        found = [Missed(mass, self._take(row), FOUND) for row, mass in rare[:MOST_RARE_LEVELS]]
        return [*found, *self._missed_phase(share=0.7, errors=0.5, heaviest=RARE_PHASE)]

    def beyond_range(self) -> list[Missed]:
        """What chains in equilibrium find beyond the run's range, however little.

        Reweighting can give a tail that the run had no reason to draw a notable share of p.
        """
        mass = np.full(self.count, 1 / self.count)
        beyond = self.coverage.visited.outside(self.values, mass, 0, self.coverage.ignored)
        return [Missed.among(self.values, mass * beyond, FOUND)] if self.mixed and beyond.any() else []

    def _missed_phase(self, share: float, errors: float, heaviest: float = 1.0) -> Iterator[Missed]:
        """A phase of which the run has under a `share` of its weight, lowered by so many `errors`."""
        if self.phases is None:
            return
        samples, divide, log_odds, error = self.phases
        values, visited = quantities(samples, self.coverage.target), self.coverage.visited
        # A run that lies far lower has found a third phase, which outweighs both.
        if visited.mean[ACTION] + 4 * math.sqrt(visited.variance[ACTION]) < values[ACTION].min():
            return
        count = len(values[ACTION]) // 2
        for sign, seen, members in zip((1, -1), visited.shares(divide), np.eye(2), strict=True):
            if seen < share * expit(sign * log_odds - errors * error) and expit(sign * log_odds) <= heaviest:
                odds = math.exp(min(sign * log_odds, 20)) * (1 - seen) - seen
                yield Missed.among(values, odds * members.repeat(count) / count, FOUND, measured=False)

    def _missed_valleys(self) -> Iterator[Missed]:
        """A chain that keeps to states which the run lacks, weighed by its free energy."""
        members = _by_chain(np.arange(self.count), self.chains)
        valleys = [
            Valley.of(self.values[ACTION][rows[len(rows) // 2 :]], entropy)
            for rows, entropy in zip(members, self.entropy, strict=True)
        ]
        action = self.coverage.visited.mean[ACTION]
        # The run is in the phase of the chain whose action is nearest to its own.
        run = Valley(action, 0.0, min(valleys, key=lambda valley: abs(valley.action - action)).entropy)
        for rows, valley in zip(members, valleys, strict=True):
            if self._is_weighed_phase(valley, run):
                continue
            values, mass = self._take(rows), np.full(len(rows), 1 / len(rows))
            lost = self._unreached[rows] | self.coverage.outside(values, mass)
            stretches = _stretches_with(lost, STRETCHES)
            # A chain that has left such states for good, or is on its way out, is only forgetting its start.
            if stretches.mean() >= 0.5 and stretches[-2:].any() and not self._is_relaxing(values):
                log_weight = valley.log_weight(run, self.coverage.target.lattice.space.size, errors=1)
                yield Missed.among(values, mass * lost * math.exp(min(0, log_weight)), FOUND, measured=False)

    def _is_relaxing(self, values: Means) -> bool:
        """Whether a slow quantity shows that the chain is too short, as on a large critical lattice.

        It then draws ever nearer to the run's mean. Or it creeps beyond the run's range, over a small part
        of the run's own spread, while no gap in the action parts the two.
        """
        visited = self.coverage.visited
        adjoins = values[ACTION].max() > visited.low[ACTION] and values[ACTION].min() < visited.high[ACTION]
        for name in (visited.mean.keys() & values.keys()) - self.coverage.ignored:
            own = values[name]
            distances = [abs(quarter.mean() - visited.mean[name]) for quarter in np.array_split(own, 4)]
            beyond = not visited.low[name] <= own.mean() <= visited.high[name]
            creeps = adjoins and beyond and own.var() < CREEPING_VARIANCE * visited.variance[name]
            if (creeps or (np.diff(distances) < 0).all()) and STRETCHES * integrated_time(own) > len(own):
                return True
        return False

    def _is_weighed_phase(self, valley: Valley, run: Valley) -> bool:
        """Whether the valley is one of the two `phases`, and the run the other."""
        if self.phases is None or abs(valley.entropy - run.entropy) < PHASE_GAP:
            return False
        return (valley.action < self.phases.divide) != (run.action < self.phases.divide)

    def _take(self, rows: np.ndarray) -> Means:
        return {name: value[rows] for name, value in self.values.items()}

    def differing_mean(self) -> tuple[str, float] | None:
        """The quantity in which chains in equilibrium differ from the run, and by how many errors."""
        if not self.mixed or self.chains < FEWEST_AGREEING:
            return None
        visited, gaps = self.coverage.visited, {}
        for name in (visited.mean.keys() & self.values.keys()) - self.coverage.ignored:
            mean, theirs = visited.mean[name], self.values[name]
            # The run knows the variance better than short chains do.
            variance = max(visited.variance[name], theirs.var())
            error = math.sqrt(variance * (1 / self.worth + 4 * self.coverage.variance_of_means))
            gaps[name] = abs(theirs.mean() - mean) / (error + 1e-6 * abs(mean) + 1e-12)
        widest = max(sorted(gaps), key=gaps.__getitem__)
        return (widest, gaps[widest]) if gaps[widest] > LARGEST_GAP_IN_ERRORS else None


def _stretches_with(marked: np.ndarray, count: int) -> np.ndarray:
    return np.array([stretch.any() for stretch in np.array_split(marked, count)])
