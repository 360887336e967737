"""Complex matrices held as (row, real or imaginary part, column), whose row operations vectorise well.

Calls into BLAS would cost more than the arithmetic of rows this short.
"""

from functools import partial

import numpy as np

from nelsa import toolkit

# Sums may be reordered, and products fused; NaN and infinity keep their meaning.
_FASTMATH = {"contract", "reassoc", "nsz"}
inlined = partial(toolkit.inlined, fastmath=_FASTMATH)
compiled = partial(toolkit.compiled, fastmath=_FASTMATH)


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
    """The product of row `i` of `first` and row `j` of `second`, without conjugation."""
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
def copy(to: np.ndarray, source: np.ndarray) -> None:
    # Assigning a slice is several times slower, to compile and to run.
    for row in range(len(to)):
        for part in range(2):
            for c in range(to.shape[2]):
                to[row, part, c] = source[row, part, c]


@compiled
def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    found = np.zeros((len(left), 2, right.shape[2]))
    for i in range(len(left)):
        for j in range(len(right)):
            add_row(found, i, entry(left, i, j), right, j)
    return found


@compiled
def transposed(matrix: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(matrix.T)


@compiled
def eliminate(matrix: np.ndarray, candidates: int, pivots: np.ndarray) -> tuple[float, complex]:
    """Column operations, after which row `pivots[j]` is the j-th unit vector.

    Each pivot is its column's largest among the first `candidates` rows. Returns the log of the size of
    their product, and its phase.
    """
    log_size, phase = 0.0, 1 + 0j
    lead, settled = np.empty((1, 2, matrix.shape[2])), np.zeros(len(matrix), np.bool_)
    for p in range(len(pivots)):
        best, largest = p, -1.0
        for row in range(candidates):
            size = matrix[row, 0, p] ** 2 + matrix[row, 1, p] ** 2
            if size > largest and not settled[row]:
                best, largest = row, size
        pivot, pivots[p], settled[best] = entry(matrix, best, p), best, True
        log_size += np.log(largest) / 2
        phase *= pivot * largest**-0.5
        inverse = pivot.conjugate() * (1 / largest)
        set_row(lead, 0, -inverse, matrix, best)
        for row in range(len(matrix)):
            factor = entry(matrix, row, p)
            if factor != 0 and not settled[row]:
                add_row(matrix, row, factor, lead, 0)
                matrix[row, 0, p], matrix[row, 1, p] = (factor * inverse).real, (factor * inverse).imag
        matrix[best] = 0
        matrix[best, 0, p] = 1
    return log_size, phase


@compiled
def parity(permutation: np.ndarray) -> int:
    sign = 1
    for i in range(len(permutation)):
        for j in range(i):
            sign *= 1 - 2 * (permutation[j] > permutation[i])
    return sign
