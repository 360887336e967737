"""Defaults for chains of gauge fields, whose configurations and moves can be very large."""

from typing import Any

from nelsa import Lattice, LinkField
from nelsa.toolkit import Fold

# From so many links on, a chain is better off alone in the lanes: several would overflow the cache.
FEWEST_FOLDED_LINKS = 4096
# A default draw takes about this much work, in spins drawn: a minute of one core.
USUAL_WORK = 1.2e10
# The checks ask for 100 independent samples, so a default draw has several times as many.
FEWEST_SAMPLES, MOST_SAMPLES = 1000, 100_000
MOST_STORED_BYTES = 1e9
# One sweep, in draws of a network.
SWEEP_COST = 0.15


def fills_lanes(lattice: LinkField) -> bool:
    return lattice.links.count >= FEWEST_FOLDED_LINKS and Fold(lattice.links, 8).blocks == 8


def sample_defaults(lattice: Lattice, cost: float) -> dict[str, Any]:
    """For a chain whose moves between two samples have this `cost`. Other models need none of their own."""
    if not isinstance(lattice, LinkField) or (lattice.links.dimensions == 2 and not lattice.space.element):
        return {}
    affordable = USUAL_WORK / (lattice.space.work * (cost + SWEEP_COST * lattice.measuring_sweeps))
    counts = (digit * 10**power for power in range(6) for digit in (1, 2, 5))
    n = max(FEWEST_SAMPLES, *(each for each in counts if each <= min(affordable, MOST_SAMPLES)), 0)
    stored = 4 * lattice.space.size
    if FEWEST_SAMPLES * stored > MOST_STORED_BYTES:
        return {"n": n, "configurations": False}
    return {"n": min(n, int(MOST_STORED_BYTES / stored) // FEWEST_SAMPLES * FEWEST_SAMPLES)}
