"""Carries trained networks over to another lattice. Fine levels hardly depend on its size."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa_samplers.multiscale.network import BandNetworks

# Classes are matched by the positions of this many of their nearest known sites.
COMPARED = 48
MOST_MATCHED = 2**22
# Levels look alike, but couple differently. One level between two classes costs as much as this many sites.
LEVEL_COST = 2


class Surroundings(NamedTuple):
    """The context of each class of sites."""

    #: The offsets of the context's sites, in units of the nearest one's, as (class, site, axis).
    offsets: np.ndarray
    #: log2 of that unit.
    levels: np.ndarray


def surroundings(band: BandNetworks, row_sites: Tensor, extents: tuple[int, ...]) -> Surroundings:
    examples = np.unique(band.classes.cpu().numpy(), return_index=True)[1]
    places = np.stack(np.unravel_index(row_sites.cpu().numpy(), extents), -1).astype(float)
    # The rows of ones and of zeros have no position.
    places = np.vstack([places, np.full((2, len(extents)), np.nan)])
    seen = places[band.context.cpu().numpy()[examples, :COMPARED]]
    half = (np.array(extents) - 1) // 2
    offsets = (seen - places[band.rows][examples, None] + half) % extents - half
    units = abs(offsets[:, :1]).max(2, keepdims=True)
    offsets = np.nan_to_num(offsets / units, nan=99)
    padded = np.pad(offsets, ((0, 0), (0, COMPARED - offsets.shape[1]), (0, 0)), constant_values=99)
    return Surroundings(padded, np.log2(np.nan_to_num(units.ravel(), nan=max(extents))))


def closest_classes(ours: Surroundings, sources: Sequence[Surroundings]) -> np.ndarray | None:
    """The best match for each of our classes, counted through all the sources.

    None if disorder makes too many, which would not transfer.
    """
    theirs = Surroundings(*map(np.concatenate, zip(*sources, strict=True)))
    if len(ours.levels) * len(theirs.levels) > MOST_MATCHED:
        return None
    nearness = 0.9 ** np.arange(COMPARED)
    likeness = [
        (abs(theirs.offsets - offsets) < 0.3).all(2) @ nearness - LEVEL_COST * abs(theirs.levels - level)
        for offsets, level in zip(*ours, strict=True)
    ]
    return np.argmax(likeness, 1)


@torch.no_grad()
def copy_closest(band: BandNetworks, sources: Sequence[BandNetworks], classes: np.ndarray | None) -> None:
    """The shared weights are the first source's. Classes that match a second's correct them to its own."""
    count = sources[0].class_count
    twin = copy.deepcopy(band) if len(sources) > 1 else None
    copy_networks(band, sources[0], None if classes is None else classes.clip(max=count - 1))
    if twin is None or classes is None:
        return
    copy_networks(twin, sources[1], (classes - count).clip(min=0))
    second = torch.from_numpy(classes >= count)
    for layer in ("first", "second"):
        shift = twin.get_parameter(f"shared_{layer}") - band.get_parameter(f"shared_{layer}")
        corrected = twin.get_parameter(f"own_{layer}") + shift / band.own_scale
        band.get_parameter(f"own_{layer}")[second] = corrected[second]


@torch.no_grad()
def copy_networks(band: BandNetworks, source: BandNetworks, classes: np.ndarray | None) -> None:
    """Copies the weights. Inputs and units that the source lacks begin with no effect."""
    band.inherit_arithmetic(source)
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
    if classes is not None:
        _match_use(band, source, classes)


def _match_use(band: BandNetworks, source: BandNetworks, classes: np.ndarray) -> None:
    """Each class gets the use of all that its source used. What that did not use begins at zero."""
    if not band.uses_all:
        band.used.copy_(
            source.used[classes].to(band.used).clamp(band.used, band.used.new_tensor(band.first_shape))
        )
    if not source.uses_all:
        shared = tuple(map(slice, np.minimum(band.first_shape, source.first_shape)))
        own, used = band.own_first[:, *shared], source.is_used()[classes][:, *shared].to(band.used.device)
        own.copy_(own.where(used, -band.shared_first[shared] / band.own_scale))
