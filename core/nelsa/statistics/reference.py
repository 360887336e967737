"""Compares a run with Markov chains of the same model, which know nothing of its sampler."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp
from torch import Tensor

from nelsa.interfaces.estimator import Chunk, Ensemble, Reference
from nelsa.interfaces.lattice import Named, Target
from nelsa.statistics.autocorrelation import integrated_time
from nelsa.statistics.chains import ChainSummary
from nelsa.statistics.coverage import unreached
from nelsa.statistics.verdict import Assessment
from nelsa.statistics.weights import FEWEST_EFFECTIVE_SAMPLES

FEWEST_INDEPENDENT_SAMPLES = 25
LARGEST_GAP_IN_ERRORS = 6
# Unreached states count as found if the chains went there so many times, or stayed for this share.
FEWEST_VISITS, LONG_STAY = 3, 0.1
BEYOND_CHANCE = 25
REMEDY = "Train again with annealing, a population, or the gradient 'likelihood'."


class Comparison(NamedTuple):
    #: Whether the chains have forgotten their starts, and so sample p.
    mixed: bool
    #: The quantity in which they differ most from the run, and by how many errors.
    widest: tuple[str, float]
    #: ln(w / Z) of their samples; None if q cannot be evaluated.
    log_ratios: np.ndarray | None
    #: The share of their samples that lie where the run expects less than one draw.
    missed: float

    def diagnostics(self) -> dict[str, float | None]:
        """The two measures of Nicoli et al. (arXiv:2302.14082)."""
        if not self.mixed or self.log_ratios is None:
            return {}
        log_mean, log_mean_inverse = (
            logsumexp(s * self.log_ratios) - math.log(len(self.log_ratios)) for s in (1, -1)
        )
        inverse = np.exp(np.minimum(-self.log_ratios, 200))
        return {
            "ess_from_p": math.exp(-log_mean - log_mean_inverse),
            "covered_share": float(inverse.mean()),
            "covered_share_error": math.sqrt(2 * integrated_time(inverse) * inverse.var() / len(inverse)),
        }

    def assess(self, assessment: Assessment, tolerance: float) -> None:
        assessment.diagnostics |= self.diagnostics()
        if assessment.verdict == "unreliable":
            return
        if self.missed > tolerance:
            assessment.reject(
                f"The sampler has dropped a mode: independent Markov chains spend {self.missed:.1%} of their "
                f"time in states that it never draws. {REMEDY}",
                undertrained=True,
            )
        elif self.widest[1] > LARGEST_GAP_IN_ERRORS:
            assessment.reject(
                f"Independent Markov chains differ from this run by {self.widest[1]:.0f} errors in "
                f"'{self.widest[0]}'. "
                "A mode is missing, or log q or the couplings are not those of the samples: "
                f"check them. {REMEDY}"
            )


def compare(ensemble: Ensemble, reference: Reference) -> Comparison | None:
    """At the couplings that were sampled. None if the run is too poor to be compared."""
    target = Target(ensemble.target.lattice, ensemble.target.at)
    head = ensemble.head()
    chains = reference.samples
    log_w = head.log_weight(target)
    w, log_z = log_w.softmax(0), float(log_w.logsumexp(0)) - math.log(len(log_w))
    if not w.square().sum() * FEWEST_EFFECTIVE_SAMPLES < 1:
        return None
    action = target.action(chains.terms)
    summary = ChainSummary(len(chains.log_density), target.lattice.sectors)
    mixing = Assessment()
    summary.add(action, chains.averaged(target))
    summary.assess(mixing, FEWEST_INDEPENDENT_SAMPLES)
    mixed = mixing.verdict == "ok"
    ours, theirs = _quantities(head, target), _quantities(chains, target)
    times = {
        name: float(integrated_time(each.numpy())) if ensemble.correlated else 0.5
        for name, each in ours.items()
    }
    widest = _widest_gap(ours, w, times, theirs, mixing.diagnostics.get("tau") or 0) if mixed else ("", 0.0)
    if reference.log_q is None:
        return Comparison(mixed, widest, None, _beyond_range(ours, w, times, theirs) if mixed else 0.0)

    log_ratios = (-action - reference.log_q).numpy() - log_z
    count = len(log_ratios)
    lost = unreached(np.full(count, -math.log(count)), math.log(ensemble.n / count) - log_ratios)
    if not mixed:
        # A chain that is stuck above the run's actions is in a metastable state, which proves nothing.
        seen = target.action(head.terms)
        ceiling = w @ seen + 2 * (w @ (seen - w @ seen).square()).sqrt() + 0.5
        for half in np.array_split(np.arange(count), 2):
            lost[half] &= bool(action[half][lost[half]].mean() <= ceiling)
    found = (mixed and _visits(lost) >= FEWEST_VISITS) or lost.mean() > LONG_STAY
    return Comparison(mixed, widest, log_ratios, float(lost.mean()) * found)


def _quantities(chunk: Chunk, target: Target) -> Named:
    return {name: each for name, each in (chunk.terms | chunk.averaged(target)).items() if each.dim() == 1}


def _visits(inside: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(inside.astype(int), prepend=0) > 0))


def _beyond_range(ours: Named, w: Tensor, times: dict[str, float], theirs: Named) -> float:
    """The largest share of the chains that lies outside all of the run's values of one quantity."""
    shares = [0.0]
    for name, values in ours.items():
        slack = 1e-6 * values.abs().max()
        outside = ((theirs[name] < values.min() - slack) | (theirs[name] > values.max() + slack)).numpy()
        # By chance, about as much lies outside as one independent sample weighs.
        by_chance = 2 * times[name] * float(w.max())
        if _visits(outside) >= 2 * FEWEST_VISITS and outside.mean() > BEYOND_CHANCE * by_chance:
            shares.append(float(outside.mean()))
    return max(shares)


def _widest_gap(
    ours: Named, w: Tensor, times: dict[str, float], theirs: Named, tau: float
) -> tuple[str, float]:
    """`times` are the run's autocorrelation times, and `tau` is the chains'."""
    gaps = []
    for name, values in ours.items():
        deviations, count = values - w @ values, len(theirs[name]) / max(1, 2 * tau)
        own = 2 * times[name] * (w * deviations).square().sum()
        # The run knows the variance better than short chains do.
        variance = max(w @ deviations.square(), theirs[name].var()) / count + 4 * own
        gap = abs(theirs[name].mean() - w @ values) / (variance.sqrt() + 1e-6 * abs(w @ values) + 1e-12)
        gaps.append((name, float(gap)))
    return max(gaps, key=lambda each: each[1])
