"""Finds states that p holds and a run never draws, which its weights alone cannot show.

The witnesses are states from elsewhere: images of the samples under a map, or the samples of other chains.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nelsa.checks.symmetry import symmetry_breaking
from nelsa.checks.visited import Visited, quantities
from nelsa.interfaces.estimator import Probe
from nelsa.interfaces.lattice import Target
from nelsa.statistics.jackknife import Means

FEWEST_WITNESSES = 10
# A region counts as missed if it holds this many times the weight of one independent sample, or
# this share of p.
BEYOND_CHANCE, MOST_BY_CHANCE = 25, 0.3


@dataclass
class Coverage:
    """What witnesses are compared with: the pooled samples of an estimate, at its couplings."""

    target: Target
    visited: Visited
    #: The share of p that the heaviest independent sample stands for.
    resolution: float
    #: The squared error of a mean, over the variance of its quantity.
    variance_of_means: float

    @cached_property
    def ignored(self) -> set[str]:
        """The quantities that are left to the checks of exact symmetries."""
        return symmetry_breaking(self.target)

    @property
    def chance(self) -> float:
        """The most of p that sound samples may miss by chance."""
        return min(BEYOND_CHANCE * self.resolution, MOST_BY_CHANCE)

    def outside(self, values: Means, mass: np.ndarray) -> np.ndarray:
        return self.visited.outside(values, mass, self.chance, self.ignored)


class Missed(NamedTuple):
    """States that a run lacks: their weight over that of all it has, their means, and how they were found."""

    mass: float
    means: Means
    how: str
    #: Whether the mass was measured, and not just estimated from a free energy.
    measured: bool = True
    #: The symmetry that leads to them.
    symmetry: str | None = None

    @classmethod
    def among(cls, values: Means, mass: np.ndarray, how: str, **more: object) -> Missed:
        """From the `mass` that each witness stands for, which is 0 for those that the run covers."""
        total = float(mass.sum())
        means = {name: np.tensordot(mass / (total or 1), value, 1) for name, value in values.items()}
        return cls(total, means, how, **more)  # type: ignore[arg-type]


def unreached(log_mass: np.ndarray, log_draws: np.ndarray) -> np.ndarray:
    """Marks the states with the most mass of p for each draw, which together expect less than one draw."""
    most_neglected, mask = np.argsort(log_draws - log_mass), np.zeros(len(log_mass), bool)
    mask[most_neglected] = np.logaddexp.accumulate(log_draws[most_neglected]) < 0
    return mask


def weighed_images(probe: Probe, target: Target, log_z: float) -> tuple[Means, np.ndarray]:
    """The quantities of a probe's images, and ln of the share of p that each stands for.

    An image T(x) is a draw with density q(x), so the images measure p on any set of them.
    """
    images = probe.images
    log_mass = images.log_weight(target).numpy() - log_z - math.log(len(images.log_density))
    # Without their observables, the images can be weighed but not averaged.
    return quantities(images, target, None if images.measured else {}), np.minimum(log_mass, 200)


def missed_images(probe: Probe, coverage: Coverage, log_z: float, n: int) -> Missed:
    """The images beyond the run's range, or where its `n` draws expect less than one."""
    values, log_mass = weighed_images(probe, coverage.target, log_z)
    mass = np.exp(log_mass)
    lost = coverage.outside(values, mass)
    if probe.log_q is not None:
        log_draws = (probe.log_q - probe.images.log_density).numpy() + math.log(n / len(mass))
        lost |= unreached(log_mass, log_draws)
    mass = mass * lost
    # A few images prove no more than a few large weights would, unless each alone outweighs the sample.
    witnessed = mass.sum() ** 2 >= FEWEST_WITNESSES * np.square(mass).sum() or mass.sum() > 1
    how = f"applying '{probe.symmetry}' to its samples gives"
    return Missed.among(values, mass * witnessed, how, symmetry=probe.symmetry)


def underweighted_images(probe: Probe, coverage: Coverage, log_z: float) -> Missed:
    """The weight that images show in a region which the run reaches, but too seldom.

    Cantelli's inequality bounds the run's share of the values that lie so far from its mean.
    """
    values, log_mass = weighed_images(probe, coverage.target, log_z)
    mass, visited, lacking = np.exp(log_mass), coverage.visited, np.zeros(len(log_mass))
    for name in sorted((values.keys() & visited.variance.keys()) - coverage.ignored):
        for distances in (values[name] - visited.mean[name], visited.mean[name] - values[name]):
            least = np.quantile(distances, 0.1)
            far = mass * (distances >= least)
            most_seen = visited.variance[name] / (visited.variance[name] + least**2) if least > 0 else 1
            witnessed = far.sum() ** 2 > FEWEST_WITNESSES * np.square(far).sum()
            if witnessed and far.sum() > max(2 * most_seen, most_seen + lacking.sum()):
                lacking = far * (1 - most_seen / far.sum())
    return Missed.among(values, lacking, "")
