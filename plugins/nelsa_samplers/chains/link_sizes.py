"""Defaults for chains of gauge fields, whose configurations and moves can be very large."""

from typing import Any

from nelsa import Lattice, LinkField
from nelsa.toolkit import Fold

# From so many links on, a chain is better off alone in the lanes: several would overflow the cache.
FEWEST_FOLDED_LINKS = 4096
# A default draw takes about this much work, in spins drawn: a minute of one core.
USUAL_WORK = 1.2e10
# The checks ask for 100 independent samples, so a default draw has several times as many.
FEWEST_SAMPLES, MOST_SAMPLES = 500, 100_000
MOST_STORED_BYTES = 5e8
# One sweep, in draws of a network.
SWEEP_COST = 0.15
COSTLY_SWEEPS = 50


def fills_lanes(lattice: LinkField) -> bool:
    return lattice.links.count >= FEWEST_FOLDED_LINKS and Fold(lattice.links, 8).blocks == 8


def sample_defaults(lattice: Lattice, cost: float) -> dict[str, Any]:
    """For a chain whose moves between two samples have this `cost`. Other models need none of their own."""
    if not isinstance(lattice, LinkField) or (lattice.links.dimensions == 2 and not lattice.space.element):
        return {}
    affordable = USUAL_WORK / (lattice.space.work * (cost + SWEEP_COST * lattice.measuring_sweeps))
    # A costly measurement spaces the samples so widely that each is independent.
    fewest = FEWEST_SAMPLES * (1 if lattice.measuring_sweeps > COSTLY_SWEEPS else 2)
    n, storable = max(fewest, min(affordable, MOST_SAMPLES)), MOST_STORED_BYTES / (4 * lattice.space.size)
    if storable < fewest:
        return {"n": _rounded_down(n), "configurations": False}
    return {"n": _rounded_down(min(n, storable))}


def _rounded_down(count: float) -> int:
    """To one digit."""
    unit = 10 ** (len(str(int(count))) - 1)
    return int(count) // unit * unit
