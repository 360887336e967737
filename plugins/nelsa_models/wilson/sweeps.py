"""The Wilson determinant and propagators, from sweeps through the time slices.

A basis of 2L solutions is propagated once round the time direction, and det D follows from its mismatch
with the starting basis. Solutions grow exponentially, so after every `stretch` slices the basis is normalised
again by pivoted column operations, at a cost of O(L^3). The adjoint sweep runs the same slices backwards.
"""

from typing import NamedTuple

import numpy as np

from nelsa_models.wilson import rows
from nelsa_models.wilson.rows import compiled, dot
from nelsa_models.wilson.slices import decay_of, loop_of, solve, step

DETERMINANT, GRADIENT, OBSERVABLES = range(3)


class Tape(NamedTuple):
    """What the forward sweep stores for later sweeps. If none follows, each buffer has one reused entry."""

    #: For each slice, the basis as (v, u), and as (w, a).
    entering: np.ndarray
    solved: np.ndarray
    #: For each stretch, three square matrices: its basis, the first slice's, and the column operations.
    starts: np.ndarray
    pivots: np.ndarray
    #: The inverse of the difference between the bases on the last and the first slice.
    closing: np.ndarray


@compiled
def _forward(links: np.ndarray, kappa: float, stretch: int, tape: Tape, keep: bool) -> tuple[float, float]:
    """ln|det D| and its sign."""
    _, time, size = links.shape
    entering, solved, starts, pivots, closing = tape
    log_det, span = time * size * np.log(2 * kappa**2 / decay_of(kappa)), 2 * size
    phase, start, gap = (-1.0) ** size * np.prod(links[0]), starts[0], np.empty((2 * span, 2, span))
    rows.set_identity(entering[0])
    rows.set_identity(start[span : 2 * span])
    for t in range(time):
        here, state = t * keep, entering[t * keep]
        if t and t % stretch == 0:
            former, start = start, starts[t // stretch * keep]
            rows.copy(start[:span], state)
            rows.copy(start[span : 2 * span], former[span : 2 * span])
            rows.set_identity(start[2 * span :])
            pivot_rows = pivots[t // stretch * keep]
            log_size, turn = rows.eliminate(start[: (2 + keep) * span], 2 * span, pivot_rows)
            log_det, phase = log_det + log_size, phase * turn
            rows.copy(state, start)
        log_det += 2 * np.log(abs(1 - loop_of(links[1, t], kappa)))
        solve(state, links[1, t], kappa, solved[here])
        step(solved[here], links[0, t], kappa, entering[here + keep] if t + 1 < time else gap)
    for row in range(span):
        rows.add_row(gap, row, -1 + 0j, start, span + row)
    rows.set_identity(gap[span:])
    log_size, turn = rows.eliminate(gap[: (1 + keep) * span], span, pivots[0])
    if keep:
        rows.copy(closing, rows.product(gap[span:], rows.transposed(gap[:span])))
    return log_det + log_size, rows.parity(pivots[0]) * np.sign((phase * turn).real)


@compiled
def _backward(links: np.ndarray, kappa: float, stretch: int, tape: Tape, gradient: np.ndarray) -> float:
    """Fills in the gradient of ln|det D|, and returns Re tr 1/D."""
    _, time, size = links.shape
    entering, solved, starts, pivots, closing = tape
    stepped = rows.transposed(closing)
    # The adjoints of the bases on the current slice and on the first one.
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
            hopping = kappa * (hops[x].conjugate() * back - hops[x] * forth)
            gradient[1, t, x] = (hopping + 2 * round_trips).imag
            trace += (dot(stepped, x, v, x) - dot(adjoint, size + x, wa, size + x)).real
        if t and t % stretch == 0:
            adjoint = _before_normalising(adjoint, starts[t // stretch], pivots[t // stretch])
    return trace


@compiled
def _before_normalising(adjoint: np.ndarray, start: np.ndarray, pivots: np.ndarray) -> np.ndarray:
    # Errors have grown in the pivot rows' adjoints, so invariance under column operations recomputes them.
    others = np.ones(len(adjoint), np.bool_)
    for row in pivots:
        others[row] = False
    for column, pivot in enumerate(pivots):
        adjoint[pivot] = 0
        adjoint[pivot, 0, column] = 1
        for row in range(len(adjoint)):
            if others[row]:
                rows.add_row(adjoint, pivot, -rows.entry(start, row, column), adjoint, row)
    return rows.product(adjoint, rows.transposed(start[len(adjoint) :]))


@compiled
def _correlate(links: np.ndarray, kappa: float, stretch: int, tape: Tape, correlator: np.ndarray) -> None:
    """Adds up |1/D|^2 by distance, from upper sources on the first slice and lower ones on the last."""
    _, time, size = links.shape
    entering, solved, starts, _, mixing = tape
    for first in range((time - 1) // stretch * stretch, -1, -stretch):
        state, wa = rows.product(entering[first], mixing), solved[0]
        if first:
            mixing = rows.product(starts[first // stretch, 4 * size :], mixing)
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
    """For each configuration: (ln|det D|, its sign, tr 1/D), gradient and correlator, up to `depth`."""
    n, _, time, size = angles.shape
    keep = depth > DETERMINANT
    slices, stretches = (time, (time - 1) // stretch + 1) if keep else (1, 1)
    span = 2 * size
    entering, solved = np.empty((slices, span, 2, span)), np.empty((slices, span, 2, span))
    starts, pivots = np.empty((stretches, 3 * span, 2, span)), np.empty((stretches, span), np.int64)
    tape = Tape(entering, solved, starts, pivots, np.empty((span, 2, span)))
    scalars, gradient, correlator = np.zeros((n, 3)), np.zeros((n * keep, 2, time, size)), np.zeros((n, time))
    links = np.empty((2, time, size), np.complex128)
    for i in range(n):
        for mu, t, x in np.ndindex(2, time, size):
            angle = angles[i, mu, t, x] + np.pi * (mu == 0 and t == time - 1)
            links[mu, t, x] = complex(np.cos(angle), np.sin(angle))
        scalars[i, 0], scalars[i, 1] = _forward(links, kappa, stretch, tape, keep)
        if keep:
            scalars[i, 2] = _backward(links, kappa, stretch, tape, gradient[i])
        if depth == OBSERVABLES:
            _correlate(links, kappa, stretch, tape, correlator[i])
    return scalars, gradient, correlator
