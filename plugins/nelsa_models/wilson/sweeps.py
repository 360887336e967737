"""The Wilson determinant and propagators, from sweeps through the time slices.

A basis of 2L solutions is carried once round the time direction, and det D follows from how far it is
from closing. Solutions grow exponentially, so after every `stretch` slices the basis is normalised again by
pivoted column operations, at a cost of O(L^3). The adjoint sweep runs the same slices backwards.
"""

from typing import NamedTuple

import numpy as np

from nelsa_models.wilson.rows import (
    add_row,
    compiled,
    copy,
    dot,
    eliminate,
    entry,
    parity,
    product,
    set_identity,
    transposed,
)
from nelsa_models.wilson.slices import decay_of, loop_of, solve, step

DETERMINANT, GRADIENT, OBSERVABLES = range(3)


class Trail(NamedTuple):
    """What the forward sweep leaves for the others. Without them, one entry of each is used throughout."""

    #: For each slice, the basis as (v, u), and as (w, a).
    entering: np.ndarray
    solved: np.ndarray
    #: For each stretch, three squares: the basis there, the basis on the first slice, and the operations.
    starts: np.ndarray
    pivots: np.ndarray
    #: The inverse of the basis on the last slice less that on the first.
    closing: np.ndarray


@compiled
def _forward(links: np.ndarray, kappa: float, stretch: int, trail: Trail, keep: bool) -> tuple[float, float]:
    """ln|det D| and its sign."""
    _, time, size = links.shape
    entering, solved, starts, pivots, closing = trail
    log_det, span = time * size * np.log(2 * kappa**2 / decay_of(kappa)), 2 * size
    phase, start, gap = (-1.0) ** size * np.prod(links[0]), starts[0], np.empty((2 * span, 2, span))
    set_identity(entering[0])
    set_identity(start[span : 2 * span])
    for t in range(time):
        here, state = t * keep, entering[t * keep]
        if t and t % stretch == 0:
            former, start = start, starts[t // stretch * keep]
            copy(start[:span], state)
            copy(start[span : 2 * span], former[span : 2 * span])
            set_identity(start[2 * span :])
            log_size, turn = eliminate(start[: (2 + keep) * span], 2 * span, pivots[t // stretch * keep])
            log_det, phase = log_det + log_size, phase * turn
            copy(state, start)
        log_det += 2 * np.log(abs(1 - loop_of(links[1, t], kappa)))
        solve(state, links[1, t], kappa, solved[here])
        step(solved[here], links[0, t], kappa, entering[here + keep] if t + 1 < time else gap)
    for row in range(span):
        add_row(gap, row, -1 + 0j, start, span + row)
    set_identity(gap[span:])
    log_size, turn = eliminate(gap[: (1 + keep) * span], span, pivots[0])
    if keep:
        copy(closing, product(gap[span:], transposed(gap[:span])))
    return log_det + log_size, parity(pivots[0]) * np.sign((phase * turn).real)


@compiled
def _backward(links: np.ndarray, kappa: float, stretch: int, trail: Trail, gradient: np.ndarray) -> float:
    """Fills in the gradient of ln|det D|, and returns Re tr 1/D."""
    _, time, size = links.shape
    entering, solved, starts, pivots, closing = trail
    # Of the basis on this slice, and on the first.
    stepped = transposed(closing)
    adjoint = np.concatenate((stepped, -stepped))
    trace = 0.0
    for t in range(time - 1, -1, -1):
        hops, v, wa = links[1, t], entering[t], solved[t]
        step(adjoint, links[0, t], kappa, stepped)
        solve(stepped, hops.conjugate(), kappa, adjoint)
        loop = loop_of(hops, kappa)
        round_trips = loop * (1 - loop.conjugate()) * (1 / abs(1 - loop) ** 2)
        trace += size * (1 + 2 * round_trips.real) / np.sqrt(1 - 4 * kappa**2)
        for x in range(size):
            y = x + 1 if x + 1 < size else 0
            gradient[0, t, x] = (dot(stepped, x, wa, x) + dot(stepped, size + x, wa, size + x)).imag
            forth = dot(stepped, x, wa, size + y) + dot(adjoint, size + x, wa, size + y)
            forth -= dot(stepped, x, v, y) + dot(adjoint, size + x, v, y)
            back = dot(adjoint, size + y, wa, size + x) + dot(adjoint, size + y, v, x)
            back -= dot(stepped, y, wa, size + x) + dot(stepped, y, v, x)
            gradient[1, t, x] = (
                kappa * (hops[x].conjugate() * back - hops[x] * forth) + 2 * round_trips
            ).imag
            trace += (dot(stepped, x, v, x) - dot(adjoint, size + x, wa, size + x)).real
        if t and t % stretch == 0:
            adjoint = _before_normalising(adjoint, starts[t // stretch], pivots[t // stretch])
    return trace


@compiled
def _before_normalising(adjoint: np.ndarray, start: np.ndarray, pivots: np.ndarray) -> np.ndarray:
    # The pivot rows' adjoints have grown, with their errors. Invariance under column operations renews them.
    others = np.ones(len(adjoint), np.bool_)
    for row in pivots:
        others[row] = False
    for column, pivot in enumerate(pivots):
        adjoint[pivot] = 0
        adjoint[pivot, 0, column] = 1
        for row in range(len(adjoint)):
            if others[row]:
                add_row(adjoint, pivot, -entry(start, row, column), adjoint, row)
    return product(adjoint, transposed(start[len(adjoint) :]))


@compiled
def _correlate(links: np.ndarray, kappa: float, stretch: int, trail: Trail, correlator: np.ndarray) -> None:
    """Adds up |1/D|^2 by distance, from upper sources on the first slice and lower ones on the last."""
    _, time, size = links.shape
    entering, solved, starts, _, mixing = trail
    for first in range((time - 1) // stretch * stretch, -1, -stretch):
        state, wa = product(entering[first], mixing), solved[0]
        if first:
            mixing = product(starts[first // stretch, 4 * size :], mixing)
        for t in range(first, min(first + stretch, time)):
            solve(state, links[1, t], kappa, wa)
            lower = upper = 0.0
            for x in range(size):
                for part in range(2):
                    for c in range(size):
                        lower += state[x, part, c] ** 2 + wa[size + x, part, c] ** 2
                        upper += state[x, part, size + c] ** 2 + wa[size + x, part, size + c] ** 2
            correlator[t] += upper
            correlator[(t + 1) % time] += lower / (2 * kappa) ** 2
            step(wa, links[0, t], kappa, state)


@compiled
def evaluate(angles: np.ndarray, kappa: float, stretch: int, depth: int) -> tuple[np.ndarray, ...]:
    """By configuration: (ln|det D|, its sign, tr 1/D), the gradient and the correlator, up to `depth`."""
    n, _, time, size = angles.shape
    keep = depth > DETERMINANT
    slices, stretches = (time, (time - 1) // stretch + 1) if keep else (1, 1)
    trail = Trail(
        np.empty((slices, 2 * size, 2, 2 * size)),
        np.empty((slices, 2 * size, 2, 2 * size)),
        np.empty((stretches, 6 * size, 2, 2 * size)),
        np.empty((stretches, 2 * size), np.int64),
        np.empty((2 * size, 2, 2 * size)),
    )
    scalars, gradient, correlator = np.zeros((n, 3)), np.zeros((n * keep, 2, time, size)), np.zeros((n, time))
    links = np.empty((2, time, size), np.complex128)
    for i in range(n):
        for mu, t, x in np.ndindex(2, time, size):
            angle = angles[i, mu, t, x] + np.pi * (mu == 0 and t == time - 1)
            links[mu, t, x] = complex(np.cos(angle), np.sin(angle))
        scalars[i, 0], scalars[i, 1] = _forward(links, kappa, stretch, trail, keep)
        if keep:
            scalars[i, 2] = _backward(links, kappa, stretch, trail, gradient[i])
        if depth == OBSERVABLES:
            _correlate(links, kappa, stretch, trail, correlator[i])
    return scalars, gradient, correlator
