"""Default network sizes and training lengths. Lists run from the finest level to the coarser ones."""

from typing import Any, NamedTuple

from nelsa import Local, ScalarField, Target

# At these volumes, seconds of training reach what the networks can hold, so larger ones pay.
CAPACITY_LIMITED = range(200, 512)


class Sizes(NamedTuple):
    context: list[int]
    hidden: list[int]
    colours: list[int]
    #: Disorder and frustration need this many times the usual training.
    effort: int = 1
    modes: int = 1


def default_sizes(lattice: Local) -> Sizes:
    volume = lattice.geometry.volume
    dimensions = sum(extent > 1 for extent in lattice.geometry.shape)
    if len(lattice.geometry.bonds) > 8 * volume:
        return Sizes([min(volume, 256)], [7], [1], effort=4)
    if not lattice.homogeneous and (dimensions > 1 or not lattice.geometry.directions):
        return Sizes([32], [15], [16], effort=4)
    if len(lattice.geometry.directions) > len(lattice.geometry.shape) and _prefers_unequal_states(lattice):
        return Sizes([28, 28], [31, 31], [4], effort=4)
    if dimensions < 2:
        return Sizes([4], [3], [1])
    if dimensions > 2:
        return Sizes([56, 56], [9, 11], [8, 8])
    # The error of each conditional adds up over the sites, so larger lattices need better ones.
    if volume in CAPACITY_LIMITED:
        return Sizes([24, 32], [15, 15], [8, 8])
    if volume <= 1024:
        return Sizes([20, 28], [11, 15], [8, 4])
    if volume <= 8192:
        return Sizes([24, 32, 32], [11, 15, 15], [16, 8, 4])
    return Sizes([28, 36, 36], [11, 15, 15], [16, 16, 8])


def _prefers_unequal_states(lattice: Local) -> bool:
    local = lattice.interactions(Target.of(lattice))
    return bool(local.links.sum() * (local.pair.diagonal().mean() - local.pair.mean()) > 0)


def default_training(volume: int, classes: int, effort: int) -> dict[str, Any]:
    """Longer for more sites, and for more classes of site to learn."""
    steps = 100 * effort * round(max(3, 0.7 * volume**0.5 * max(1, classes / 60) ** 0.25))
    if volume in CAPACITY_LIMITED and effort == 1:
        return {"steps": 100 * round(0.007 * steps), "batch": 1024, "learning_rate": 0.015}
    if volume <= 1024:
        return {"steps": steps, "batch": 512, "learning_rate": 0.01}
    return {"steps": steps, "batch": 256 if volume <= 8192 else 128, "learning_rate": 0.006}


def field_sizes(lattice: ScalarField) -> Sizes:
    dimensions, large = sum(extent > 1 for extent in lattice.extents), lattice.geometry.volume > 512
    context = [8] if dimensions < 2 else [32, 32] if dimensions > 2 else [24, 32] if large else [20, 24]
    colours = [8] if large or dimensions > 2 else [4]
    # Vortices make the conditionals of angles and vectors harder.
    if lattice.angular or lattice.components > 1:
        return Sizes(context, [16, 24], colours, modes=3)
    return Sizes(context, [16, 24] if large else [12, 16], colours, modes=6 if large else 4)


def field_training(volume: int, classes: int, effort: int) -> dict[str, Any]:
    steps = 100 * effort * round(max(3, volume**0.5 * max(1, classes / 60) ** 0.25))
    batch, rate = (1024, 0.02) if volume <= 512 else (256, 0.01) if volume <= 8192 else (128, 0.006)
    return {"steps": steps, "batch": batch, "learning_rate": rate, "strategies": []}
