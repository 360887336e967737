"""The weight of a valley: a region, such as a phase or a winding sector, that a Markov chain does not leave.

The time that a stuck chain spends there says nothing of its weight, but its free energy does.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from nelsa.interfaces.lattice import Target
from nelsa.statistics.autocorrelation import integrated_time

# A small lattice needs many samples, or noise alone would look like a gap between phases.
MOST_SAMPLES, MOST_SITES = 128, 2**16
# Valleys whose entropy differs by less than this for each variable belong to one phase.
PHASE_GAP = 0.1
# The entropy of single variables misses part of the gap between two phases: a quarter, for Potts models.
ENTROPY_MARGIN = 1.5


class Valley(NamedTuple):
    """The mean action of a chain, its standard error, and the chain's `local_entropy`."""

    action: float
    error: float
    entropy: float

    @classmethod
    def of(cls, actions: np.ndarray, entropy: float) -> Self:
        error = math.sqrt(2 * integrated_time(actions) * actions.var() / len(actions))
        return cls(float(actions.mean()), error, entropy)

    def log_weight(self, other: Self, size: int, errors: float) -> float:
        """ln of this valley's weight over that of `other`, raised by so many standard `errors`.

        `size` is the number of variables. An unknown entropy counts as equal to the other's.
        """
        gap = self.entropy - other.entropy
        gain = 0 if not abs(gap) > PHASE_GAP else size * gap * (ENTROPY_MARGIN if gap > 0 else 1)
        return other.action - self.action + gain + errors * math.hypot(self.error, other.error)


def local_entropy(target: Target, x: Tensor) -> float:
    """The entropy of one variable given all others, up to a constant. It is NaN if it cannot be found."""
    lattice = target.lattice
    x = x[:: -(-len(x) // min(MOST_SAMPLES, max(1, MOST_SITES // lattice.space.size)))]
    return lattice.site_entropy(x, target)
