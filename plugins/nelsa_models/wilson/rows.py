"""Complex matrices held as (row, real or imaginary part, column), whose row operations vectorise well.

Calls into BLAS would cost more than the arithmetic of rows this short.
"""

import numba
import numpy as np

# Sums may be reordered, and products fused; NaN and infinity keep their meaning.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}
inlined = numba.njit(forceinline=True, **_OPTIONS)
compiled = numba.njit(cache=True, nogil=True, **_OPTIONS)


@inlined
def entry(matrix: np.ndarray, row: int, column: int) -> complex:
    return complex(matrix[row, 0, column], matrix[row, 1, column])


@inlined
def add_row(to: np.ndarray, i: int, factor: complex, source: np.ndarray, j: int) -> None:
    for c in range(to.shape[2]):
        real, imag = source[j, 0, c], source[j, 1, c]
        to[i, 0, c] += factor.real * real - factor.imag * imag
        to[i, 1, c] += factor.real * imag + factor.imag * real


@inlined
def set_row(to: np.ndarray, i: int, factor: complex, source: np.ndarray, j: int) -> None:
    for c in range(to.shape[2]):
        real, imag = source[j, 0, c], source[j, 1, c]
        to[i, 0, c] = factor.real * real - factor.imag * imag
        to[i, 1, c] = factor.real * imag + factor.imag * real


@inlined
def dot(first: np.ndarray, i: int, second: np.ndarray, j: int) -> complex:
    """Without conjugation."""
    real = imag = 0.0
    for c in range(first.shape[2]):
        real += first[i, 0, c] * second[j, 0, c] - first[i, 1, c] * second[j, 1, c]
        imag += first[i, 0, c] * second[j, 1, c] + first[i, 1, c] * second[j, 0, c]
    return complex(real, imag)


@compiled
def set_identity(matrix: np.ndarray) -> None:
    matrix[:] = 0
    for row in range(len(matrix)):
        matrix[row, 0, row] = 1


@compiled
def add_product(to: np.ndarray, factor: float, left: np.ndarray, right: np.ndarray, transposed: bool) -> None:
    """to += factor left right, with as many of left's columns (rows, if `transposed`) as right has rows."""
    for i in range(len(to)):
        for j in range(len(right)):
            add_row(to, i, factor * (entry(left, j, i) if transposed else entry(left, i, j)), right, j)


@compiled
def eliminate(matrix: np.ndarray, count: int) -> tuple[float, complex]:
    """Makes the first `count` rows (1, 0) by column operations, which the later rows undergo too.

    Returns ln|det| and the phase of the block that has become 1.
    """
    log_det, phase = 0.0, 1 + 0j
    lead = np.empty((1, 2, matrix.shape[2]))
    for p in range(count):
        best, largest = p, -1.0
        for c in range(p, count):
            size = matrix[p, 0, c] ** 2 + matrix[p, 1, c] ** 2
            if size > largest:
                best, largest = c, size
        if best != p:
            phase = -phase
            for row in range(p, len(matrix)):
                for part in range(2):
                    matrix[row, part, p], matrix[row, part, best] = matrix[row, part, best], matrix[row, part, p]
        pivot = entry(matrix, p, p)
        log_det += np.log(largest) / 2
        phase *= pivot * largest**-0.5
        inverse = pivot.conjugate() * (1 / largest)
        set_row(lead, 0, -inverse, matrix, p)
        for row in range(p + 1, len(matrix)):
            factor = entry(matrix, row, p)
            add_row(matrix, row, factor, lead, 0)
            matrix[row, 0, p], matrix[row, 1, p] = (factor * inverse).real, (factor * inverse).imag
    set_identity(matrix[:count])
    return log_det, phase
