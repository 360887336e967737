"""Default network sizes and training lengths. Lists run from the finest level to the coarser ones."""

from typing import Any, NamedTuple

from nelsa import Local, ScalarField, Target

# At these volumes a step is mostly overhead, so large batches cost little.
SMALL = range(200, 512)
SMALLEST_GROWN = 32


class Sizes(NamedTuple):
    context: list[int]
    hidden: list[int]
    colours: list[int]
    #: Disorder and frustration need this many times the usual training.
    effort: int = 1
    modes: int = 1
    #: Training begins on a lattice whose extents have been halved this many times.
    halvings: int = 0


def spin_sizes(lattice: Local) -> Sizes:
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
    if volume in SMALL:
        return Sizes([20, 24], [9, 19], [8, 8])
    if volume > 8192:
        return Sizes([28, 40, 44], [9, 15, 15], [16, 8, 8], halvings=_halvings(lattice))
    if volume > SMALL.stop and lattice.space.q == len(lattice.geometry.directions) == 2:
        # On the finest level, one hidden unit for each of the four neighbours is nearly enough.
        return Sizes([20, 32], [5, 9], [8, 4], halvings=_halvings(lattice))
    if volume <= 1024:
        return Sizes([20, 28], [11, 15], [8, 4])
    return Sizes([24, 32, 32], [11, 15, 15], [16, 8, 4])


def _halvings(lattice: Local) -> int:
    """How often a torus can be halved while its extents stay whole and large."""
    is_cold = lattice.interactions(Target.of(lattice)).is_cold
    if is_cold or not all(lattice.geometry.periodic):
        return 0
    extents = lattice.geometry.shape
    return sum(all(e % 2**k == 0 and e >= SMALLEST_GROWN << k for e in extents) for k in (1, 2, 3))


def _prefers_unequal_states(lattice: Local) -> bool:
    local = lattice.interactions(Target.of(lattice))
    return bool(local.links.sum() * (local.pair.diagonal().mean() - local.pair.mean()) > 0)


def spin_training(volume: int, classes: int, sizes: Sizes) -> dict[str, Any]:
    """Training is longer for more sites, and for more classes of site."""
    steps = 100 * sizes.effort * round(max(3, 0.7 * volume**0.5 * max(1, classes / 60) ** 0.25))
    if volume in SMALL and sizes.effort == 1:
        return {"steps": 100 * round(0.0045 * steps), "batch": 2048, "learning_rate": 0.018}
    if sizes.halvings:
        steps, batch = (steps // 2, 256) if volume <= 8192 else (steps * 3 // 4, 128)
        return {"steps": steps, "batch": batch, "learning_rate": 0.009, "grow": sizes.halvings}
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


def field_training(volume: int, classes: int, sizes: Sizes) -> dict[str, Any]:
    steps = 100 * sizes.effort * round(max(3, volume**0.5 * max(1, classes / 60) ** 0.25))
    batch, rate = (1024, 0.02) if volume <= 512 else (256, 0.01) if volume <= 8192 else (128, 0.006)
    return {"steps": steps, "batch": batch, "learning_rate": rate, "strategies": []}
