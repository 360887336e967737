"""Default network sizes and training lengths. Lists run from the finest level to the coarser ones."""

import math
from typing import Any, NamedTuple

import numpy as np

from nelsa import Geometry, Local, ScalarField, Target

# At these volumes a step is mostly overhead, so large batches cost little.
SMALL = range(200, 512)
SMALLEST_GROWN = 16
# Beyond this many sites, the errors of the conditionals add up so far that accuracy beats speed.
LARGE = 8192
# The default training of two-state spins on large square lattices, on the reference machine.
SECONDS_BY_VOLUME = {LARGE: 80, 128**2: 130, 256**2: 330, 512**2: 450, 1024**2: 900}
# Each doubling of such a lattice leaves less to learn, and makes a step dearer.
FALLING_SHARES = (1, 1 / 2, 1 / 3, 1 / 4, 1 / 8, 1 / 16)


class Sizes(NamedTuple):
    context: list[int]
    hidden: list[int]
    colours: list[int]
    #: Disorder and frustration need this many times the usual training.
    effort: int = 1
    modes: int = 1
    #: Training begins on a lattice whose extents have been halved this many times.
    halvings: int = 0
    #: If set, the default training is as large as that which takes so long on the reference machine.
    seconds: float | None = None
    #: From so many sites on, a grown network learns from translated copies of its draws.
    shifted_from: float = math.inf
    step_shares: tuple[float, ...] = (1,)

    def gradient(self, volume: int) -> str:
        return "shifted" if self.halvings and volume >= self.shifted_from else "reinforce"


def spin_sizes(lattice: Local, timed: bool) -> Sizes:
    """A `timed` training gets the most accurate network. Otherwise it is also to be quick to draw."""
    volume = lattice.geometry.volume
    dimensions = sum(extent > 1 for extent in lattice.extents)
    if len(lattice.geometry.bonds) > 8 * volume and not lattice.geometry.directions:
        return Sizes([min(volume, 256)], [7], [1], effort=4)
    if not lattice.homogeneous and (dimensions > 1 or not lattice.geometry.directions):
        return Sizes([32], [15], [16], effort=4)
    if _is_frustrated(lattice):
        return Sizes([28, 28], [31, 31], [4], effort=4)
    if dimensions < 2 and len(lattice.geometry.pattern) <= len(lattice.extents):
        return Sizes([4], [3], [1])
    if dimensions > 2:
        return Sizes([56, 56], [9, 11], [8, 8])
    is_cold = lattice.interactions(Target.of(lattice)).is_cold
    halvings = 0 if is_cold else _halvings(lattice.geometry)
    square = lattice.space.q == len(lattice.geometry.pattern) == 2
    if square and volume > LARGE and halvings:
        usual = float(np.interp(volume, list(SECONDS_BY_VOLUME), list(SECONDS_BY_VOLUME.values())))
        # A level can be frozen, once it is trained, only if it has a network of its own.
        coarser = max(1, halvings - 2)
        context, hidden = [20, 26, 34, *[38] * coarser], [9, 13, 17, *[17] * coarser]
        return Sizes(context, hidden, [8], halvings=halvings, seconds=usual, step_shares=FALLING_SHARES)
    if square and halvings:
        # On the finest level, one hidden unit for each of the four neighbours is nearly enough.
        context, hidden = ([20, 28, 34], [8, 14, 17]) if timed else ([20, 24, 32], [5, 8, 14])
        return Sizes(context[: halvings + 1], hidden[: halvings + 1], [8], halvings=halvings)
    if square and volume in SMALL and not is_cold:
        return Sizes([20, 28], [14, 20], [8]) if timed else Sizes([20, 24], [5, 8], [8])
    if volume in SMALL:
        return Sizes([20, 24], [9, 19], [8, 8])
    if volume > LARGE:
        return Sizes([28, 40, 44], [9, 15, 15], [16, 8, 8], halvings=halvings)
    if volume <= 1024:
        return Sizes([20, 28], [11, 15], [8, 4])
    return Sizes([24, 32, 32], [11, 15, 15], [16, 8, 4])


def _halvings(geometry: Geometry) -> int:
    """How often a two-dimensional torus can be halved while its extents stay whole and large."""
    if geometry.boundaries != (1, 1):
        return 0
    return sum(all(e % 2**k == 0 and e >= SMALLEST_GROWN << k for e in geometry.extents) for k in range(1, 9))


def _is_frustrated(lattice: Local) -> bool:
    """Whether some bonds prefer unequal states, on a grid with more bonds than a cubic one."""
    geometry, action = lattice.geometry, lattice.local_action(lattice.couplings)
    if len(geometry.pattern) <= len(geometry.extents) * geometry.cell_size:
        return False
    costs = np.broadcast_to(action.strength, len(geometry.bonds)) * (
        action.pair.diagonal().mean() - action.pair.mean()
    )
    return any(costs[rows].sum() > 0 for rows in geometry.rows)


def spin_training(volume: int, classes: int, sizes: Sizes) -> dict[str, Any]:
    """Training is longer for more sites, and for more classes of site."""
    steps = 100 * sizes.effort * round(max(3, 0.7 * volume**0.5 * max(1, classes / 60) ** 0.25))
    if volume in SMALL and sizes.effort == 1:
        return {"steps": 100 * round(0.0045 * steps), "batch": 2048, "learning_rate": 0.018}
    if sizes.halvings:
        steps, batch = (800, 384 if volume <= 2048 else 256) if volume <= LARGE else (3000, 128)
        return {"steps": steps, "batch": batch, "learning_rate": 0.016, "grow": sizes.halvings}
    if volume <= 1024:
        return {"steps": steps, "batch": 512, "learning_rate": 0.01}
    return {"steps": steps, "batch": 256 if volume <= LARGE else 128, "learning_rate": 0.006}


def field_sizes(lattice: ScalarField) -> Sizes:
    dimensions, large = sum(extent > 1 for extent in lattice.extents), lattice.geometry.volume > 512
    context = [8, 8] if dimensions < 2 else [32, 32] if dimensions > 2 else [24, 32] if large else [20, 24]
    colours = [8] if large or dimensions > 2 else [4]
    # Vortices make the conditionals of angles and vectors harder.
    sizes = Sizes(context, [17, 23], colours, modes=6, halvings=_halvings(lattice.geometry))
    if not lattice.homogeneous:
        sizes = sizes._replace(effort=2, halvings=0)
    if lattice.angular or lattice.components > 1:
        return sizes._replace(modes=5 if lattice.angular else 3)
    if large and sizes.halvings:
        return sizes._replace(seconds=min(160 * (lattice.geometry.volume / 32**2) ** 0.75, 1650))
    is_easy = dimensions < 3 and lattice.homogeneous
    return sizes if large else sizes._replace(hidden=[8, 14] if is_easy else [11, 17])


def field_training(volume: int, classes: int, sizes: Sizes) -> dict[str, Any]:
    steps = 100 * sizes.effort * round(max(3, volume**0.5 * max(1, classes / 60) ** 0.25))
    batch, rate = (1024, 0.02) if volume <= 512 else (256, 0.01) if volume <= LARGE else (128, 0.006)
    usual = {"steps": steps, "batch": batch, "learning_rate": rate, "strategies": []}
    return usual | ({"steps": 2000, "learning_rate": 0.016, "grow": sizes.halvings} if sizes.halvings else {})
