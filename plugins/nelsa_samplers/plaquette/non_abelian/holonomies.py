"""Draws the holonomies A and B, whose commutator C has the weight exp(beta Re tr(C M^-1) / N).

Haar-distributed pairs would pass a plain rejection once in beta^((N^2 - 1) / 2) tries. But a pair can be
rotated, so that only the eigenvalues c of C need to come near those, m, of M. With the rotation g between the
two eigenbases, the action is (beta / 2 N) sum_ij |g_ij|^2 |m_i - c_j|^2. Once c is in the order nearest to m,
that is at least a quarter of the same sum for c = m (Hoffman and Wielandt's inequality, and the triangle's).
This bound does not depend on the pair, so g is proposed from it.
"""

import itertools
import math
from typing import Any

import numpy as np
from numpy.random import Generator

from nelsa.toolkit import compiled, inlined
from nelsa_samplers.plaquette.non_abelian.groups import square, write


def draw_holonomies(unit: Any, products: np.ndarray, beta: float, rng: Generator) -> np.ndarray:
    """(sample, A or B, entry), for each M of `products`, which is (sample, entry)."""
    n, N = len(products), math.isqrt(products.shape[1])
    orders = np.array(list(itertools.permutations(range(N))))
    found, values = np.empty((3, n, N * N), complex), np.empty((2, n, N), complex)
    _draw_pairs(unit, products, beta / N, orders, rng, found, values)
    a, b, mixing = found.reshape(3, n, N, N)
    matrices = np.stack([products.reshape(n, N, N), a @ b @ _inverse(b @ a)])
    wanted, given = _eigenbases(matrices, values, orders) * np.exp(1j * math.tau * rng.random((2, n, 1, N)))
    rotation = wanted @ mixing @ _inverse(given)
    return np.stack([rotation @ each @ _inverse(rotation) for each in (a, b)], 1).reshape(n, 2, N * N)


def _inverse(unitary: np.ndarray) -> np.ndarray:
    return unitary.conj().mT


def _eigenbases(matrices: np.ndarray, values: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """Orthonormal eigenvectors as columns, in the order of the eigenvalues `values`."""
    found, vectors = np.linalg.eig(matrices)
    order = orders[abs(found[..., orders] - values[..., None, :]).sum(-1).argmin(-1)]
    return np.linalg.qr(np.take_along_axis(vectors, order[..., None, :], -1)).Q


@inlined
def _cheapest(costs: np.ndarray, orders: np.ndarray) -> tuple[float, int]:
    """The least sum of costs[i, order[i]], and which of the orders has it."""
    least, best = math.inf, 0
    for which in range(len(orders)):
        total = 0.0
        for i in range(len(costs)):
            total += costs[i, orders[which, i]]
        if total < least:
            least, best = total, which
    return least, best


@compiled
def _draw_pairs(
    unit: Any,
    products: np.ndarray,
    stiffness: float,
    orders: np.ndarray,
    rng: Generator,
    found: np.ndarray,
    values: np.ndarray,
) -> None:
    """Fills `found` with A, B and g, and `values` with m and c."""
    N = orders.shape[1]
    bound, action, excess = np.empty((N, N)), np.empty((N, N)), np.empty((N, N))
    for sample in range(len(products)):
        m = unit.read(products[sample]).eigenvalues()
        for i in range(N):
            for j in range(N):
                bound[i, j] = stiffness / 8 * square(m[i] - m[j])
        while True:
            a, b = unit.haar(rng), unit.haar(rng)
            c = a.times(b).times(b.times(a).inverse()).eigenvalues()
            for i in range(N):
                for j in range(N):
                    action[i, j] = stiffness / 2 * square(m[i] - c[j])
            nearest, allowed = _cheapest(action, orders)[1], rng.standard_exponential()
            for i in range(N):
                for j in range(N):
                    excess[i, j] = action[i, orders[nearest, j]] - bound[i, j]
            # No g does better than the best permutation (Birkhoff), so most pairs fail before it is drawn.
            if _cheapest(excess, orders)[0] > allowed:
                continue
            mixing = unit.mixing(bound, rng)
            for place, entry in enumerate(mixing.entries()):
                allowed -= excess[place // N, place % N] * square(entry)
            if allowed >= 0:
                break
        for which, element in enumerate((a, b, mixing)):
            write(element, found[which, sample])
        for i in range(N):
            values[0, sample, i], values[1, sample, i] = m[i], c[orders[nearest, i]]
