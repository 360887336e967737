"""The default temperatures of parallel tempering."""

import math

import numpy as np

from nelsa import Lattice, Local, Target
from nelsa.toolkit import Interactions

# What changing one site of a low state costs in the hottest replica: well into the disordered phase.
HOTTEST_FLIP_COST = 2.0
# The hottest replica's factor on the action: for a field, and at most.
HOTTEST_FIELD, LEAST_HEATING = 0.5, 0.8
# A glass need be heated only a little beyond its melting. That is trusted within a factor of the flip cost's
# rule, since bonds of both signs may also hide a ferromagnet.
BEYOND_MELTING, MOST_SPARED = 0.75, 1.5
MOST_REPLICAS = 1024
COOLING_STEPS = 48


def default_hottest(lattice: Lattice) -> float:
    if not isinstance(lattice, Local):
        return HOTTEST_FIELD
    action = lattice.interactions(Target.of(lattice))
    cost = _glass_flip_cost(action) if action.is_glass else action.flip_cost
    hottest = HOTTEST_FLIP_COST / max(cost, HOTTEST_FLIP_COST / LEAST_HEATING)
    if action.is_glass:
        # The fewer neighbours a site has, the further below a tree's temperature the lattice freezes.
        margin = min(1, BEYOND_MELTING + len(action.site) / action.links.nnz)
        melted = margin * action.melting_scale()
        hottest = min(max(hottest, melted), MOST_SPARED * hottest, LEAST_HEATING)
    return hottest


def default_replicas(lattice: Lattice, hottest: float) -> int:
    """Neighbours overlap when ln(beta) differs by about 1 / sqrt(V C), with the specific heat C near 1/2."""
    return min(MOST_REPLICAS, 2 + int(-math.log(hottest) * math.sqrt(lattice.space.size / 2)))


def _glass_flip_cost(action: Interactions) -> float:
    """The mean cost of changing one site of a low state.

    The bonds of a glass cannot all be satisfied, so its cost is less than their sum, and it melts sooner.
    A low state comes from cooling the mean-field equations.
    """
    links, pair = action.links, action.pair
    bonds = links * (pair[0, 1] - pair[0, 0])
    means = np.random.default_rng(0).uniform(-1, 1, len(action.site))
    strength = np.sqrt((bonds * bonds).sum(1).mean()) / 2
    for beta in np.geomspace(0.3, 5, COOLING_STEPS) / strength:
        means = (means + np.tanh(beta * (bonds @ means) / 2)) / 2
    return float(np.ptp(action.site, axis=1).mean() + abs(bonds @ np.sign(means)).mean())
