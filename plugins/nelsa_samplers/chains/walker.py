"""Drives the compiled updates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nelsa import Local, Target, Walker
from nelsa.toolkit import Interactions, draw_seed
from nelsa_samplers.chains import kernels
from nelsa_samplers.chains.random import new_stream

TUNING_ROUNDS, SAMPLES_PER_ROUND = 12, 16


def pair_symmetries(interactions: Interactions) -> np.ndarray:
    """Those shifts and reversals of the states that keep the bond energies, the identity included."""
    states = np.arange(len(interactions.pair))
    orders = [np.roll(base, shift) for base in (states, states[::-1]) for shift in states]
    bonds_only = replace(interactions, site=np.zeros((1, len(states))))
    return np.unique([order for order in orders if bonds_only.invariant_under(order)], axis=0).astype(
        np.uint8
    )


class CompiledWalker(Walker):
    """Replicas at the target's action times `ladder`, of which the first is recorded.

    With `cluster_sweeps`, cluster flips cover about that many lattices between samples. Walkers of one
    lattice may share a `cache`, so that its action is prepared once.
    """

    remembered = ("replicas", "clusters", "_cluster_sizes")

    def __init__(
        self,
        lattice: Local,
        start: Tensor,
        sweeps: int = 0,
        cluster_sweeps: float = 0,
        ladder: Sequence[float] = (1.0,),
        cache: dict | None = None,
    ) -> None:
        self.space, self.device = lattice.space, start.device
        self.sweeps, self.cluster_sweeps = sweeps, cluster_sweeps
        self._covering, self.ladder = float(cluster_sweeps * self.space.size), np.array(ladder)
        states = self.space.states(start).flatten().cpu().numpy().astype(np.uint8)
        self.replicas = np.tile(states, (len(ladder), 1))
        self.clusters = np.full(len(ladder), int(cluster_sweeps > 0))
        self._cluster_sizes = np.ones(len(ladder))
        self._cache = {} if cache is None else cache

    def _action(self, target: Target) -> kernels.Action:
        key, action = self._cache.get("action", (None, None))
        if key != dict(target.at):
            assert isinstance(target.lattice, Local)
            local = target.lattice.interactions(Target(target.lattice, target.at))
            # Unsigned indices spare the kernels a check for negative ones.
            indices = local.links.indptr.astype(np.uint32), local.links.indices.astype(np.uint32)
            no_bias = 0.0, 1.0, np.empty(0)
            action = kernels.Action(
                local.site, local.pair, *indices, local.links.data, pair_symmetries(local), *no_bias
            )
            self._cache["action"] = dict(target.at), action
        if target.bias is None:
            return action
        low, step, table = target.bias
        return action._replace(bias_low=low, bias_step=step, bias_table=table.cpu().numpy())

    def _configurations(self, states: np.ndarray) -> Tensor:
        return self.space.from_states(torch.from_numpy(states).to(self.device)).view(-1, *self.space.shape)

    def advance(self, n: int, target: Target, rng: torch.Generator) -> Tensor:
        action, lattice = self._action(target), target.lattice
        if target.bias is None:
            values = np.array([kernels.total(action, states) for states in self.replicas])
        else:
            # The bias takes the lattice's action, which may differ from the local one by a constant.
            values = (
                lattice.action(lattice.terms(self._configurations(self.replicas)), target.at).cpu().numpy()
            )
        stream = new_stream(draw_seed(rng))
        record = np.empty((n, self.space.size), np.uint8)
        scales = target.scale * self.ladder
        grown = kernels.advance(
            action, self.replicas, values, scales, self.sweeps, self.clusters, self._covering, record, stream
        )
        self._cluster_sizes = grown / (max(1, n) * (self.clusters + 0.5))
        return self._configurations(record)

    def tune(self, target: Target, rng: torch.Generator) -> None:
        # The count is fixed for sampling: stopping at a covered volume would favour large clusters.
        for _ in range(TUNING_ROUNDS if self.cluster_sweeps else 0):
            former = self.clusters.copy()
            self.advance(SAMPLES_PER_ROUND, target, rng)
            self.clusters = np.maximum(1, (self._covering / np.maximum(1, self._cluster_sizes)).astype(int))
            # After a random start the clusters keep growing, and so many of them would waste time for good.
            if (self.clusters <= 2 * former).all() and (former <= 1.25 * self.clusters + 1).all():
                return
