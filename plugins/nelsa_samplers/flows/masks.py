"""Which variables each layer of a flow changes. Masks cycle with the layer's `index`."""

from typing import Literal

import numpy as np

from nelsa import InputError

SiteMask = Literal["checkerboard", "stripes", "tiled"]
LinkMask = Literal["stripes", "sparse"]
LINK_PERIOD = 4


def site_mask(kind: SiteMask, extents: tuple[int, ...], index: int) -> np.ndarray:
    """The active sites, as booleans in the grid's shape. Any extents will do.

    `checkerboard` takes the even and the odd sites in turn; `stripes` the even and the odd slices, of one
    axis after another; and `tiled` one corner after another of every tile of side 2.
    """
    parities = np.indices(extents) % 2
    if kind == "checkerboard":
        return parities.sum(0) % 2 == index % 2
    if kind == "stripes":
        return parities[index // 2 % len(extents)] == index % 2
    corners = np.ravel_multi_index(tuple(parities), np.minimum(extents, 2))
    return corners == index % (corners.max() + 1)


def link_mask(kind: LinkMask, extents: tuple[int, ...], index: int) -> np.ndarray:
    """The active links, as booleans of shape (2, T, L). Eight layers change every link once.

    `stripes` takes every fourth line of parallel links (Kanwar et al., arXiv:2003.06413). `sparse` takes
    every fourth link along each line, shifted by two in the next line (Albergo et al., arXiv:2202.11712).
    """
    if any(extent % LINK_PERIOD for extent in extents):
        below = [max(LINK_PERIOD, extent - extent % LINK_PERIOD) for extent in extents]
        above = [extent + -extent % LINK_PERIOD for extent in extents]
        near = below if below == above else f"{below} or {above}"
        raise InputError(
            f"The '{kind}' mask repeats every {LINK_PERIOD} sites, so it cannot tile {list(extents)}. "
            f"Choose multiples of {LINK_PERIOD}, such as {near}, or the sampler 'plaquette', which takes any."
        )
    positions, active = np.indices(extents), np.zeros((2, *extents), bool)
    if kind == "stripes":
        direction = index % 2
        active[direction] = (positions[1 - direction] - index // 2) % LINK_PERIOD == 0
    else:
        direction = index // LINK_PERIOD % 2
        active[direction] = (positions[direction] + 2 * positions[1 - direction] - index) % LINK_PERIOD == 0
    return active
