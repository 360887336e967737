"""Hybrid Monte Carlo of SU(N) links, with the plaquettes' force in vector lanes."""

import math

import numpy as np
import torch
from torch import Tensor

from nelsa import LinkField, Target, Targets
from nelsa.toolkit import LinkTiles, draw_seed
from nelsa_samplers.chains.field_updates import with_random_symmetry
from nelsa_samplers.chains.hybrid import MOST_STEPS, tuned_steps
from nelsa_samplers.chains.tuning import TunedUpdate


def usual_steps(lattice: LinkField) -> float:
    """The error of the energy grows as the fourth power of the step, and as the volume."""
    return 3 * lattice.links.count**0.25


class LinkHybrid(TunedUpdate):
    """The motion is in float32, and the energies of its test are summed in float64.

    Each move ends with a random element of the centre, so that a deconfined field visits all of its phases.
    """

    def __init__(
        self, lattice: LinkField, trajectories: int, length: float, step_size: float | None, replicas: int
    ) -> None:
        self.lattice, self.trajectories, self.length = lattice, trajectories, length
        self.tiles = LinkTiles.of(lattice.links, lattice.space.element[0])
        self.steps = tuned_steps(replicas, length, step_size, usual_steps(lattice))
        self._strengths: tuple[object, np.ndarray] = None, np.empty(0)

    def adapt(self, gain: float, copies: int) -> bool:
        # The acceptance falls steeply with the step.
        return super().adapt(gain / 2, copies)

    def move(self, x: Tensor, targets: Targets, rng: torch.Generator) -> Tensor:
        x = x.float().clone()
        for rows, target in targets.families:
            for _ in range(self.trajectories):
                self._trajectory(x[rows], target, targets.scales[rows], rows, rng)
        return with_random_symmetry(x, self.lattice, rng).double()

    def _trajectory(
        self, x: Tensor, target: Target, scales: np.ndarray, rows: slice, rng: torch.Generator
    ) -> None:
        tiles, source, n = self.tiles, np.random.default_rng(draw_seed(rng)), len(x)
        if self._strengths[0] != dict(target.at):
            self._strengths = dict(target.at), tiles.strengths(self.lattice.plaquette_couplings(target.at))
        steps = self.steps.values[rows]
        # Trajectories of one length would bring some modes back to where they began.
        count = 1 + int(
            (0.5 + source.random()) * (min(MOST_STEPS, math.ceil(self.length / steps.min())) - 0.5)
        )
        stages = np.ones((count + 1, 3, n))
        stages[:, 1:] = steps * (0.8 + 0.4 * source.random())
        stages[:, 1] *= scales
        stages[[0, -1], 1] /= 2
        stages[-1, 2] = 0
        links = tiles.tiled(x)
        momenta = tiles.momenta(links, rng)

        def energy(y: Tensor) -> np.ndarray:
            action = target.action(self.lattice.terms(y)).cpu().numpy()
            return scales * action + tiles.overlaps(momenta, momenta)[:n].numpy() / 2

        before = energy(x)
        tiles.integrate(links, momenta, self._strengths[1], stages)
        reached = tiles.untiled(links, n).to(x.device)
        # A trajectory that blew up gives NaN, and is refused.
        chance = np.nan_to_num(np.exp(np.minimum(before - energy(reached), 0)))
        self.steps.seen[rows] += np.column_stack([chance, np.ones(n)])
        accepted = torch.from_numpy(source.random(n) < chance).to(x.device)
        x[accepted] = reached[accepted]
