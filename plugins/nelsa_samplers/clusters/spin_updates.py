"""Updates of discrete models with a local action."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nelsa import Local, Target
from nelsa.toolkit import Interactions, KernelUpdate, only_tells_equal
from nelsa_samplers.chains.tuning import TunedUpdate
from nelsa_samplers.clusters.spin_kernels import Action


def pair_symmetries(interactions: Interactions) -> np.ndarray:
    """Those shifts and reversals of the states that keep the bond energies, the identity included."""
    states = np.arange(len(interactions.pair))
    orders = [np.roll(base, shift) for base in (states, states[::-1]) for shift in states]
    bonds_only = replace(interactions, site=np.zeros((1, len(states))))
    return np.unique([order for order in orders if bonds_only.invariant_under(order)], axis=0).astype(
        np.uint8
    )


class SpinUpdate(TunedUpdate, KernelUpdate):
    """The base of updates that move one replica at a time, as clusters do.

    The updates of one lattice share a `cache`, so that its action is prepared once.
    """

    lattice: Local

    def __init__(self, lattice: Local, cache: dict, replicas: int, sweeps: int) -> None:
        super().__init__(lattice)
        self.sweeps, self._cache = sweeps, cache

    def encode(self, x: Tensor, target: Target) -> np.ndarray:
        return self.lattice.space.states(x).flatten(1).cpu().numpy().astype(np.uint8, "C")

    def decode(self, states: np.ndarray, rng: torch.Generator) -> Tensor:
        return self.lattice.space.from_states(super().decode(states, rng))

    def _action(self, target: Target) -> Action:
        key, action = self._cache.get("action", (None, None))
        if key != dict(target.at):
            local = self.lattice.interactions(target)
            # Unsigned indices spare the kernels a check for negative ones.
            links = (
                local.links.indptr.astype(np.uint32),
                local.links.indices.astype(np.uint32),
                local.links.data,
            )
            action = Action(
                local.site,
                local.pair,
                *links,
                pair_symmetries(local),
                0.0,
                1.0,
                np.empty(0),
                not only_tells_equal(local.pair),
            )
            self._cache["action"] = dict(target.at), action
        if target.bias is None:
            return action
        low, step, table = target.bias
        return action._replace(bias_low=low, bias_step=step, bias_table=table.cpu().numpy())
