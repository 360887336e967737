"""Carries trained networks over to another lattice. Fine levels hardly depend on its size."""

import numpy as np
import torch
from torch import Tensor

from nelsa_samplers.multiscale.network import BandNetworks

# Classes are matched by where this many of their nearest known sites lie.
COMPARED = 48
MOST_MATCHED = 2**22


def surroundings(band: BandNetworks, row_sites: Tensor, extents: tuple[int, ...]) -> np.ndarray:
    """For each class, the offsets of the sites that it sees, in units of the nearest one's, as (class, site,
    axis).
    """
    examples = np.unique(band.classes.cpu().numpy(), return_index=True)[1]
    places = np.stack(np.unravel_index(row_sites.cpu().numpy(), extents), -1).astype(float)
    # The rows of ones and of zeros have no place.
    places = np.vstack([places, np.full((2, len(extents)), np.nan)])
    seen = places[band.context.cpu().numpy()[examples, :COMPARED]]
    offsets = (seen - places[band.rows][examples, None] + (np.array(extents) - 1) // 2) % extents - (
        np.array(extents) - 1
    ) // 2
    offsets = np.nan_to_num(offsets / abs(offsets[:, :1]).max(2, keepdims=True), nan=99)
    return np.pad(offsets, ((0, 0), (0, COMPARED - offsets.shape[1]), (0, 0)), constant_values=99)


def closest_classes(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray | None:
    """None if there are too many to compare, as with disorder, where they mean nothing on another lattice."""
    if len(ours) * len(theirs) > MOST_MATCHED:
        return None
    nearness = 0.9 ** np.arange(COMPARED)
    return np.array([((abs(theirs - each) < 0.3).all(2) @ nearness).argmax() for each in ours])


@torch.no_grad()
def copy_networks(band: BandNetworks, source: BandNetworks, classes: np.ndarray | None) -> None:
    """Inputs and units that the source lacks begin with no effect."""
    bias = band.family.features * band.family.biased
    for name, weight in band.named_parameters():
        given = source.get_parameter(name).to(weight)
        if name.startswith("own"):
            if classes is None:
                continue
            given = given[classes]
        rows, last = min(weight.shape[-2], given.shape[-2]), bias * name.endswith("first")
        columns = min(weight.shape[-1], given.shape[-1]) - last
        weight[..., :rows, :] = 0
        weight[..., :rows, :columns] = given[..., :rows, :columns]
        if last:
            weight[..., :rows, -last:] = given[..., :rows, -last:]
