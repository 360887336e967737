"""The configuration with the lowest energy that a run has met.

It is replaced in place, and so has no checksum. Its energy is stored too, and must follow from it.
"""

import math

import h5py
import numpy as np
from torch import Tensor

from nelsa.interfaces.lattice import Target
from nelsa.sampling.columns import Lowest
from nelsa.storage.draft import write_at

LOWEST = "lowest"
ENERGY, CONFIGURATION = f"{LOWEST}/energy", f"{LOWEST}/configuration"


def set_aside_lowest(file: h5py.File, target: Target) -> None:
    """If the model has an energy."""
    space = target.lattice.space
    if target.lattice.has_energy:
        file[ENERGY], file[CONFIGURATION] = math.inf, space.pack(space.ordered()[:1])[0]


def read_lowest(file: h5py.File, target: Target) -> Tensor | None:
    """As a batch of one."""
    if ENERGY not in file or file[ENERGY][()] == math.inf:
        return None
    return target.lattice.space.unpack(file[CONFIGURATION][:][None])


def lowest_is_intact(file: h5py.File, target: Target) -> bool:
    if (x := read_lowest(file, target)) is None:
        return True
    lattice = target.lattice
    if not lattice.space.contains(x.numpy()).all():
        return False
    energy = float(lattice.total_energy(lattice.terms(x), target.at))
    return math.isclose(energy, file[ENERGY][()], rel_tol=1e-9, abs_tol=1e-9)


class LowestWriter:
    def __init__(self, file: h5py.File, descriptor: int) -> None:
        self._descriptor, self._places = (
            descriptor,
            [file[k].id.get_offset() for k in (ENERGY, CONFIGURATION)],
        )
        self._stored = self._best = Lowest(float(file[ENERGY][()]), file[CONFIGURATION][:].tobytes())

    def add(self, lowest: Lowest) -> None:
        # Ties go to the lesser bytes, so the order of the batches does not matter.
        self._best = min(self._best, lowest)

    def write(self) -> None:
        """A kill between the writes leaves an infinite energy, which marks the configuration as missing."""
        if self._best != self._stored:
            (energy, packed), (at_energy, at_configuration) = self._best, self._places
            write_at(self._descriptor, np.array([math.inf]), at_energy)
            write_at(self._descriptor, np.frombuffer(packed, np.uint8), at_configuration)
            write_at(self._descriptor, np.array([energy]), at_energy)
            self._stored = self._best
