"""The Wilson determinant and propagators, from sweeps through the time slices.

A basis of 2L solutions is carried once round the time direction, and det D follows from how far it is
from closing. Its rows v grow exponentially, so after every `stretch` slices they are made (1, 0) again by
column operations, at a cost of O(L^3). The adjoint sweep runs the same slices backwards.
"""

from typing import NamedTuple

import numpy as np

from nelsa_models.wilson.rows import add_product, add_row, compiled, dot, eliminate, set_identity
from nelsa_models.wilson.slices import decay_of, loop_of, solve, step

DETERMINANT, GRADIENT, OBSERVABLES = range(3)


class Trail(NamedTuple):
    """What the forward sweep leaves for the others. Without them, one entry of each is used again and again."""

    #: For each slice, the basis as (v, u), and as (w, a).
    entering: np.ndarray
    solved: np.ndarray
    #: For each stretch but the first: (v, u, v on the first slice, the former v columns in the new ones).
    starts: np.ndarray
    #: The matrix that closes the loop, which becomes 1, and then its inverse.
    closing: np.ndarray


@compiled
def _forward(links: np.ndarray, kappa: float, stretch: int, trail: Trail, keep: bool) -> tuple[float, float]:
    """ln|det D| and its sign."""
    _, time, size = links.shape
    entering, solved, starts, closing = trail
    log_det = time * size * np.log(2 * kappa**2 / decay_of(kappa))
    phase = (-1.0) ** size * np.prod(links[0])
    set_identity(entering[0])
    start = starts[0]
    set_identity(start[2 * size : 3 * size])
    for t in range(time):
        here, state = t * keep, entering[t * keep]
        if t and t % stretch == 0:
            former, start = start, starts[t // stretch * keep]
            _copy(start[2 * size : 3 * size], former[2 * size : 3 * size])
            _copy(start[: 2 * size], state)
            set_identity(start[3 * size :])
            log_size, turn = eliminate(start[: (3 + keep) * size], size)
            log_det, phase = log_det + log_size, phase * turn
            _copy(state, start[: 2 * size])
        log_det += 2 * np.log(abs(1 - loop_of(links[1, t], kappa)))
        solve(state, links[1, t], kappa, solved[here])
        step(solved[here], links[0, t], kappa, entering[here + keep] if t + 1 < time else closing)
    for x in range(size):
        add_row(closing, x, -1 + 0j, start, 2 * size + x)
        closing[size + x, 0, size + x] -= 1
    set_identity(closing[2 * size :])
    log_size, turn = eliminate(closing[: (2 + 2 * keep) * size], 2 * size)
    return log_det + log_size, 1.0 if (phase * turn).real > 0 else -1.0


@compiled
def _backward(links: np.ndarray, kappa: float, stretch: int, trail: Trail, gradient: np.ndarray) -> float:
    """Fills in the gradient of ln|det D|, and returns Re tr 1/D."""
    _, time, size = links.shape
    entering, solved, starts, closing = trail
    # Adjoints of the basis: (v, u, v on the first slice).
    adjoint, stepped = np.zeros((3 * size, 2, 2 * size)), np.empty((2 * size, 2, 2 * size))
    for row in range(2 * size):
        for column in range(2 * size):
            for part in range(2):
                adjoint[row, part, column] = closing[2 * size + column, part, row]
    for x in range(size):
        add_row(adjoint, 2 * size + x, -1 + 0j, adjoint, x)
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
            gradient[1, t, x] = (kappa * (hops[x].conjugate() * back - hops[x] * forth) + 2 * round_trips).imag
            trace += (dot(stepped, x, v, x) - dot(adjoint, size + x, wa, size + x)).real
        if t and t % stretch == 0:
            _undo_normalising(adjoint, starts[t // stretch], stepped)
    return trace


@compiled
def _undo_normalising(adjoint: np.ndarray, start: np.ndarray, scratch: np.ndarray) -> None:
    size = len(start) // 4
    # The adjoint of v has grown, and its errors too. Invariance under column operations gives it afresh.
    set_identity(adjoint[:size])
    add_product(adjoint[:size], -1.0, start[size : 3 * size], adjoint[size:], True)
    for row in range(3 * size):
        _copy(scratch[:1], adjoint[row : row + 1])
        for column in range(size):
            value = dot(scratch, 0, start, 3 * size + column)
            adjoint[row, 0, column], adjoint[row, 1, column] = value.real, value.imag


@compiled
def _correlate(links: np.ndarray, kappa: float, stretch: int, trail: Trail, correlator: np.ndarray) -> None:
    """Adds up |1/D|^2 by distance in time, from upper sources on the first slice and lower ones on the last."""
    _, time, size = links.shape
    entering, solved, starts, closing = trail
    mixing = closing[2 * size :]
    for first in range((time - 1) // stretch * stretch, -1, -stretch):
        state, wa = np.zeros((2 * size, 2, 2 * size)), solved[0]
        _copy(state, mixing)
        if first:
            state[size:], former = 0, starts[first // stretch, 3 * size :]
            add_product(state[size:], 1.0, entering[first, size:], mixing, False)
            wa[:] = 0
            add_product(wa[:size], 1.0, former, mixing, False)
            _copy(mixing[:size], wa[:size])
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
def _copy(to: np.ndarray, source: np.ndarray) -> None:
    # Assigning a slice is several times slower, to compile and to run.
    for row in range(len(to)):
        for part in range(2):
            for c in range(to.shape[2]):
                to[row, part, c] = source[row, part, c]


@compiled
def evaluate(angles: np.ndarray, kappa: float, stretch: int, depth: int) -> tuple[np.ndarray, ...]:
    """For each configuration (ln|det D|, its sign, tr 1/D), the gradient and the correlator, as `depth` asks."""
    n, _, time, size = angles.shape
    keep = depth > DETERMINANT
    slices, stretches = (time, (time - 1) // stretch + 1) if keep else (1, 1)
    trail = Trail(
        np.empty((slices, 2 * size, 2, 2 * size)),
        np.empty((slices, 2 * size, 2, 2 * size)),
        np.empty((stretches, 4 * size, 2, 2 * size)),
        np.empty((4 * size, 2, 2 * size)),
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
