"""The coarse-to-fine order on any graph: each site is the one farthest from all before it."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from nelsa import InputError

MAX_SITES = 20_000


def farthest_first(links: sparse.csr_array, sites: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`sites` in drawing order, and for each the places in that order of its `count` nearest earlier ones.

    Weak bonds count as long. Index -1 pads.
    """
    if links.shape[0] > MAX_SITES:
        limit = f"'multiscale' takes graphs of up to {MAX_SITES:,} sites"
        raise InputError(f"{limit}, and this has {links.shape[0]:,}. Use 'tempering'.")
    lengths = abs(links)
    typical = lengths.data.mean() if lengths.data.any() else 1.0
    lengths.data = np.log1p(2 * typical / (lengths.data + 1e-6 * typical))
    lengths.indices, lengths.indptr = lengths.indices.astype(np.int32), lengths.indptr.astype(np.int32)
    order, context = np.empty(len(sites), int), np.full((len(sites), count), -1)
    from_known = np.full(len(sites), np.inf)
    for place in range(len(sites)):
        farthest = int(from_known.argmax())
        order[place] = sites[farthest]
        distances = dijkstra(lengths, indices=order[place])
        nearest = np.argsort(distances[order[:place]], kind="stable")[:count]
        context[place, : len(nearest)] = nearest
        from_known = np.minimum(from_known, distances[sites])
        from_known[farthest] = -1
    return order, context


def stages(context: np.ndarray) -> np.ndarray:
    """The earliest stage at which each site can be drawn, which is one after the last of its context."""
    stage = np.full(len(context) + 1, -1)
    for place, seen in enumerate(context):
        stage[place] = stage[seen].max() + 1
    return stage[:-1]
