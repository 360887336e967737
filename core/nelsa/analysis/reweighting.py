"""Weighted means with all their checks. Every estimator is built on this."""

import math
from collections.abc import Sequence
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor

from nelsa.checks.coverage import Coverage
from nelsa.checks.judging import CoverageCheck
from nelsa.checks.symmetry import symmetry_breaking
from nelsa.checks.visited import ACTION, Visited, quantities
from nelsa.interfaces.estimator import Chunk, Ensemble
from nelsa.interfaces.lattice import Named, Target
from nelsa.interfaces.own import OWN_MEAN
from nelsa.runtime.errors import InputError
from nelsa.statistics.blocks import BlockSums
from nelsa.statistics.chains import FEWEST_INDEPENDENT_SAMPLES, ChainSummary
from nelsa.statistics.contributions import Contributions
from nelsa.statistics.jackknife import Means, Replicas
from nelsa.statistics.populations import IndependentErrors, assess_populations
from nelsa.statistics.verdict import Assessment
from nelsa.statistics.weights import NOTABLE_SHARE_OF_SUM, WeightSummary, correlation, independent_samples

# A network that fits its hotter target worse than this may leave some excitations out.
LEAST_ESS_AT_HOTTER_TARGET = 0.8
# A population is heavy if it has over so many times an even share of the weight.
HEAVY = 2
# What each run lacks at its own couplings. It is found once, for all the other couplings asked for.
_lacking: WeakKeyDictionary[Ensemble, str | None] = WeakKeyDictionary()


class Tally:
    """The weighted means of what `target.lattice.averaged` gives, over a stream of `n` samples.

    `correlated` samples are taken as Markov chains, unless the sizes of `populations` are given. The tallies
    of runs that are joined share one `visited`.
    """

    def __init__(
        self,
        n: int,
        target: Target,
        correlated: bool,
        visited: Visited | None = None,
        populations: Sequence[int] = (),
    ) -> None:
        self.target, self.sums, self.visited = (
            target,
            BlockSums(n, groups=populations),
            visited or Visited(target),
        )
        self.populations, self._independent = populations, IndependentErrors()
        self.chain = ChainSummary(n, target.lattice.sectors) if correlated and not populations else None
        self._highest_action, self._its_log_w = -math.inf, 0.0
        self._most_excited: Means = {}
        self._contributions: dict[str, Contributions] = {}
        self._log_unit, self._tau = 0.0, 0.5

    @classmethod
    def of(cls, ensembles: Sequence[Ensemble], target: Target, visited: Visited | None = None) -> Self:
        """For the samples of these ensembles, one after the other."""
        grouped = all(each.correlated and not each.serial for each in ensembles)
        populations = [size for each in ensembles for size in each.groups] if grouped else []
        correlated = any(each.correlated for each in ensembles)
        return cls(sum(each.n for each in ensembles), target, correlated, visited, populations)

    def add(self, chunk: Chunk, log_w: Tensor) -> None:
        values = chunk.averaged(self.target)
        found = quantities(chunk, self.target, values)
        action = found[ACTION]
        self.sums.add(log_w, values)
        self.visited.add(found, log_w.numpy() - math.log(self.sums.n))
        if self.chain is not None:
            self.chain.add(action, values)
        self._contribute(log_w.numpy(), values)
        place = int(action.argmax())
        if action[place] > self._highest_action:
            self._highest_action, self._its_log_w = float(action[place]), float(log_w[place])
            self._most_excited = {name: value[place].numpy().copy() for name, value in values.items()}

    def _contribute(self, log_w: np.ndarray, values: Named) -> None:
        self._log_unit = self._log_unit if self._contributions else log_w.max()
        w = np.exp(np.minimum(log_w - self._log_unit, 100))
        for name, value in values.items():
            if name not in self._contributions:
                self._contributions[name] = Contributions(self.sums.n, w, value.numpy())
            self._contributions[name].add(w, value.numpy())
        if self.populations:
            self._independent.add(w, {name: value.numpy() for name, value in values.items()})

    def assess(self, assessment: Assessment, means: bool = True) -> float:
        """Add what is found in the chain, if it is one, and with `means` in each mean. Returns tau."""
        for name, contributions in self._contributions.items() if means else ():
            contributions.assess(name, assessment)
        if self.chain is not None:
            self._tau = self.chain.assess(assessment, lambda: symmetry_breaking(self.target))
        elif self.populations:
            self._tau = assess_populations(self.sums, self._independent, assessment)
        return self._tau

    def unseen_excitation(self, means: Means) -> Means:
        """How one more independent sample, like the most excited one, would move the means."""
        n = self.sums.n / (2 * self._tau)
        if not self.target.lattice.space.countable:
            # A continuous model has no ground state to hide in. If that sample is light, it was sought out.
            n *= math.exp(min(600, max(0, self.sums.log_mean_weight()[0] - self._its_log_w)))
        return {name: (value - means[name][0]) / n for name, value in self._most_excited.items()}

    def another_heavy_sample(self, means: Means, share: float) -> Means:
        """How a sample with this `share` of the weight would move the means, if it deviated as usual.

        The heaviest sample may lie near the means by chance. The jackknife then misses what its like can do.
        """
        if self.chain is not None:
            # A chain stays with a heavy sample for up to 2 tau steps. Its block shows for how many it did.
            share = max(share, min(2 * self._tau * share, self.sums.shares().max()))
        # A lesser share is usual, as when rare states are sought out and all the common ones weigh the same.
        if share <= NOTABLE_SHARE_OF_SUM:
            return {}
        excess = self._highest_action - self.visited.mean[ACTION]
        usual = min(1.0, math.sqrt(self.visited.variance[ACTION]) / excess) if excess > 0 else 0.0
        return {name: share * usual * (value - means[name][0]) for name, value in self._most_excited.items()}

    def another_heavy_population(self, portion: float = 1.0) -> list[Means]:
        """The same for a population, whose weight is spread over so many samples that none is heavy.

        In quadrature, these shifts are its share times the scatter of the populations' means. This tally
        holds a `portion` of all the weight.
        """
        shares = self.sums.shares()
        share = portion * shares.max()
        if not self.populations or share <= NOTABLE_SHARE_OF_SUM or shares.max() <= HEAVY * shares.mean():
            return []
        deviations, count = self.sums.deviations(), np.count_nonzero(shares)
        factor = share / math.sqrt(count)
        return [{name: factor * rows[k] for name, rows in deviations.items()} for k in range(count)]

    def replicas(self, assessment: Assessment, unseen: bool = True) -> Replicas:
        means, n = self.sums.means(), self.sums.n
        shifts = [self.unseen_excitation(means)] if unseen else []
        groups = [(self.sums.blocks, self.chain is not None)]
        found = Replicas(means, n, assessment, self.sums.constant, shifts, groups=groups)
        allow_for_rare_changes(found, self.visited)
        return found


def allow_for_rare_changes(replicas: Replicas, visited: Visited) -> None:
    """Gives an error to each whole number, such as a sign, that never changed while the action did.

    The error is that of two unseen changes, each by the number's own size or by 1.
    """
    if visited.low[ACTION] == visited.high[ACTION]:
        return
    worth = independent_samples(replicas.n, replicas.assessment.diagnostics)
    whole = {name for name in replicas.constant if not (replicas.means[name][0] % 1).any()}
    replicas.constant -= whole
    for name in sorted(whole):
        replicas.shifts.append({name: 2 * np.maximum(1, 2 * abs(replicas.means[name][0])) / worth})


def reweight(ensembles: Sequence[Ensemble], target: Target) -> Replicas:
    """Means with the weights exp(-S) / density, and "log_z" if the density is normalised."""
    _require_one_density(ensembles)
    tally = Tally.of(ensembles, target)
    weights = WeightSummary(tally.sums.n)
    for ensemble in ensembles:
        for chunk in ensemble.chunks():
            log_w = chunk.log_weight(target)
            tally.add(chunk, log_w)
            weights.add(log_w)
    assessment = assess(weights, [tally])
    aims = [ensemble.target for ensemble in ensembles]
    replicas = tally.replicas(assessment, unseen=not all(_drew_hotter(each, target) for each in ensembles))
    replicas.shifts.append(tally.another_heavy_sample(replicas.means, weights.largest_share()))
    replicas.shifts += tally.another_heavy_population()
    # A user's own observable may well be constant while the samples move.
    frozen = any(not name.startswith(OWN_MEAN) for name in replicas.constant)
    if frozen and any(aim.at != target.at for aim in aims):
        assessment.reject("The samples are frozen, so they say nothing of other couplings. Sample there.")
    log_z = tally.sums.log_mean_weight()
    if ensembles[0].normalised:
        add_log_z(replicas, log_z, weights)
    check_coverage(replicas, ensembles, target, tally.visited, weights, [log_z[0]] * len(ensembles))
    return replicas


def _drew_hotter(ensemble: Ensemble, target: Target) -> bool:
    """Whether the sampler followed a hotter target, and so has drawn more excitations than the model has."""
    aim = ensemble.target
    if aim.scale >= 1 or aim.bias is not None:
        return aim.scale < 1
    if aim.at != target.at:
        return False
    w = ensemble.head(2**14).log_weight(aim).softmax(0)
    return float(w.square().sum()) * len(w) * LEAST_ESS_AT_HOTTER_TARGET < 1


def assess(weights: WeightSummary, tallies: Sequence[Tally]) -> Assessment:
    """The verdict on the weights, and on whichever of the samples are chains."""
    for chain in (each.chain for each in tallies if each.chain and len(tallies) > 1):
        # Joined runs add up their errors, which are then known as well from two halves of the samples.
        chain.needed = FEWEST_INDEPENDENT_SAMPLES // 2
    # A run that adds little to the estimate does so through a few samples, and no harm comes of it.
    assessment, main = Assessment(), max(tallies, key=lambda tally: tally.sums.log_mean_weight()[0])
    return weights.assess(max(tally.assess(assessment, tally is main) for tally in tallies), assessment)


def add_log_z(replicas: Replicas, log_z: np.ndarray, weights: WeightSummary) -> None:
    """Add ln Z and its jackknife replicas to the means."""
    # A state of probability 1/n may well have been missed, however constant the weights are.
    floor = weights.largest_share()
    # And beyond the largest weight, a Pareto tail holds k / (1 - k) times its excess.
    k = min(0.8, max(0.5, replicas.assessment.diagnostics["pareto_k"] or 0))
    floor += (floor - 1 / weights.n) * (k / (1 - k) - 1)
    replicas.means["log_z"] = log_z
    replicas.shifts.append({"log_z": np.array(floor)})


def check_coverage(
    replicas: Replicas,
    ensembles: Sequence[Ensemble],
    target: Target,
    visited: Visited,
    weights: WeightSummary,
    log_z: Sequence[float],
) -> None:
    """Looks for states that the samples lack, at the target's couplings and at their own.

    `log_z` has ln <w> in the units of each ensemble's density.
    """
    assessment, replicas.checked = replicas.assessment, True
    for ensemble in ensembles:
        ensemble.examine(assessment)
        if target.lattice.has_energy and (lowest := ensemble.lowest()) is not None:
            visited.meet(target.lattice.terms(lowest))
    if math.isfinite(visited.lowest_energy):
        assessment.diagnostics["lowest_energy"] = visited.lowest_energy
    in_a_row = correlation(assessment.diagnostics)
    coverage = Coverage(
        target,
        visited,
        resolution=in_a_row * weights.largest_share(),
        variance_of_means=in_a_row / weights.effective_samples(),
    )
    CoverageCheck(replicas, list(zip(ensembles, log_z, strict=True)), coverage).run()
    for ensemble in (each for each in ensembles if each.target.at != target.at):
        if assessment.verdict == "unreliable":
            return
        if ensemble not in _lacking:
            own = Target(target.lattice, ensemble.target.at)
            _lacking[ensemble] = reweight([ensemble], own).assessment.uncovered
        if reason := _lacking[ensemble]:
            assessment.reject(f"{ensemble.name} fails at the couplings that it was drawn for. {reason}")


def _require_one_density(ensembles: Sequence[Ensemble]) -> None:
    """Unnormalised weights compare only if all had the same target."""
    first = ensembles[0]
    for other in ensembles[1:]:
        plain = first.target.bias is None and other.target.bias is None
        same = plain and (first.target.at, first.target.scale) == (other.target.at, other.target.scale)
        alike = len({(each.correlated, each.serial, each.normalised) for each in (first, other)}) == 1
        if not alike or not (first.normalised or same):
            raise InputError(
                f"{first.name} and {other.name} sampled different distributions, so this estimator cannot "
                "pool them. Use one that joins runs, such as --estimator multi-histogram."
            )
