"""Functions of a kernel's real numbers, named as in torch, with their derivatives.

The C library works on one lane at a time, so these are polynomials, fitted while compiling. They are right to
a few units in the last place of a float32, and to 1e-13 in float64. NaN stays NaN.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import scipy
from numpy.polynomial import Chebyshev, Polynomial

from nelsa.lanes.values import Value, alike, constant, where

LN_2 = math.log(2)

#: Every function here, by the name that it also has as a method of `Symbols`.
ELEMENTWISE: dict[str, Callable[..., Value]] = {}


def _elementwise[Function: Callable[..., Value]](function: Function) -> Function:
    ELEMENTWISE[function.__name__.rstrip("_")] = function
    return function


@cache
def _coefficients(function: Callable[..., Any], low: float, high: float, degree: int) -> list[float]:
    return Chebyshev.interpolate(function, degree, [low, high]).convert(kind=Polynomial).coef.tolist()


def _fitted(function: Callable[..., Any], x: Value, span: tuple[float, float], *degrees: int) -> Value:
    """`function` within `span`, as a polynomial whose `degrees` are for float32 and float64."""
    *lower, total = _coefficients(function, *span, degrees[x.dtype.itemsize // 8])
    result: Any = total
    for coefficient in reversed(lower):
        result = x * result + coefficient
    return result


def _bits(x: Value) -> Value:
    return x.view(f"i{x.dtype.itemsize}")


def _rounded(x: Value, offset: int = 0) -> tuple[Value, Value]:
    """The nearest whole number, and an integer whose low bits are that number plus `offset`."""
    # A sum this large has no room for a fraction.
    shift = 1.5 * 2.0 ** np.finfo(x.dtype).nmant + offset
    shifted = x + shift
    return shifted - shift, _bits(shifted)


@_elementwise
def square(x: Value) -> Value:
    return x * x


@_elementwise
def sign(x: Value) -> Value:
    return where(x > 0, constant(1, x.dtype), where(x < 0, constant(-1, x.dtype), 0))


@_elementwise
def abs_(x: Value) -> Value:
    if x.dtype.kind != "f":
        return where(x < 0, -x, x)
    return x.intrinsic("fabs").depending([x], [lambda g: g * sign(x)])


@_elementwise
def copysign(size: Any, source: Any) -> Value:
    size, source = alike(size, source)
    return size.intrinsic("copysign", source)


@_elementwise
def floor(x: Value) -> Value:
    return x.intrinsic("floor")


@_elementwise
def clamp(x: Value, min: Any = None, max: Any = None) -> Value:
    x = x if min is None else where(x < min, min, x)
    return x if max is None else where(x > max, max, x)


@_elementwise
def minimum(a: Any, b: Any) -> Value:
    """At a tie, each has half of the derivative."""
    a, b = alike(a, b)
    pullbacks = lambda g: g * (0.5 - 0.5 * sign(a - b)), lambda g: g * (0.5 + 0.5 * sign(a - b))
    return where(a > b, b, a).depending([a, b], pullbacks)


@_elementwise
def sqrt(x: Value) -> Value:
    root = x.intrinsic("sqrt")
    return root.depending([x], [lambda g: 0.5 * g / root])


@_elementwise
def rsqrt(x: Value) -> Value:
    result = 1 / x.intrinsic("sqrt")
    return result.depending([x], [lambda g: -0.5 * g * result * (result * result)])


def _exp_in_parts(x: Value, sign: int = 1) -> tuple[Value, Value]:
    """2^k and r, for which exp(sign x) = 2^k exp(sign r) and |r| <= ln 2 / 2."""
    info = np.finfo(x.dtype)
    bounded = clamp(x, *sorted(sign * LN_2 * power for power in (info.minexp - 1, info.maxexp)))
    power, bits = _rounded(bounded * (sign / LN_2), info.maxexp - 1)
    return (bits << info.nmant).view(x.dtype), bounded - power * (sign * LN_2)


@_elementwise
def exp(x: Value) -> Value:
    """Results beyond the normal numbers become 0 or infinity."""
    scale, rest = _exp_in_parts(x)
    result = (rest * _fitted(scipy.special.exprel, rest, (-LN_2 / 2, LN_2 / 2), 5, 10) + 1) * scale
    return result.depending([x], [result.__mul__])


def _atanh_ratio(squared: np.ndarray) -> np.ndarray:
    return 2 * np.arctanh(squared**0.5) / squared**0.5


def _log(x: Value, excess: Value | None = None) -> Value:
    """With x = m 2^k and m near 1, ln m = 2 atanh((m - 1) / (m + 1)). `excess` is a more precise x - 1."""
    digits = np.finfo(x.dtype).nmant
    power = (_bits(x) - _bits(constant(0.5**0.5, x.dtype))) >> digits
    rest = (_bits(x) - (power << digits)).view(x.dtype) - 1
    rest = rest if excess is None else where(power == 0, excess, rest)
    ratio = rest / (rest + 2)
    # x * 0 carries NaN over, which the work on bits would lose.
    whole = power.to(np.int32).to(x.dtype) * LN_2 + x * 0
    return ratio * _fitted(_atanh_ratio, ratio * ratio, (0, 0.0295), 3, 7) + whole


@_elementwise
def log(x: Value) -> Value:
    """Of a positive, normal number."""
    return _log(x).depending([x], [lambda g: g / x])


@_elementwise
def log1p(x: Value) -> Value:
    return _log(1 + x, x).depending([x], [lambda g: g / (1 + x)])


@_elementwise
def sigmoid(x: Value) -> Value:
    if x.dtype == np.float64:
        result = 1 / (1 + exp(-x))
    else:
        # Pade's ratio of two cubics gives exp(-rest) to 6e-9, and shares the division that is needed anyway.
        scale, rest = _exp_in_parts(x, -1)
        even = rest * rest + 10
        odd = even * (1 / 12) + 25 / 6
        below = even + rest * odd
        result = below / (below + scale * (even - rest * odd))
    return result.depending([x], [lambda g: g * (result - result * result)])


@_elementwise
def log_sigmoid(x: Value) -> Value:
    rarer = exp(-abs_(x))
    # This is log1p, without the reduction that a number below 1 does not need.
    ratio = rarer / (rarer + 2)
    result = clamp(x, max=0) - ratio * _fitted(_atanh_ratio, ratio * ratio, (0, 1 / 9), 5, 10)
    return result.depending([x], [lambda g: g * where(x < 0, 1, rarer) / (1 + rarer)])


def _sinc_of_root(squared: np.ndarray) -> np.ndarray:
    return np.sinc(squared**0.5 / math.pi)


@_elementwise
def sin(x: Value) -> Value:
    """Its error grows with |x|, as that of x itself does."""
    half_turns, bits = _rounded(x * (1 / math.pi))
    rest = x - half_turns * math.pi
    size = rest * _fitted(_sinc_of_root, rest * rest, (0, 2.47), 4, 8)
    result = (_bits(size) ^ bits << 8 * x.dtype.itemsize - 1).view(x.dtype)
    return result.depending([x], [lambda g: g * cos(x)])


@_elementwise
def cos(x: Value) -> Value:
    return sin(math.pi / 2 - abs_(x)).depending([x], [lambda g: -g * sin(x)])


# Bessel functions are fitted in (x - c) / (x + c), which maps all x >= 0 to a finite span.
BESSEL_CENTRE = 4.0


def _scaled_i0e(place: np.ndarray) -> np.ndarray:
    x = BESSEL_CENTRE * (1 + place) / (1 - place)
    return scipy.special.i0e(x) * (x + BESSEL_CENTRE) ** 0.5


def _scaled_i0e_slope(place: np.ndarray) -> np.ndarray:
    x = BESSEL_CENTRE * (1 + place) / (1 - place)
    return (scipy.special.i1e(x) - scipy.special.i0e(x)) * (x + BESSEL_CENTRE) ** 1.5


@_elementwise
def special_i0e(x: Value) -> Value:
    """I_0(x) exp(-x) for x >= 0, to the precision of a float32."""
    root = rsqrt(x + BESSEL_CENTRE)
    place = 1 - 2 * BESSEL_CENTRE * root * root

    def pullback(g: Value) -> Value:
        return g * root * (root * root) * _fitted(_scaled_i0e_slope, place, (-1, 1), 18, 18)

    return (root * _fitted(_scaled_i0e, place, (-1, 1), 17, 17)).depending([x], [pullback])
