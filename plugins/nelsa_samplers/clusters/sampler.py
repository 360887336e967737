"""The sampler `wolff`."""

from functools import cache, partial
from typing import Any

import numpy as np

from nelsa import InputError, Local, LocalField, Target
from nelsa_samplers.chains.samplers import BundledChain, Sweeps, Thermalization, _bond_factor
from nelsa_samplers.clusters.embedded import FieldTiles
from nelsa_samplers.clusters.fields import FieldClusters
from nelsa_samplers.clusters.grids import GridFieldClusters, GridSpinClusters
from nelsa_samplers.clusters.spins import SpinClusters
from nelsa_samplers.clusters.tiles import has_tiles, tiled


class Wolff(BundledChain):
    """Single-cluster updates (Wolff, Phys. Rev. Lett. 62, 361). A field enters through a Metropolis test.

    On a grid with a few kinds of bond and no field, clusters grow 64 sites at a time. With frustrated bonds
    the updates are right, but slow to mix. Clock spins and continuous fields are reflected along a random
    axis, and real fields also get local sweeps (Brower and Tamayo, Phys. Rev. Lett. 62, 1087).
    """

    def __init__(
        self, lattice: Local | LocalField, *, sweeps: Sweeps = 1, thermalization: Thermalization = None
    ) -> None:
        make: Any
        geometry, on_grid = lattice.geometry, has_tiles(lattice.geometry)
        if isinstance(lattice, LocalField):
            layout = cache(partial(FieldTiles.of, geometry))
            make = partial(GridFieldClusters, lattice, layout) if on_grid else partial(FieldClusters, lattice)
            super().__init__(partial(make, sweeps=sweeps), thermalization, 1.5 * sweeps)
            return
        tiles = cache(partial(tiled, geometry))
        make = partial(GridSpinClusters, lattice, tiles) if on_grid else partial(SpinClusters, lattice)
        cost = 1 if on_grid and not np.ptp(lattice.local_action(lattice.couplings).site, axis=-1).any() else 3
        super().__init__(
            partial(make, {}, sweeps=sweeps), thermalization, cost * sweeps * _bond_factor(lattice)
        )
        pair = lattice.interactions(Target.of(lattice)).pair
        if not np.array_equal(pair, np.roll(pair, 1, (0, 1))):
            raise InputError(
                "'wolff' needs bond energies that depend only on the difference of two states round a "
                "circle, as in the Ising, Potts and clock models. These would fit: metropolis, tempering."
            )
