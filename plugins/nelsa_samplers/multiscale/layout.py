"""Which sites are drawn when, what each one sees, and which share a network."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nelsa import Geometry
from nelsa_samplers.multiscale import graph_order, grid_order

# With more neighbours than this, a site that is screened is still hard to learn.
MOST_SCREENED_DEGREE = 4


@dataclass
class Band:
    """Consecutive stages whose networks have one size. Arrays have a row for each site, in drawing order."""

    sites: np.ndarray
    #: The earlier sites that each one sees, nearest first; -1 pads.
    context: np.ndarray
    #: Sites with the same number have the same surroundings, and share their weights.
    classes: np.ndarray
    stage_sizes: list[int]
    #: Whether its classes resemble each other, as they do without disorder.
    alike: bool
    #: As (class, site of the context), -1 across an antiperiodic boundary. None if there is no such boundary.
    signs: np.ndarray | None = None
    #: How many of the nearest known sites screen each class from all others, or 0. None if no class has any.
    screens: np.ndarray | None = None


def independent_set(links: sparse.csr_array, preferred: np.ndarray) -> np.ndarray:
    """A mask of sites of which no two are bonded, taken greedily in the `preferred` order."""
    taken, blocked = np.zeros((2, len(preferred)), bool)
    for site in preferred.tolist():
        if not blocked[site]:
            taken[site] = True
            blocked[links.indices[links.indptr[site] : links.indptr[site + 1]]] = True
    return taken


def plan(
    geometry: Geometry,
    links: sparse.csr_array,
    shared: bool,
    contexts: list[int],
    colours: list[int],
    heat_bath: bool,
    screened: bool = False,
) -> tuple[dict[int, Band], np.ndarray]:
    """The bands by level, coarsest first, and the sites that are left to the heat bath.

    `contexts[level]` sites are seen at each level; the last entry serves all the coarser levels. With
    `shared`, sites with the same surroundings have one network. `screened` asks for `Band.screens`.
    """
    if not geometry.directions:
        return _plan_graph(links, contexts[0], heat_bath)
    stage, level = grid_order.stages(geometry, colours)
    search = grid_order.Neighbourhoods(geometry)
    last = np.zeros(geometry.volume, bool)
    if heat_bath:
        last = independent_set(links, np.argsort(-stage, kind="stable"))
    learned = np.flatnonzero(~last)
    learned = learned[np.argsort(stage[learned], kind="stable")]
    band_of = np.minimum(level, len(contexts) - 1)

    bands, known = {}, np.zeros(geometry.volume, bool)
    for index in np.unique(band_of[learned])[::-1].tolist():
        sites = learned[band_of[learned] == index]
        sizes = np.unique(stage[sites], return_counts=True)[1]
        width = max(1, min(contexts[index], int(known.sum() + sizes[:-1].sum())))
        seen, classes, signs, class_count = [], [], [], 0
        for together in np.split(sites, sizes.cumsum()[:-1]):
            context, offsets = search.nearest(together, known, width)
            crossing = search.signs(together, offsets)
            kinds = _number_rows(crossing * (offsets + 2)) if shared else np.arange(len(together))
            signs.append(crossing[np.unique(kinds, return_index=True)[1]])
            seen.append(context)
            classes.append(class_count + kinds)
            class_count += int(kinds.max()) + 1
            known[together] = True
        bands[index] = Band(sites, np.concatenate(seen), np.concatenate(classes), sizes.tolist(), shared)
        if min(geometry.boundaries) < 0:
            bands[index].signs = np.concatenate(signs)
    if screened and heat_bath and 0 in bands and np.diff(links.indptr).max() <= MOST_SCREENED_DEGREE:
        bands[0].screens = _screens(bands[0], links, last)
    return bands, np.flatnonzero(last)


def _screens(band: Band, links: sparse.csr_array, last: np.ndarray) -> np.ndarray | None:
    """Once the heat bath is summed out, a site is coupled only to its neighbours and to theirs in it."""
    bonds = sparse.csr_array((np.ones(links.nnz, bool), links.indices, links.indptr), links.shape)
    own, width = bonds[band.sites], band.context.shape[1]
    coupled = (own + own[:, last] @ bonds[last]).tocoo()
    others = ~last[coupled.col] & (coupled.col != band.sites[coupled.row])
    rows, sites = coupled.row[others], coupled.col[others]
    places = np.full(len(rows), width + 1)
    for place in range(width):
        places[band.context[rows, place] == sites] = place + 1
    found = np.ones(band.classes.max() + 1, int)
    np.maximum.at(found, band.classes[rows], places)
    return np.where(found <= width, found, 0) if found.min() <= width else None


def _plan_graph(links: sparse.csr_array, count: int, heat_bath: bool) -> tuple[dict[int, Band], np.ndarray]:
    last = independent_set(links, np.argsort(np.diff(links.indptr), kind="stable")) & heat_bath
    learned = np.flatnonzero(~last)
    if not len(learned):
        return {}, np.flatnonzero(last)
    order, context = graph_order.farthest_first(links, learned, max(1, min(count, len(learned) - 1)))
    stage = graph_order.stages(context)
    rows = np.argsort(stage, kind="stable")
    seen = np.append(order, -1)[context[rows]]
    band = Band(order[rows], seen, np.arange(len(order)), np.bincount(stage).tolist(), alike=False)
    return {0: band}, np.flatnonzero(last)


def _number_rows(rows: np.ndarray) -> np.ndarray:
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows])
