"""Fits over a range of sizes, and their average over ranges and forms of the corrections."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from scipy.special import chdtrc, softmax

from nelsa.analysis.results import Observable

# If even the best fit has a smaller chance than these, errors are widened, or the result is withheld.
POOR_FIT, FAILED_FIT = 1e-2, 1e-6
# The weights follow the noise too, which the statistical error misses. So only this share of the fits'
# expected differences is taken off their spread. Errors then match the scatter over seeds.
EXPLAINED = 0.5

#: For each size, the difference between its data and the form with these parameters.
Misfit = Callable[[np.ndarray, int], np.ndarray]


@dataclass(frozen=True)
class Fit:
    """One form, fitted to the sizes from `smallest` on. The first of its parameters is the one sought."""

    form: str
    smallest: int
    parameters: np.ndarray
    #: The first parameter's response to each datum's noise, which is 0 for the sizes that are left out.
    response: np.ndarray
    chi_squared: float
    degrees_of_freedom: int

    @property
    def value(self) -> float:
        return float(self.parameters[0])

    @property
    def error(self) -> float:
        return float(np.linalg.norm(self.response))

    @property
    def leading_term(self) -> str:
        return self.form.partition(" + ")[0]

    @property
    def chance(self) -> float:
        return float(chdtrc(self.degrees_of_freedom, self.chi_squared)) if self.degrees_of_freedom else 1.0


@dataclass(frozen=True)
class Average:
    """Fits with their weights: those of Akaike's criterion, each over the fit's own error.

    That division keeps a fit that says almost nothing from swamping the others with its noise. The error is
    relative to the least among the forms with the same leading term, so that no such term is favoured.
    """

    fits: list[Fit]
    weights: np.ndarray
    #: The error from a term that all the forms omit.
    truncation: float = 0.0

    @classmethod
    def of(cls, fits: Iterable[Fit]) -> Average:
        """A fit without a degree of freedom cannot fail, so it counts only if there is no other."""
        fits = list(fits)
        fits = [each for each in fits if each.degrees_of_freedom and each.chance > FAILED_FIT] or fits
        least = {each.leading_term: each.error for each in sorted(fits, key=lambda each: -each.error)}
        scores = [
            each.degrees_of_freedom - each.chi_squared / 2 - math.log(each.error / least[each.leading_term])
            for each in fits
        ]
        return cls(fits, softmax(scores or [0]))

    @property
    def best(self) -> Fit:
        return self.fits[int(self.weights.argmax())]

    @property
    def value(self) -> float:
        return float(self.weights @ [each.value for each in self.fits])

    @property
    def statistical_error(self) -> float:
        return float(np.linalg.norm(self.weights @ [each.response for each in self.fits]))

    @property
    def spread(self) -> float:
        """How far the fits differ, less a part of what their noise alone would make them."""
        values, responses = (
            np.array([each.value for each in self.fits]),
            [each.response for each in self.fits],
        )
        noise = np.square(responses - self.weights @ responses).sum(1)
        return float(np.sqrt(max(0, self.weights @ ((values - self.value) ** 2 - EXPLAINED * noise))))

    @property
    def estimate(self) -> Observable:
        tested = [each for each in self.fits if each.degrees_of_freedom]
        chance = max((each.chance for each in tested), default=1.0)
        if not self.fits or chance < FAILED_FIT:
            return Observable(None, None, reason="No scaling form fits these sizes. Add larger ones.")
        error = math.hypot(self.statistical_error, self.spread, self.truncation)
        if chance > POOR_FIT:
            return Observable(self.value, error)
        factor = min(each.chi_squared / each.degrees_of_freedom for each in tested) ** 0.5
        reason = f"Even the best fit is poor, so the error is {factor:.1f} times wider. Add larger sizes."
        return Observable(self.value, factor * error, reason=reason)

    def rows(self) -> list[dict[str, Any]]:
        """A table of the fits."""
        names = "form", "smallest", "value", "error", "chi_squared", "degrees_of_freedom"
        return [
            {name: getattr(fit, name) for name in names} | {"weight": float(weight)}
            for fit, weight in zip(self.fits, self.weights, strict=False)
        ]


def fit_ranges(
    form: str, misfit: Misfit, covariances: Mapping[int, np.ndarray], start: Sequence[float]
) -> list[Fit]:
    """The form fitted to all the sizes, and then without the smallest, for as long as enough remain."""
    whiten = {size: np.linalg.inv(np.linalg.cholesky(_regular(each))) for size, each in covariances.items()}
    sizes, found, guess = sorted(whiten), [], np.array(start, float)
    total = sum(map(len, whiten.values()))

    def residuals(parameters: np.ndarray, sizes: list[int]) -> np.ndarray:
        return np.concatenate([whiten[size] @ misfit(parameters, size) for size in sizes])

    while (count := sum(len(whiten[size]) for size in sizes)) >= len(guess) and len(sizes) > 2:
        with np.errstate(all="ignore"):
            done = least_squares(residuals, guess, method="lm", x_scale="jac", args=(sizes,))
        units = np.linalg.norm(done.jac, axis=0)
        if done.success and np.isfinite(done.jac).all() and units.all():
            response = np.r_[np.zeros(total - count), np.linalg.pinv(done.jac / units, 1e-10)[0] / units[0]]
            found.append(Fit(form, sizes[0], done.x, response, 2 * done.cost, count - len(guess)))
        sizes = sizes[1:]
    return found


def _regular(covariance: np.ndarray) -> np.ndarray:
    """Two observables may be functions of each other. No fit should rest on the rounding between them."""
    return covariance + 1e-3 * np.diag(covariance.diagonal())
