"""Metropolis updates of any model, from its whole action alone."""

import math

import numpy as np
import torch
from torch import Tensor

from nelsa import Lattice, Targets
from nelsa.toolkit import draw_seed
from nelsa_samplers.chains.tuning import Steps, TunedUpdate

# An evaluation of the action takes about as long for so many numbers as for one.
NUMBERS_AT_ONCE = 2**13
DEEPEST = 8


def depth_for(numbers: int) -> int:
    """How many variables are decided with one evaluation, when the replicas hold so many numbers."""
    return max(1, min(DEEPEST, (NUMBERS_AT_ONCE // numbers).bit_length() - 1))


class GeneralMetropolis(TunedUpdate):
    """Offers each variable a new value in turn, in a random order.

    Calls to torch cost more than small lattices do. So the action is evaluated at once for every subset of
    the next few offers, and the tests then pick their way through those.
    """

    def __init__(self, lattice: Lattice, replicas: int, sweeps: int) -> None:
        self.space, self.sweeps = lattice.space, sweeps
        limits = (1, 1) if self.space.countable else (0, 2 if self.space.compact else math.inf)
        self.steps = Steps(replicas, lattice.spread / 2, limits=limits)
        self.depth = depth_for(replicas * self.space.size)

    def move(self, x: Tensor, targets: Targets, rng: torch.Generator) -> Tensor:
        space, replicas, source = self.space, np.arange(len(x)), np.random.default_rng(draw_seed(rng))
        steps = torch.from_numpy(self.steps.values).to(x.device).view(-1, *[1] * len(space.shape))
        volume, action = math.prod(space.sites), targets.action(targets.lattice.terms(x)).cpu().numpy()
        for _ in range(self.sweeps):
            offers = space.canonical(space.propose(x, steps, rng)).reshape(len(x), volume, -1).cpu().numpy()
            state = x.reshape(offers.shape).cpu().numpy()
            for sites in np.array_split(source.permutation(volume), -(-volume // self.depth)):
                # Subset s takes the offer to sites[k] if its bit k is set.
                subsets = np.repeat(state[:, None], 2 ** len(sites), 1)
                taking = (np.arange(2 ** len(sites))[:, None] >> np.arange(len(sites))) & 1
                subsets[:, :, sites] = np.where(
                    taking[..., None], offers[:, None, sites], state[:, None, sites]
                )
                tried = torch.from_numpy(subsets[:, 1:]).to(x.device).reshape(-1, *space.shape)
                found = targets.action(targets.lattice.terms(tried)).view(len(x), -1).cpu().numpy()
                actions, chosen = np.column_stack([action, found]), np.zeros(len(x), int)
                for bit, slack in enumerate(source.standard_exponential((len(sites), len(x)))):
                    chosen += (actions[replicas, chosen + 2**bit] - actions[replicas, chosen] < slack) << bit
                state, action = subsets[replicas, chosen], actions[replicas, chosen]
                self.steps.seen += np.column_stack([np.bitwise_count(chosen), np.full(len(x), len(sites))])
            x = torch.from_numpy(state).to(x.device).view(x.shape)
        return x
