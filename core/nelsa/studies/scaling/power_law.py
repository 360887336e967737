"""The critical coupling and the exponents of a continuous transition, with corrections to scaling.

At the critical coupling a dimensionless observable is R* + a L^-omega. Where one such observable has a fixed
value, slopes grow as L^(1/nu) and the susceptibility as L^(gamma/nu), each times 1 + a L^-omega.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from nelsa.studies.scaling.curves import Curve, Piece, covariance, error_of, logarithm
from nelsa.studies.scaling.fits import Average, fit_ranges

# The exponents of the corrections in each form. Three dimensions have omega near 0.8, and the two-dimensional
# Ising model has 1.75 and 2.
CORRECTIONS = ((0.8,), (1.3,), (2.0,), (0.8, 2.0))
# A slope's logarithm has a useful error only if the slope exceeds so many errors.
CLEAR_SLOPE = 3

#: For each size, the curves of the dimensionless observables.
Curves = Mapping[int, Sequence[Curve]]


def corrections(omega: float | None) -> Sequence[tuple[float, ...]]:
    """With a known exponent, the next correction is its square, or that of the lattice's anisotropy."""
    if omega is None:
        return CORRECTIONS
    return [(omega,), *((omega, other) for other in {2 * omega, 2.0} if other > 1.2 * omega)]


def critical_coupling(curves: Curves, guess: float, omega: float | None) -> Average:
    pieces = {size: [each.near(guess) for each in own] for size, own in curves.items()}
    covariances = {size: covariance([each(guess) for each in own]) for size, own in pieces.items()}
    heights, fits = [each(guess)[0] for each in pieces[max(pieces)]], []
    for exponents in corrections(omega):

        def misfit(parameters: np.ndarray, size: int, exponents: tuple[float, ...] = exponents) -> np.ndarray:
            values = [each(parameters[0])[0] for each in pieces[size]]
            return values - _corrected(parameters[1:], size / min(pieces), exponents)

        start = [guess, *heights, *np.zeros(len(heights) * len(exponents))]
        fits += fit_ranges(_named(exponents), misfit, covariances, start)
    return Average.of(fits)


def matching_couplings(curves: Curves, critical: float) -> dict[int, float]:
    """Where each size's first observable has one value, which is near that at the critical coupling."""
    pieces = {size: own[0].near(critical) for size, own in curves.items()}
    ends = np.sort([[each(each.low)[0], each(each.high)[0]] for each in pieces.values()])
    height = float(pieces[max(pieces)](critical)[0])
    # The curve of a small lattice may not reach that far. Any height serves that is near the critical one.
    low, high = ends[:, 0].max(), ends[:, 1].min()
    if low < high:
        height = float(np.clip(height, 0.95 * low + 0.05 * high, 0.05 * low + 0.95 * high))
    found = {size: each.coupling_at(height, critical) for size, each in pieces.items()}
    return {size: each for size, each in found.items() if each is not None}


def inverse_nu(curves: Curves, couplings: Mapping[int, float], omega: float | None) -> Average:
    slopes = {
        size: [_at_fixed(curves[size][0].near(at), each.near(at), at, 1) for each in curves[size]]
        for size, at in couplings.items()
        if all(each.covers(at) for each in curves[size])
    }
    clear = {
        size: own
        for size, own in slopes.items()
        if all(abs(each[0]) > CLEAR_SLOPE * error_of(each) for each in own)
    }
    return _exponent({size: list(map(logarithm, own)) for size, own in clear.items()}, omega)


def gamma_over_nu(
    curves: Curves,
    order: Mapping[int, Curve],
    couplings: Mapping[int, float],
    dimension: int,
    omega: float | None,
) -> Average:
    """`order` has ln of the squared order parameter, and the susceptibility is the volume times that."""
    logarithms = {}
    for size, at in couplings.items():
        if size in order and order[size].covers(at):
            logarithms[size] = [rows := _at_fixed(curves[size][0].near(at), order[size].near(at), at, 0)]
            rows[0] += dimension * np.log(size)
    return _exponent(logarithms, omega)


def _at_fixed(held: Piece, piece: Piece, at: float, derivative: int) -> np.ndarray:
    """A derivative of `piece` where `held` has a given value. The noise of `held` moves that coupling."""
    rows, moved = piece(at, derivative), held(at) * piece(at, derivative + 1)[0] / held(at, 1)[0]
    return np.r_[rows[0], rows[1:-1] - moved[1:-1], np.hypot(rows[-1], moved[-1])]


def _exponent(logarithms: Mapping[int, Sequence[np.ndarray]], omega: float | None) -> Average:
    """Of a power of the size that all the numbers share, each with its own amplitude and corrections."""
    covariances = {size: covariance(own) for size, own in logarithms.items()}
    values, fits = {size: np.array(own)[:, 0] for size, own in logarithms.items()}, []
    for exponents in corrections(omega) if values else ():

        def misfit(parameters: np.ndarray, size: int, exponents: tuple[float, ...] = exponents) -> np.ndarray:
            ratio = size / min(values)
            return values[size] - parameters[0] * np.log(ratio) - _corrected(parameters[1:], ratio, exponents)

        start = [1, *values[min(values)], *np.zeros(len(values[min(values)]) * len(exponents))]
        fits += fit_ranges(_named(exponents), misfit, covariances, start)
    return Average.of(fits)


def _corrected(amplitudes: np.ndarray, size: float, exponents: Sequence[float]) -> np.ndarray:
    """For each observable, its limit and its corrections. The amplitudes of one term follow each other."""
    return size ** -np.array([0, *exponents]) @ amplitudes.reshape(1 + len(exponents), -1)


def _named(exponents: Sequence[float]) -> str:
    return " + ".join(f"L^-{each:g}" for each in exponents)
