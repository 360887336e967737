"""Compiled float32 CPU kernels for a stencil, which read their inputs in place rather than gather them.

Values are (block, row, channel, lane), with `block_lanes()` lanes. `reads` is (site, tap), with -1 for
nothing. Both kernels keep a *tile* of sums in registers: `HEIGHT` rows of two vectors.
"""

from collections.abc import Sequence

from nelsa.lanes import Array, Lanes, Value, Variable, constant, loop, when, where, width

HEIGHT = 4
# Sites per tile, chosen so that a transposed tile fits in L1.
SITES_AT_ONCE = 16

Sums = list[list[Variable]]


def block_lanes() -> int:
    return 2 * width()


def _halves() -> list[Lanes]:
    return [Lanes(0, width()), Lanes(width(), width())]


def _blocked(array: Array) -> Array:
    return array.view(*array.shape[:-1], block_lanes())


def _least(a: Value, b: Value | int) -> Value:
    return where(a < b, a, b)


def _add_outer(sums: Sums, factors: Sequence[Value], row: Array) -> None:
    halves = [row[each] for each in _halves()]
    for totals, factor in zip(sums, factors, strict=True):
        for total, half in zip(totals, halves, strict=True):
            total.value += factor * half


def _store(sums: Sums, rows: Array, start: Value) -> None:
    for k, totals in enumerate(sums):
        with when(start + k < rows.shape[0], likely=True):
            for half, total in zip(_halves(), totals, strict=True):
                rows[start + k, half] = total.value


def products(values: Array, reads: Array, weight: Array, packed: Array, out: Array) -> None:
    """`weight` has a row for each output: a column for each (tap, channel), and one for the bias.

    `packed` has room for it as (tile, column, row), and is zero.
    """
    values, out, packed = _blocked(values), _blocked(out), packed.view(*packed.shape[:2], HEIGHT)
    taps, channels = reads.shape[1], values.shape[2]
    for output in loop(weight.shape[0]):
        for column in loop(weight.shape[1]):
            packed[output // HEIGHT, column, output % HEIGHT] = weight[output, column]
    for block in loop(values.shape[0]):
        for site in loop(reads.shape[0]):
            for tile in loop(packed.shape[0]):
                biases = (constant(packed[tile, taps * channels, k], lanes=width()) for k in range(HEIGHT))
                sums = [[Variable(bias), Variable(bias)] for bias in biases]
                for tap in loop(taps):
                    with when((row := reads[site, tap]) >= 0):
                        for channel in loop(channels):
                            factors = [packed[tile, tap * channels + channel, k] for k in range(HEIGHT)]
                            _add_outer(sums, factors, values[block, row, channel])
                _store(sums, out[block, site], HEIGHT * tile)


def correlations(values: Array, reads: Array, others: Array, transposed: Array, totals: Array) -> None:
    """Adds values[read] x others[site] to `totals`, which is (tile of others' channels, tap, channel, lane).

    Its channels fill whole tiles. `transposed` has room for (`SITES_AT_ONCE`, lane, lane), and is zero.
    """
    lanes, (values, others, totals) = block_lanes(), map(_blocked, (values, others, totals))
    transposed, sites, last = (
        transposed.view(SITES_AT_ONCE, lanes, lanes),
        reads.shape[0],
        values.shape[2] - 1,
    )
    for block in loop(values.shape[0]):
        for start in loop(0, sites, SITES_AT_ONCE):
            count = _least(sites - start, SITES_AT_ONCE)
            for tile in loop(totals.shape[0]):
                for site in loop(count):
                    for k in loop(_least(others.shape[2] - tile * lanes, lanes)):
                        for lane in range(lanes):
                            transposed[site, lane, k] = others[block, start + site, tile * lanes + k, lane]
                for tap in loop(reads.shape[1]):
                    for first in loop(0, last + 1, HEIGHT):
                        rows = totals[tile, tap]
                        sums = [
                            [Variable(rows[first + k, half]) for half in _halves()] for k in range(HEIGHT)
                        ]
                        # Beyond the last channel, that one is read again.
                        channels = [_least(first + k, last) for k in range(HEIGHT)]
                        for site in loop(count):
                            with when((row := reads[start + site, tap]) >= 0):
                                for lane in range(lanes):
                                    factors = [values[block, row, channel, lane] for channel in channels]
                                    _add_outer(sums, factors, transposed[site, lane])
                        _store(sums, rows, first)
