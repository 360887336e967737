"""Exact thermodynamics of finite Ising lattices.

The sums cancel heavily in cold or frustrated systems, so they use mpmath with as many digits as they need.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import mpmath as mp

from nelsa import Cell, Geometry

MAX_DIGITS = 2000


def torus_log_z(rows: int, columns: int, coupling: Any, signs: Sequence[int] = (1, 1)) -> Any:
    """Kaufman's ln Z (Phys. Rev. 76, 1232) for beta J = `coupling`, of either sign.

    An axis whose entry of `signs` is -1 is antiperiodic, which changes the signs of the four products. An
    antiferromagnet is a ferromagnet with the other boundary along its odd extents.
    """
    k = abs(coupling)
    gaps = [2 * k + mp.log(mp.tanh(k))]
    scale = mp.cosh(2 * k) * mp.coth(2 * k)
    gaps += [mp.acosh(scale - mp.cospi(mp.mpf(mode) / columns)) for mode in range(1, 2 * columns)]
    odd_cosh, odd_sinh, even_cosh, even_sinh = (
        mp.fprod(2 * function(rows * gap / 2) for gap in gaps[parity::2])
        for parity in (1, 0)
        for function in (mp.cosh, mp.sinh)
    )
    # The traces over states that are symmetric and antisymmetric under the spin flip.
    symmetric, antisymmetric = odd_cosh + odd_sinh, even_cosh + even_sinh
    turned = [
        (sign < 0) != (coupling < 0 and extent % 2)
        for sign, extent in zip(signs, (rows, columns), strict=True)
    ]
    if turned[1]:
        symmetric, antisymmetric = even_cosh - even_sinh, odd_cosh - odd_sinh
    total = symmetric - antisymmetric if turned[0] else symmetric + antisymmetric
    return mp.log(total / 2) + mp.mpf(rows * columns) / 2 * mp.log(2 * mp.sinh(2 * k))


def chain_log_z(length: int, boundary: int, coupling: Any, field: Any) -> Any:
    """ln Z from the 2 x 2 transfer matrix, for beta J = `coupling` and beta h = `field`.

    The bond that closes the chain is multiplied by `boundary`.
    """
    spins = (1, -1)
    transfer, closing = (
        mp.matrix([[mp.exp(each * s * t + field * (s + t) / 2) for s in spins] for t in spins])
        for each in (coupling, boundary * coupling)
    )
    power = transfer ** (length - 1) * closing
    return mp.log(power[0, 0] + power[1, 1])


def solve(geometry: Geometry, beta: float, J: float, h: float) -> dict[str, float]:
    """log_z, energy and specific_heat, or nothing where no closed form is known."""
    shape, signs = geometry.shape, geometry.boundaries
    plain = geometry.cell_size == 1 and geometry.pattern == Cell.cubic(len(shape)).bonds(1)
    is_chain, is_torus = (
        plain and len(shape) == 1,
        plain and len(shape) == 2 and all(signs) and h == 0 and J != 0,
    )
    frustrated_length = sum(shape) if (J < 0 or min(signs) < 0) and is_torus else 0
    digits = 80 + int(beta * (abs(J) + abs(h)) * (4 + frustrated_length))
    if not (is_chain or is_torus) or beta == 0 or digits > MAX_DIGITS:
        return {}
    return dict(_thermodynamics(shape, signs, beta, J, h, digits))


@lru_cache(maxsize=64)
def _thermodynamics(
    shape: tuple[int, ...], signs: tuple[int, ...], beta: float, J: float, h: float, digits: int
) -> dict[str, float]:
    """Of a chain or a torus. Every estimate of a run asks for it again."""
    volume = math.prod(shape)

    def log_z(beta: Any) -> Any:
        if len(shape) == 1:
            return chain_log_z(shape[0], signs[0], beta * J, beta * h)
        return torus_log_z(max(shape), min(shape), beta * J, signs if shape[0] >= shape[1] else signs[::-1])

    with mp.workdps(digits):
        centre = mp.mpf(beta)
        step = centre * mp.mpf(10) ** -15
        below, here, above = (log_z(centre + side * step) for side in (-1, 0, 1))
        return {
            "log_z": float(here),
            "energy": float((below - above) / (2 * step * volume)),
            "specific_heat": float(centre**2 * (above - 2 * here + below) / (step**2 * volume)),
        }


def torus_density_of_states(rows: int, columns: int) -> dict[int, int]:
    """The number of configurations at each energy H, for J = 1 and h = 0 (Beale, Phys. Rev. Lett. 76, 78).

    These numbers are the coefficients of Z exp(-2 V beta), a polynomial of degree V in exp(-4 beta).
    """
    volume = rows * columns
    with mp.workdps(50 + 2 * volume):
        points = [mp.mpf(k + 1) / (volume + 2) for k in range(volume + 1)]
        betas = [-mp.log(point) / 4 for point in points]
        newton = [mp.exp(torus_log_z(rows, columns, beta) - 2 * volume * beta) for beta in betas]
        for order in range(1, volume + 1):
            for k in range(volume, order - 1, -1):
                newton[k] = (newton[k] - newton[k - 1]) / (points[k] - points[k - order])
        for order in range(volume - 1, -1, -1):
            for k in range(order, volume):
                newton[k] -= points[order] * newton[k + 1]
        counts = {4 * k - 2 * volume: int(mp.nint(coefficient)) for k, coefficient in enumerate(newton)}
    return {energy: count for energy, count in counts.items() if count}
