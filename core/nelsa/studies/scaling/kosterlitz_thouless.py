"""Recognises a Kosterlitz-Thouless transition, and fits its scaling form.

At the transition the coupling g of the vortices vanishes only as 1 / (u + ln(u) / 2), with u = ln L + C. This
is Weber and Minnhagen's form, with the next order of the renormalisation group. The spin waves then have the
stiffness (2 + g) / pi, and their Gaussian theory gives every other observable.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nelsa.studies.scaling.curves import Curve, covariance
from nelsa.studies.scaling.fits import Average, fit_ranges

#: On a square torus, each observable's limit at the transition, and its coefficient of g.
LIMITS = {"stiffness": (0.63650818, 0.31889945), "length": (0.7506912, 0.212430)}
ETA = 1 / 4
# The exponent eta that lattices of usual sizes show at the transition: (1 - g / 2) / 4.
APPARENT_ETA = 0.225
# Where they show it, spin waves have a Binder cumulant of 0.66. Ising, Potts and 4-state clock models have
# 0.64 or less.
SPIN_WAVE_BINDER = 0.652
# Below this eta, spin waves cannot be told from order. Above the other, a lattice is disordered.
LEAST_ETA, MOST_ETA = 0.06, 0.3
SEARCHED = 200


class SpinWaves(NamedTuple):
    """Where a scan comes nearest to the transition's eta, in a phase of spin waves."""

    coupling: float
    eta: float


def spin_waves(binder: Mapping[int, Curve], order: Mapping[int, Curve]) -> SpinWaves | None:
    """None if there are no spin waves there. `order` has ln <m^2>, which falls as -eta ln L."""
    sizes = [size for size in order if size in binder and len(order[size].couplings) > 2]
    if len(sizes) < 2:
        return None
    large = sizes[-1]
    small = min(sizes[:-1], key=lambda size: abs(np.log(2 * size / large)))
    x = np.linspace(order[large].couplings[0], order[large].couplings[-1], SEARCHED)
    eta = (order[small].sampled(x)[0] - order[large].sampled(x)[0]) / np.log(large / small)
    if np.isnan(eta).all():
        return None
    place = np.nanargmin(abs(eta - APPARENT_ETA))
    cumulants = [binder[size].sampled(x[[place]])[0][0] for size in (small, large)]
    found = LEAST_ETA < eta[place] < MOST_ETA and all(each > SPIN_WAVE_BINDER for each in cumulants)
    return SpinWaves(float(x[place]), float(eta[place])) if found else None


@dataclass(frozen=True)
class Form:
    """The observables `keys` at the transition. Its parameters are that coupling, C, and the amplitudes."""

    keys: tuple[str, ...]
    smallest: int
    #: Whether it has a term in g^2, and one in 1 / L^2.
    second_order: bool
    lattice: bool

    def __str__(self) -> str:
        return " + ".join(["g", *["g^2"] * self.second_order, *["L^-2"] * self.lattice])

    def vortex_coupling(self, parameters: np.ndarray, size: float) -> float:
        """g. Its C is fitted as a logarithm, which keeps u positive."""
        u = np.exp(parameters[1].clip(-5, 5)) + 0.5 + np.log(size / self.smallest)
        return 1 / (u + np.log(u) / 2)

    def __call__(self, parameters: np.ndarray, size: float) -> np.ndarray:
        g, amplitudes, found = self.vortex_coupling(parameters, size), iter(parameters[2:]), []
        for place, key in enumerate(self.keys):
            if key in LIMITS:
                # A change of C is a term in g^2, so the first observable needs none.
                value, higher = LIMITS[key][0] + LIMITS[key][1] * g, g**2 if place else g**3
            else:
                value, higher = next(amplitudes) - ETA * (np.log(size) + np.log(g) / 2), g**2
            value += next(amplitudes) * higher if self.second_order else 0
            found.append(value + (next(amplitudes) * (self.smallest / size) ** 2 if self.lattice else 0))
        return np.array(found)

    def start(self, guess: float) -> list[float]:
        count = sum(self.second_order + self.lattice + (key not in LIMITS) for key in self.keys)
        return [guess, 1.0, *[0.0] * count]


def forms(keys: tuple[str, ...], smallest: int) -> dict[str, Form]:
    found = (
        Form(keys, smallest, *terms) for terms in ((False, False), (False, True), (True, False), (True, True))
    )
    return {str(each): each for each in found}


def transition_coupling(curves: Mapping[int, Mapping[str, Curve]], guess: float) -> Average:
    """`curves` has, for each size, those of `LIMITS` or else that of the order parameter."""
    pieces = {size: [each.near(guess) for each in own.values()] for size, own in curves.items()}
    covariances = {size: covariance([each(guess) for each in own]) for size, own in pieces.items()}
    fits, tried = [], forms(tuple(curves[min(curves)]), min(curves))
    for name, form in tried.items():

        def misfit(parameters: np.ndarray, size: int, form: Form = form) -> np.ndarray:
            return [each(parameters[0])[0] for each in pieces[size]] - form(parameters, size)

        fits += fit_ranges(name, misfit, covariances, form.start(guess))
    if not (found := Average.of(fits)).fits:
        return found
    # No range of sizes changes g enough to show a further power of it. Its coefficient is taken to be 1.
    form, largest = tried[found.best.form], max(pieces)
    coefficient = LIMITS[form.keys[0]][1] if form.keys[0] in LIMITS else ETA / 2
    omitted = coefficient * form.vortex_coupling(found.best.parameters, largest) ** 3
    return replace(found, truncation=float(omitted / abs(pieces[largest][0](guess, 1)[0])))
