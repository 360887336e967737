"""Compiled float32 CPU kernels for a stencil, which read their inputs in place rather than gather them.

Values are (block, row, channel, lane), with `LANES` lanes. `reads` is (site, tap), with -1 for nothing.
Both kernels keep a *tile* of `HEIGHT` x `LANES` sums in registers.
"""

from typing import Any

import numpy as np

from nelsa.toolkit import compiled, inlined
from nelsa_samplers.flows.stencils.vectors import WIDTH, add_outer, load, repeated, store

HEIGHT, LANES = 4, 2 * WIDTH
# Sites per tile, chosen so that a transposed tile fits in L1.
SITES_AT_ONCE = 16


@inlined
def _lanes(array: np.ndarray, i: int, j: int, k: int) -> Any:
    return load(array, (i, j, k, 0)), load(array, (i, j, k, WIDTH))


@inlined
def _broadcast(a: float, b: float, c: float, d: float) -> Any:
    return repeated(a), repeated(b), repeated(c), repeated(d)


@inlined
def _column(packed: np.ndarray, tile: int, column: int) -> Any:
    # numba tests a signed index for being negative, but not an unsigned one.
    k = np.uint64(column)
    return _broadcast(packed[tile, k, 0], packed[tile, k, 1], packed[tile, k, 2], packed[tile, k, 3])


@inlined
def _store_tile(array: np.ndarray, i: int, j: int, start: int, sums: Any) -> None:
    for k in range(HEIGHT):
        if start + k < array.shape[2]:
            store(array, (i, j, start + k, 0), sums[2 * k])
            store(array, (i, j, start + k, WIDTH), sums[2 * k + 1])


@compiled
def products(values: np.ndarray, reads: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    """`weight` has a row for each output: a column for each (tap, channel), and one for the bias."""
    taps, channels = reads.shape[1], values.shape[2]
    assert values.shape[3] == LANES
    assert weight.shape[1] == taps * channels + 1
    packed = np.zeros((-(-len(weight) // HEIGHT), weight.shape[1], HEIGHT), np.float32)
    for output in range(len(weight)):
        for column in range(weight.shape[1]):
            packed[output // HEIGHT, column, output % HEIGHT] = weight[output, column]
    for block in range(len(values)):
        for site in range(len(reads)):
            for tile in range(len(packed)):
                a, b, c, d = _column(packed, tile, taps * channels)
                sums = (a, a, b, b, c, c, d, d)
                for tap in range(taps):
                    row = reads[site, tap]
                    if row < 0:
                        continue
                    for k in range(channels):
                        factors = _column(packed, tile, tap * channels + k)
                        sums = add_outer(sums, factors, _lanes(values, block, row, k))
                _store_tile(out, block, site, HEIGHT * tile, sums)


@inlined
def _correlate(values: np.ndarray, block: int, rows: np.ndarray, k: int, other: np.ndarray, sums: Any) -> Any:
    """Adds to the tile of the channels from `k`. Beyond the last channel, that one is read again."""
    last = values.shape[2] - 1
    a, b = np.uint64(k), np.uint64(min(k + 1, last))
    c, d = np.uint64(min(k + 2, last)), np.uint64(min(k + 3, last))
    for site in range(len(rows)):
        row = rows[site]
        if row < 0:
            continue
        for lane in range(LANES):
            factors = _broadcast(
                values[block, row, a, lane],
                values[block, row, b, lane],
                values[block, row, c, lane],
                values[block, row, d, lane],
            )
            sums = add_outer(sums, factors, _lanes(other, 0, site, lane))
    return sums


@compiled
def correlations(values: np.ndarray, reads: np.ndarray, others: np.ndarray, totals: np.ndarray) -> None:
    """Adds values[read] x others[site] to `totals`: (other // LANES, tap, channel, other % LANES)."""
    assert values.shape[3] == others.shape[3] == totals.shape[3] == LANES
    transposed = np.zeros((1, SITES_AT_ONCE, LANES, LANES), np.float32)
    for block in range(len(values)):
        for start in range(0, len(reads), SITES_AT_ONCE):
            count = min(SITES_AT_ONCE, len(reads) - start)
            for tile in range(len(totals)):
                for site in range(count):
                    for k in range(min(LANES, others.shape[2] - tile * LANES)):
                        for lane in range(LANES):
                            transposed[0, site, lane, k] = others[block, start + site, tile * LANES + k, lane]
                for tap in range(reads.shape[1]):
                    rows = reads[start : start + count, tap]
                    for k in range(0, values.shape[2], HEIGHT):
                        sums = _lanes(totals, tile, tap, k) + _lanes(totals, tile, tap, k + 1)
                        more = _lanes(totals, tile, tap, k + 2) + _lanes(totals, tile, tap, k + 3)
                        added = _correlate(values, block, rows, k, transposed, sums + more)
                        _store_tile(totals, tile, tap, k, added)
