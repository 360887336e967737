"""Recognises a first-order transition by the two peaks of the energy's distribution."""

from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nelsa.statistics.notation import with_error
from nelsa.studies.scaling.curves import Curve

# The kurtosis is 3 for a Gaussian and 1 for two sharp peaks. The square lattice's Potts model has a
# continuous transition up to q = 4, whose least kurtosis is above 2.2 from L = 12 on. At q = 5 it is 2.0.
TWO_PEAKS = 2.1
CLEAR = 3


class Dip(NamedTuple):
    """The least kurtosis of one size."""

    size: int
    coupling: float
    value: float
    error: float

    @classmethod
    def of(cls, curve: Curve) -> Dip:
        couplings = np.concatenate([each.couplings for each in curve.segments])
        rows = np.hstack([each.rows for each in curve.segments])
        errors = np.linalg.norm(rows[1:], axis=0)
        place = np.argmin(rows[0] + CLEAR * errors)
        return cls(curve.size, couplings[place], rows[0, place], errors[place])

    def exceeds(self, other: Dip) -> bool:
        return self.value - other.value > CLEAR * np.hypot(self.error, other.error)


def coexistence(kurtosis: Mapping[int, Curve], complete: Collection[int], coupling: str) -> str | None:
    """The evidence for two coexisting phases, if there is any.

    Large lattices seldom tunnel between them, so only the `complete` sizes, which have no gap and no withheld
    point, can show that the two peaks of a smaller one merge.
    """
    dips = list(map(Dip.of, kurtosis.values()))
    split = [each for each in dips if each.value + CLEAR * each.error < TWO_PEAKS]
    if not split:
        return None
    last = split[-1]
    following = dict(pairwise(dips)).get(last)
    if following and following.size in complete and following.exceeds(last):
        return None
    if last.exceeds(split[0]) and last.value > TWO_PEAKS - 0.2:
        return None
    return (
        f"The transition is first order: near {coupling} = {last.coupling:.4g}, the energy of L = "
        f"{last.size} has two peaks, with a kurtosis of {with_error(last.value, last.error)}. It has no "
        "critical exponents."
    )
