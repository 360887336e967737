"""Weighs the two phases of a first-order transition, between which no short chain tunnels.

Each phase's ln Z comes from thermodynamic integration along its own metastable branch: the disordered one
from infinite temperature, and the ordered one from zero temperature.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nelsa.checks.valleys import PHASE_GAP, Valley, local_entropy
from nelsa.checks.visited import SAME_LEVEL
from nelsa.interfaces.estimator import Chunk, Phases
from nelsa.interfaces.lattice import Target
from nelsa.runtime import interrupts
from nelsa.sampling.chains import Chain, MarkovChain, fitting_chains

# A phase is metastable if one of so many chains settles, and then stays in it, for so many samples.
TRIALS, SETTLING, STAYING = 3, 8, 32
NODES = 16
# Each node takes so many strides. A chain that has left its phase in one is put back.
STRIDES, SHORTEST_STRIDE, LONGEST_STRIDE = 4, 32, 512
KEPT_OF_EACH_PHASE = 64
# Short stretches understate their errors. Over many seeds, the scatter was up to twice as large.
ERROR_FACTOR = 2
# Measuring a sample, and scoring it by a network, in draws of a network.
WORK_OF_MEASURING = 2


def weigh_phases(target: Target, draws: float, rng: torch.Generator) -> Phases | None:
    """With the work of so many draws of a network. None if that is too little, or there is one phase."""
    if not target.lattice.space.countable:
        return None
    # The chains in lanes are local, while a cheaper one may flip clusters.
    sampler = min(fitting_chains(target.lattice), key=lambda chain: not chain.in_lanes)
    stride = min(
        int(draws / (sampler.sample_cost + WORK_OF_MEASURING) / (2 * (NODES + 1) * STRIDES)), LONGEST_STRIDE
    )
    if 2 * stride < SHORTEST_STRIDE:
        return None
    return PhaseFinder(sampler, target, max(stride, SHORTEST_STRIDE), rng).find()


class PhaseFinder:
    """`sampler` must make local updates, which leave a phase only by nucleation."""

    def __init__(self, sampler: MarkovChain, target: Target, stride: int, rng: torch.Generator) -> None:
        self.sampler, self.target, self.rng, self.space = sampler, target, rng, target.lattice.space
        self.stride = stride

    def find(self) -> Phases | None:
        """None unless a uniform and a disordered phase both last at the target's couplings."""
        random = self.space.random(TRIALS, self.rng)
        uniform = self.space.ordered().to(random.device)
        actions = self._action(uniform)
        ground, ground_action = uniform[actions.argmin()], actions.min()
        cold = min((self._trial(ground) for _ in range(TRIALS)), key=lambda x: self._action(x).mean())
        hot = max((self._trial(start) for start in random), key=lambda x: self._action(x).mean())
        low, high = self._action(cold), self._action(hot)
        divide = (low.mean() + high.mean()) / 2
        if not low.max() < divide < high.min() or low.min() < ground_action - SAME_LEVEL:
            return None
        if not local_entropy(self.target, hot) - local_entropy(self.target, cold) >= PHASE_GAP:
            return None
        nodes, weights = np.polynomial.legendre.leggauss(NODES)
        nodes, weights = (nodes + 1) / 2, weights / 2
        # d ln Z / ds = -<S> for the weight exp(-s S). The ordered branch is integrated over 1 / s.
        hot_means, hot_errors, hot = self._branch(random[0], nodes, divide, 1)
        cold_means, cold_errors, cold = self._branch(ground, 1 / nodes, divide, -1)
        # The ordered branch must end in the uniform state, as it does not in a glass.
        if cold_means.min() < ground_action - SAME_LEVEL:
            return None
        degeneracy = (actions < ground_action + SAME_LEVEL).sum()
        log_cold = math.log(degeneracy) - ground_action + (weights / nodes**2) @ (cold_means - ground_action)
        log_hot = self.space.log_volume - weights @ hot_means
        error = ERROR_FACTOR * math.hypot(*(weights * hot_errors), *(weights / nodes**2 * cold_errors))
        samples = Chunk.of(self.target, torch.cat([cold, hot]))
        return Phases(samples, float(divide), float(log_cold - log_hot), error)

    def _action(self, x: Tensor) -> np.ndarray:
        return self.target.action(self.target.lattice.terms(x)).cpu().numpy()

    def _trial(self, start: Tensor) -> Tensor:
        return Chain(self.sampler, start).advance(SETTLING + STAYING, self.target, self.rng)[SETTLING:]

    def _branch(
        self, start: Tensor, scales: np.ndarray, divide: float, side: int
    ) -> tuple[np.ndarray, np.ndarray, Tensor]:
        """<S> with its error at each scale, and samples at the scale 1, all on one `side` of the `divide`."""
        found, chain = [], Chain(self.sampler, start)
        for scale in (*scales, 1.0):
            kept, actions = [start[None]], [self._action(start[None])]
            for _ in range(STRIDES):
                interrupts.check()
                x = chain.advance(self.stride, replace(self.target, scale=float(scale)), self.rng)
                action = self._action(x)
                count = int(np.logical_and.accumulate(side * (action - divide) > 0).sum())
                kept, actions = [*kept, x[:count]], [*actions, action[:count]]
                start = x[count // 2] if count else start
                chain = chain if count == self.stride else Chain(self.sampler, start)
            found.append(Valley.of(np.concatenate(actions), math.nan))
        means, errors, _ = np.array(found[:-1]).T
        last = torch.cat(kept)
        return means, errors, last[torch.linspace(0, len(last) - 1, KEPT_OF_EACH_PHASE).long()]
