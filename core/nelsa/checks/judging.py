"""The checks that do not rest on the weights alone, for every source of samples and every estimator."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from nelsa.checks.coverage import Coverage, Missed, missed_images, underweighted_images, weighed_images
from nelsa.checks.reference import Comparison, coverage_seen_from_p, log_ratios
from nelsa.checks.symmetry import asymmetric_means, keeps_action
from nelsa.interfaces.estimator import Ensemble, Probe
from nelsa.statistics.jackknife import Means, Replicas, jackknife_error
from nelsa.statistics.verdict import Gap

# A run that lacks more of p than this is unreliable as a whole. Less is judged for each observable.
LARGEST_MISSED_SHARE = 0.01
# A sector may be left unvisited if it holds less of p than this.
RARE_SECTOR = 1e-3
# Witnesses find only part of what is missing, such as one sign of a winding.
MISSED_MARGIN = 2
RETRAIN = "Train again for longer, with annealing, a population or the strategy 'symmetrize'."
RESAMPLE = "Sample at these couplings, with a sampler that reaches them, such as 'tempering'."


class CoverageCheck:
    """Looks for what the samples of one estimate lack, and adds it to the assessment of `replicas`.

    Each of `ensembles` comes with ln <w> in the units of its own density.
    """

    def __init__(
        self, replicas: Replicas, ensembles: Sequence[tuple[Ensemble, float]], coverage: Coverage
    ) -> None:
        self.replicas, self.assessment, self.ensembles = replicas, replicas.assessment, ensembles
        self.coverage, self.target = coverage, coverage.target
        self.normalised = "log_z" in replicas.means
        self.own_network = all(
            not each.correlated and each.target.at == self.target.at for each, _ in ensembles
        )
        #: The share of p that the errors already allow to be missing.
        self.tolerance = LARGEST_MISSED_SHARE
        if self.normalised:
            floor = sum(float(shift.get("log_z", 0)) for shift in replicas.shifts)
            with np.errstate(invalid="ignore"):
                self.tolerance = float(2 * (jackknife_error(replicas.means["log_z"][1:]) + floor))

    def run(self) -> None:
        for name, reason in self.assessment.frozen_sectors.items():
            if self._standing:
                self._check_sector(name, reason)
        if self._standing:
            self._check_images()
        # A network's own chains are at hand, and show how much it covers even if it has failed.
        if self._standing or self.own_network:
            self._check_reference()
        if not self._standing:
            # Numbers that are shown unchecked have the errors of the samples alone.
            self.assessment.gaps.clear()

    @property
    def _standing(self) -> bool:
        return self.assessment.verdict != "unreliable"

    def _probes(self) -> Iterator[tuple[Probe, Ensemble, float]]:
        return ((probe, each, log_z) for each, log_z in self.ensembles for probe in each.probes())

    def _check_sector(self, name: str, reason: str) -> None:
        """A chain may stay in one sector only if images in the others show that those are rare."""
        visited, found = self.coverage.visited, []
        if visited.variance.get(name, math.inf) < RARE_SECTOR:
            for probe, _, log_z in self._probes():
                values, log_mass = weighed_images(probe, self.target, log_z)
                if name not in values:
                    continue
                elsewhere = abs(values[name] - visited.mean[name]) > 0.5
                if elsewhere.mean() > 0.5:
                    how = f"applying '{probe.symmetry}' to its samples gives"
                    found.append(Missed.among(values, np.exp(log_mass) * elsewhere, how))
        if not found or (heaviest := max(found, key=lambda each: each.mass)).mass > RARE_SECTOR:
            self.assessment.reject(reason)
        else:
            self._allow_for(heaviest)

    def _check_images(self) -> None:
        for probe, ensemble, log_z in self._probes():
            if keeps_action(probe, self.target):
                self._check_phases(probe, ensemble)
            else:
                self._judge(missed := missed_images(probe, self.coverage, log_z, ensemble.n), self.tolerance)
                seldom = underweighted_images(probe, self.coverage, log_z) if ensemble.correlated else missed
                if seldom.mass > MISSED_MARGIN * missed.mass:
                    self._allow_for(seldom, proven=False)

    def _check_phases(self, probe: Probe, ensemble: Ensemble) -> None:
        if not (names := asymmetric_means(probe, self.target)):
            return
        found = f"The symmetry '{probe.symmetry}' changes the mean of '{names[0]}', so"
        if not ensemble.correlated:
            self._condemn(f"{found} the sampler has dropped a mode. Build the symmetry into it.")
            return
        reason = f"{found} the chain has stayed in one phase. Add global moves to it."
        for name in (*names, *self._unwitnessed(probe.images.averaged(self.target))):
            self.assessment.doubt(name, math.inf, reason)

    def _check_reference(self) -> None:
        # Chains at a network's own couplings are also scored by it, so each network brings its own.
        own = [each for each in self.ensembles if each[0].target.at == self.target.at]
        for ensemble, log_z in own or self.ensembles[:1]:
            if (reference := ensemble.reference(self.target.at)) is None:
                continue
            ratios = log_ratios(reference, self.target, log_z)
            comparison = Comparison(reference, self.coverage, ratios, ensemble.n)
            if comparison.mixed and ratios is not None:
                self.assessment.diagnostics |= coverage_seen_from_p(ratios)
            for missed in comparison.perhaps_missed() + ([] if own else comparison.beyond_range()):
                self._allow_for(missed, proven=False)
            for missed in comparison.missed():
                self._judge(missed, 2 * self.tolerance if self.normalised else self.tolerance)
            if difference := comparison.differing_mean():
                self._condemn(
                    f"Independent Markov chains differ from this run by {difference[1]:.0f} errors in "
                    f"'{difference[0]}'. A mode is missing, or log q or the couplings are not those of the "
                    f"samples: check them. {self._remedy}"
                )

    @property
    def _remedy(self) -> str:
        return RETRAIN if self.own_network else RESAMPLE

    def _describe(self, missed: Missed) -> str:
        share = f"{100 * missed.mass / (1 + missed.mass):.2g}".replace("1e+02", "100")
        return (
            f"The sampler has dropped a mode: {missed.how} states that it never draws, with "
            f"{'at least' if missed.measured else 'perhaps'} {share}% of the probability. {self._remedy}"
        )

    def _judge(self, missed: Missed, tolerance: float) -> None:
        if not missed.measured:
            tolerance = max(tolerance, LARGEST_MISSED_SHARE)
        if missed.mass > tolerance:
            self._condemn(self._describe(missed), undertrained=True, symmetry=missed.symmetry)
        elif missed.mass > 0:
            self._allow_for(missed)

    def _condemn(self, reason: str, undertrained: bool = False, symmetry: str | None = None) -> None:
        """Only the first finding is told, as the others are mostly the same fault."""
        if self._standing:
            self.assessment.reject(reason, undertrained)
            self.assessment.uncovered, self.assessment.broken_symmetry = reason, symmetry

    def _allow_for(self, missed: Missed, proven: bool = True) -> None:
        """Too little is missing to condemn the run, but it may still move a mean by many errors."""
        means, share = self.replicas.means, MISSED_MARGIN * missed.mass
        shift = {
            name: share * (missed.means[name] - means[name][0]) for name in means if name in missed.means
        }
        shift |= {"log_z": np.array(share)} if self.normalised else {}
        certain = proven and missed.mass > self.coverage.chance
        self.assessment.gaps.append(Gap(shift, self._describe(missed) if certain else None))
        if certain and missed.mass**2 > self.coverage.variance_of_means:
            for name in self._unwitnessed(missed.means):
                self.assessment.doubt(name, math.inf, self._describe(missed))

    def _unwitnessed(self, witnessed: Means | dict) -> list[str]:
        """The means that the witnesses have no values of, such as a user's own."""
        return [name for name in self.replicas.means if name not in witnessed and name != "log_z"]
