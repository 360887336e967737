"""The Wilson determinant and propagators, from sweeps through the time slices.

A basis of 2L solutions is propagated once round the time direction, and det D follows from its mismatch
with the starting basis. Solutions grow exponentially, so after every `stretch` slices the basis is normalised
again by pivoted column operations, at a cost of O(L^3). The adjoint sweep runs the same slices backwards.
"""

import math

import numpy as np

from nelsa.lanes import Array, Symbols, Value, Variable, loop, vectors, when, where
from nelsa_models.wilson.complex_values import ONE, ComplexVariable, double, log, sqrt
from nelsa_models.wilson.rows import Matrix, column_lanes, parity, zero
from nelsa_models.wilson.slices import Slice, decay_of

DETERMINANT, GRADIENT, OBSERVABLES = range(3)


def buffers(time: int, size: int, stretch: int, depth: int) -> tuple[np.ndarray, ...]:
    """The last arguments of `evaluate`, for one thread. See `Sweeps`."""
    slices, stretches = (time + 1, (time - 1) // stretch + 1) if depth > DETERMINANT else (1, 1)
    span = 2 * size
    # A column of long rows whose length is a power of two would fall into a few sets of the cache.
    row = 2, (-(-span // column_lanes()) + (span % 64 == 0)) * column_lanes()
    shapes = (slices, span), (slices, span), (stretches, 3 * span), (6, span)
    matrices = [np.zeros((*shape, *row)) for shape in shapes]
    links = np.zeros(2 * (time * span + column_lanes()))
    return links, *matrices, np.zeros((stretches, span), np.int64), np.zeros(3 * span, np.uint8)


def evaluate(
    depth: int,
    angles: Array,
    scalars: Array,
    gradient: Array,
    correlator: Array,
    kappa: Value,
    stretch: Value,
    links: Array,
    *arrays: Array,
) -> None:
    """For each configuration: (ln|det D|, its sign, tr 1/D), gradient and correlator, up to `depth`."""
    for i in loop(angles.shape[0]):
        sweeps = Sweeps(_exponentials(angles[i], links), kappa, stretch, *arrays)
        scalars[i, 0], scalars[i, 1] = sweeps.forward(int(depth > DETERMINANT))
        if depth > DETERMINANT:
            scalars[i, 2] = sweeps.backward(gradient[i])
        if depth == OBSERVABLES:
            sweeps.correlate(correlator[i])


def _exponentials(angles: Array, buffer: Array) -> tuple[Array, Array]:
    """The real and imaginary parts of exp(i angles), antiperiodic in time."""
    (_, time, size), count = angles.shape, math.prod(angles.shape)
    flat, sines = angles.view(count), buffer.after(count + column_lanes())
    for k in loop(count):
        buffer[k] = flat[k]
    for x in loop(size):
        buffer[(time - 1) * size + x] += math.pi
    for some in vectors(0, count, column_lanes()):
        angle = Symbols(buffer[some])
        buffer[some], sines[some] = angle.cos().item(), angle.sin().item()
    return buffer.view(*angles.shape), sines.view(*angles.shape)


class Sweeps:
    """The forward sweep stores what later sweeps need. If none follows, each buffer has one reused entry."""

    def __init__(self, links: tuple[Array, Array], kappa: Value, stretch: Value, *arrays: Array) -> None:
        self.links, self.kappa, self.stretch, (self.time, self.size) = (
            links,
            kappa,
            stretch,
            links[0].shape[1:],
        )
        self.span = 2 * self.size
        # For each slice, the basis as (v, u), and as (w, a). For each stretch, three square matrices (its
        # basis, the first slice's, and the column operations), and its pivots.
        self.entering, self.solved, self.starts, spare, self.pivots, self.settled = arrays
        #: The inverse of the difference between the bases on the last and the first slice.
        self.closing = Matrix(spare[0])
        #: Only transposes are written here, so that its padding stays zero whatever a sample holds.
        self.turned = Matrix(spare[1])
        #: Two matrices of twice the height.
        self.spare = Matrix(spare[2]), Matrix(spare[4])

    def _slice(self, t: Value, conjugated: bool = False) -> Slice:
        return Slice(self.links, t, self.kappa, conjugated)

    def _normalises(self, t: Value) -> Value:
        return (t > 0) & (t % self.stretch == 0)

    def forward(self, keep: int) -> tuple[Value, Value]:
        """ln|det D| and its sign."""
        time, size, span, kappa, gap = self.time, self.size, self.span, self.kappa, self.spare[0]
        log_det = Variable(time * size * log(2 * kappa * kappa / decay_of(kappa)))
        phase = ComplexVariable(ONE * (1 - 2 * (size & 1)))
        Matrix(self.entering[0]).set_identity(span)
        Matrix(self.starts[0]).after(span).set_identity(span)
        for t in loop(time):
            state, solved, here = (
                Matrix(self.entering[t * keep]),
                Matrix(self.solved[t * keep]),
                self._slice(t),
            )
            with when(self._normalises(t)):
                which = t // self.stretch * keep
                start = Matrix(self.starts[which])
                start.copy(state, span)
                if keep:
                    start.after(span).copy(Matrix(self.starts[which - 1]).after(span), span)
                    start.after(2 * span).set_identity(span)
                log_size, turn = start.eliminate(
                    (2 + keep) * span, 2 * span, self.pivots[which], self.settled
                )
                log_det.value += log_size
                phase.value *= turn
                state.copy(start, span)
            log_det.value += log((ONE - here.winding).square())
            for x in loop(size):
                phase.value *= here.link(x)
            here.solve(state, solved)
            here.step(solved, Matrix(self.entering[(t + 1) * keep]))
        last = Matrix(self.entering[time * keep])
        first = Matrix(self.starts[(time - 1) // self.stretch * keep]).after(span)
        for row in loop(span):
            for some in gap.columns():
                gap[row, some] = last[row, some] - first[row, some]
        if keep:
            gap.after(span).set_identity(span)
        log_size, turn = gap.eliminate((1 + keep) * span, span, self.pivots[0], self.settled)
        if keep:
            self.turned.set_transpose(gap, span)
            self.closing.set_product(gap.after(span), self.turned, span, span)
        sign = where((phase.value * turn).re < 0, -1, 1)
        return log_det.value + log_size, parity(self.pivots[0]) * sign

    def backward(self, gradient: Array) -> Value:
        """Fills in the gradient of ln|det D|, and returns Re tr 1/D."""
        size, span, kappa, trace = self.size, self.span, self.kappa, Variable(double(0))
        # `adjoint` holds the adjoints of the bases on the current slice and on the first one.
        adjoint, stepped = self.spare
        self.turned.set_transpose(self.closing, span)
        for row in loop(span):
            adjoint.set_row(row, 1.0, self.turned, row)
            adjoint.set_row(span + row, -1.0, self.turned, row)
        for back in loop(self.time):
            t = self.time - 1 - back
            here, v, w = self._slice(t, conjugated=True), Matrix(self.entering[t]), Matrix(self.solved[t])
            here.step(adjoint, stepped)
            here.solve(stepped, adjoint)
            winding, a, a_adjoint = here.winding.conj(), w.after(size), adjoint.after(size)
            round_trips = winding * (ONE - winding).inverse()
            trace.value += size * (1 + 2 * round_trips.re) / sqrt(1 - 4 * kappa * kappa)
            for x in loop(size):
                y, hop = here.ahead(x), here.link(x, 1)
                sums = [ComplexVariable(zero()) for _ in range(3)]
                for c in v.columns():
                    in_time = stepped[x, c] * w[x, c] + stepped[size + x, c] * a[x, c]
                    forth = (stepped[x, c] + a_adjoint[x, c]) * (a[y, c] - v[y, c])
                    behind = (a_adjoint[y, c] - stepped[y, c]) * (a[x, c] + v[x, c])
                    diagonal = stepped[x, c] * v[x, c] - a_adjoint[x, c] * a[x, c]
                    terms = in_time, hop.conj() * behind - hop * forth, diagonal
                    for each, term in zip(sums, terms, strict=True):
                        each.value += term
                gradient[0, t, x] = sums[0].value.im.across_lanes()
                gradient[1, t, x] = kappa * sums[1].value.im.across_lanes() + 2 * round_trips.im
                trace.value += sums[2].value.re.across_lanes()
            with when(self._normalises(t)):
                self._before_normalising(
                    Matrix(self.starts[t // self.stretch]), self.pivots[t // self.stretch]
                )
        return trace.value

    def _before_normalising(self, start: Matrix, pivots: Array) -> None:
        # Errors have grown in the pivot rows' adjoints, so they are recomputed from the others, by
        # invariance under column operations.
        (adjoint, result), span, settled = self.spare, self.span, self.settled
        for row in loop(2 * span):
            settled[row] = 0
        for column in loop(span):
            settled[pivots[column]] = 1
        for column in loop(span):
            pivot = pivots[column]
            adjoint.clear(pivot)
            adjoint[pivot, column] = ONE
            for row in loop(2 * span):
                with when(settled[row] == 0):
                    adjoint.add_row(pivot, -start[row, column], adjoint, row)
        self.turned.set_transpose(start.after(2 * span), span)
        result.set_product(adjoint, self.turned, 2 * span, span)
        adjoint.copy(result, 2 * span)

    def correlate(self, correlator: Array) -> None:
        """Adds up |1/D|^2 by distance, from upper sources on the first slice and lower ones on the last."""
        time, size, span, stretch = self.time, self.size, self.span, self.stretch
        (state, solved), mixing, last = self.spare, self.closing, (time - 1) // stretch
        for back in loop(last + 1):
            first = (last - back) * stretch
            state.set_product(Matrix(self.entering[first]), mixing, span, span)
            with when(first > 0):
                solved.set_product(Matrix(self.starts[last - back]).after(2 * span), mixing, span, span)
                mixing.copy(solved, span)
            for t in loop(first, where(back > 0, first + stretch, time)):
                here = self._slice(t)
                here.solve(state, solved)
                lower, upper = Variable(double(0)), Variable(double(0))
                for x in loop(size):
                    for c in loop(size):
                        for total, column in (lower, c), (upper, size + c):
                            total.value += state[x, column].square() + solved[size + x, column].square()
                correlator[t] += upper.value
                correlator[(t + 1) % time] += lower.value / (4 * self.kappa * self.kappa)
                here.step(solved, state)
