"""Finds the kind of transition that curves show, fits its form, and withholds what they cannot tell."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from nelsa.analysis.results import Observable
from nelsa.statistics.notation import with_error
from nelsa.studies.points import FEWEST_SIZES
from nelsa.studies.scaling import kosterlitz_thouless as kt, power_law
from nelsa.studies.scaling.crossings import CLEAR, successive_crossings, widest_crossings
from nelsa.studies.scaling.curves import Curve
from nelsa.studies.scaling.first_order import coexistence
from nelsa.studies.scaling.fits import Average
from nelsa.studies.scaling.measuring import KURTOSIS
from nelsa.studies.scaling.outcome import CONTINUOUS, FIRST_ORDER, KOSTERLITZ_THOULESS, Scaling

NO_TRANSITION = "The scan brackets no transition"
# At a first-order transition slopes grow as the volume. The tricritical Ising model has 1 / nu = 0.9 d.
FIRST_ORDER_SHARE = 0.93
# An exponent is shown if it exceeds so many errors.
CLEAR_EXPONENT = 4
# In two dimensions, the slopes at a Kosterlitz-Thouless transition imitate a nu above this.
LARGEST_PLANAR_NU = 2
# Sizes that span less than this factor say little about the corrections.
LEAST_RANGE_OF_SIZES = 3


class Model(NamedTuple):
    """What is known of the model beforehand."""

    #: Of its spins, if they can turn continuously.
    components: int = 1
    #: The quantities whose limits at a Kosterlitz-Thouless transition are known for its lattice.
    limits: tuple[str, ...] = ()
    omega: float | None = None


class _Withheld(Exception):
    """The message says why nothing can be shown."""


def judge(found: Scaling, model: Model, incomplete: Collection[int] = ()) -> Scaling:
    """Fills in `found` from its evidence. The `incomplete` sizes have points that were withheld."""
    evidence, curves = found.evidence, found.evidence.curves
    for key in evidence.parts.dimensionless:
        found.crossings += successive_crossings(curves.get(key, {}), evidence.parts.labels[key])
    kurtosis = curves.get(KURTOSIS, {})
    usual = curves.get(evidence.parts.dimensionless[-1], {})
    complete = [size for size, each in usual.items() if each.is_unbroken and size not in incomplete]
    try:
        if reason := coexistence(kurtosis, complete, found.coupling):
            found.transition = FIRST_ORDER
            raise _Withheld(reason)
        waves = (
            kt.spin_waves(curves.get("binder", {}), curves.get("order", {}))
            if evidence.dimension == 2
            else None
        )
        if waves:
            _kosterlitz_thouless(found, model, waves)
        else:
            _power_law(found, model)
    except _Withheld as reason:
        found.withhold(str(reason))
    return found


def _power_law(found: Scaling, model: Model) -> None:
    evidence, keys = found.evidence, found.evidence.parts.dimensionless
    guess = _first_guess(found)
    if evidence.dimension == 2 and _has_spin_waves(found, model, guess):
        raise _Withheld(
            f"{NO_TRANSITION}: near {found.coupling} = {guess:.4g} the curves meet in a phase of spin waves, "
            "which no power law describes. Extend the scan to lower temperatures, or add larger sizes."
        )
    # The second pass has the errors and the interpolation of the right coupling.
    for final in (False, True):
        curves = {size: list(own.values()) for size, own in _reaching(found, keys, guess, final).items()}
        fits = power_law.critical_coupling(curves, guess, model.omega)
        guess = _located(found, fits, final)
    found.transition = CONTINUOUS
    couplings = power_law.matching_couplings(curves, guess)
    found.fits["inverse_nu"] = power_law.inverse_nu(curves, couplings, model.omega)
    inverse = _exponent(found.fits["inverse_nu"])
    if inverse.value is None or inverse.error is None:
        found.nu = inverse
    elif inverse.value > FIRST_ORDER_SHARE * evidence.dimension and inverse.value > 10 * inverse.error:
        found.transition = FIRST_ORDER
        raise _Withheld(
            f"The transition near {found.coupling} = {guess:.4g} is first order, or nearly so: the slopes "
            f"grow as L^{with_error(inverse.value, inverse.error)}, as fast as the volume. It has no "
            "critical exponents."
        )
    elif evidence.dimension == 2 and inverse.value < 1 / LARGEST_PLANAR_NU:
        found.transition = None
        raise _Withheld(
            f"The slopes grow only as L^{with_error(inverse.value, inverse.error)}. In two dimensions "
            "that may be a Kosterlitz-Thouless transition or a crossover, which no power law describes."
        )
    else:
        found.nu = Observable(1 / inverse.value, inverse.error / inverse.value**2, reason=inverse.reason)
    if order := evidence.curves.get("order"):
        fits = power_law.gamma_over_nu(curves, order, couplings, evidence.dimension, model.omega)
        found.fits["gamma_over_nu"], found.gamma_over_nu = fits, _exponent(fits)
    else:
        found.gamma_over_nu = Observable(None, None, reason="Name the squared order parameter with --order.")


def _has_spin_waves(found: Scaling, model: Model, coupling: float) -> bool:
    """In two dimensions a continuous symmetry cannot break, and a finely divided one acts like it."""
    binder = found.evidence.curves.get("binder", {})
    cumulants = (each.sampled(np.array([coupling]))[0][0] for each in binder.values())
    return model.components > 1 or max(cumulants, default=0) > kt.SPIN_WAVE_BINDER


def _first_guess(found: Scaling) -> float:
    evidence = found.evidence
    for key in evidence.parts.dimensionless:
        crossings = widest_crossings(evidence.curves.get(key, {}), evidence.parts.labels[key])
        places = [each.at.value or 0 for each in crossings]
        if len(places) > 1:
            raise _Withheld(
                f"The scan brackets more than one transition, near {found.coupling} = "
                f"{' and '.join(f'{each:.4g}' for each in places)}. Select one with --where "
                f"{found.coupling}=LOW:HIGH."
            )
        if places:
            return places[0]
    names = " or ".join(evidence.parts.labels[key] for key in evidence.parts.dimensionless)
    raise _Withheld(
        f"{NO_TRANSITION}: {_range(found)}, no two sizes clearly cross in {names}. {_direction(found)}"
    )


def _direction(found: Scaling) -> str:
    """Which way to extend the scan, if the order of the curves shows that."""
    curves = found.evidence.curves.get(found.evidence.parts.dimensionless[0], {})
    if len(curves) > 1:
        x = np.array(found.evidence.span)
        (small, error), (large, other) = curves[min(curves)].sampled(x), curves[max(curves)].sampled(x)
        gaps, rise = large - small, small[1] - small[0]
        if (abs(gaps) > CLEAR * np.hypot(error, other)).all() and abs(rise) > CLEAR * np.hypot(*error):
            side = "higher" if gaps[0] * rise < 0 else "lower"
            return f"If there is one, it lies at a {side} {found.coupling}."
    return "Widen the range, or draw more samples."


def _kosterlitz_thouless(found: Scaling, model: Model, waves: kt.SpinWaves) -> None:
    if model.components > 2:
        raise _Withheld(
            f"{NO_TRANSITION}: in two dimensions, spins of {model.components} components have none. Their "
            "correlation length only grows beyond these sizes."
        )
    if waves.eta < 0.9 * kt.APPARENT_ETA:
        raise _Withheld(
            f"{NO_TRANSITION} from disorder: {_range(found)}, eta is at most {waves.eta:.2f}, as in the "
            "critical phase below a Kosterlitz-Thouless transition. Extend the scan to higher temperatures."
        )
    known = [key for key in model.limits if key in found.evidence.curves]
    guess = waves.coupling
    for final in (False, True):
        fits = kt.transition_coupling(_reaching(found, known or ["order"], guess, final), guess)
        guess = _located(found, fits, final)
    found.transition = KOSTERLITZ_THOULESS
    reason = (
        "The transition is of the Kosterlitz-Thouless kind. Its correlation length grows faster than any "
        "power, so it has no nu, and its form fixes gamma / nu = 2 - eta at 7/4."
    )
    found.nu = found.gamma_over_nu = Observable(None, None, reason=reason)
    found.reasons.insert(0, reason)


def _reaching(
    found: Scaling, keys: Sequence[str], coupling: float, report: bool
) -> dict[int, dict[str, Curve]]:
    """The curves of each size that has all of them at this coupling."""
    evidence = found.evidence
    curves = {
        size: {key: evidence.curves.get(key, {}).get(size) for key in keys} for size in evidence.results
    }
    kept = {
        size: {key: each for key, each in own.items() if each}
        for size, own in curves.items()
        if all(each and each.covers(coupling) for each in own.values())
    }
    place = f"{found.coupling} = {coupling:.5g}"
    if len(kept) < FEWEST_SIZES:
        raise _Withheld(
            f"Only {len(kept)} sizes have results around {place}, and {FEWEST_SIZES} are needed. Add "
            "points there."
        )
    if not report:
        return kept
    found.sizes, found.observables = list(kept), [evidence.parts.labels[key] for key in keys]
    if missing := [size for size in curves if size not in kept]:
        found.reasons.append(f"The fits leave out {_sizes(missing)}, for lack of results around {place}.")
    if rough := [
        size for size, own in kept.items() if any(each.near(coupling).interpolated for each in own.values())
    ]:
        found.reasons.append(
            f"No reweighting reaches {place} for {_sizes(rough)}, so polynomials join the points. The errors "
            "include the choice of their degree."
        )
    if max(kept) < LEAST_RANGE_OF_SIZES * min(kept):
        found.reasons.append(
            f"The sizes span less than a factor of {LEAST_RANGE_OF_SIZES}, which hardly tests the form of "
            "the corrections."
        )
    return kept


def _located(found: Scaling, fits: Average, final: bool) -> float:
    """Records the critical coupling, unless the fits fail or put it outside the scan."""
    estimate, (low, high) = fits.estimate, found.evidence.span
    if estimate.value is None or estimate.error is None:
        raise _Withheld(str(estimate.reason))
    if not final:
        return float(np.clip(estimate.value, low, high))
    if 2 * estimate.error > high - low:
        raise _Withheld(
            f"The curves cross, but the fits cannot say where {_range(found)} the transition lies, if there "
            "is one. Draw more samples, or add larger sizes."
        )
    if not low - estimate.error <= estimate.value <= high + estimate.error:
        raise _Withheld(
            f"{NO_TRANSITION} {_range(found)}, but the fits point to one near {estimate.value:.4g}. "
            "Extend it there."
        )
    found.critical, found.fits["critical"] = estimate, fits
    return estimate.value


def _exponent(fits: Average) -> Observable:
    estimate = fits.estimate
    if not fits.fits or (
        estimate.error is not None and (estimate.value or 0) < CLEAR_EXPONENT * estimate.error
    ):
        return Observable(None, None, reason="It is lost in the noise. Draw more samples, or add sizes.")
    return estimate


def _range(found: Scaling) -> str:
    low, high = found.evidence.span
    return f"from {found.coupling} = {low:.6g} to {high:.6g}"


def _sizes(sizes: Sequence[int]) -> str:
    return f"L = {', '.join(map(str, sizes))}"
