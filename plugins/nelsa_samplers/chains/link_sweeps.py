"""Sweeps of SU(N) links. Many replicas fill the lanes, and so do the blocks of a lone one."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nelsa import LinkField, Target, Targets
from nelsa.lanes import width
from nelsa.toolkit import SPARE_SLOTS, Fold, LinkLayout, Program, Stretch, TiledReplicas
from nelsa_samplers.chains.link_rules import LinkRule
from nelsa_samplers.chains.sweeps import LONGEST_TURN, ContinuousSweeps, Schedule
from nelsa_samplers.chains.tuning import Steps


class LinkSweeps(ContinuousSweeps):
    lattice: LinkField

    def __init__(self, lattice: LinkField, schedule: Schedule, cache: dict, replicas: int) -> None:
        super().__init__(lattice, schedule, cache, replicas)
        self.N = N = lattice.space.element[0]
        self.numbers = LinkLayout(N, 1, False).numbers
        self.steps = Steps(replicas, 1, limits=(1, 1) if schedule.heat_bath else (0, LONGEST_TURN))
        self.offers = schedule.sweeps * lattice.links.count * math.comb(N, 2)

    @cached_property
    def fold(self) -> Fold:
        return Fold(self.lattice.links, min(8, width()))

    def _program(self, target: Target, fold: Fold | None = None) -> Program:
        links, lanes = self.lattice.links, min(8, width()) if fold else 1
        if (key := ("links", lanes)) not in self._cache:
            fold = fold or Fold(links, 1)
            # In the order of the sites, the links of a staple are still in the cache.
            order = np.arange(fold.inner.count, dtype=np.int32).reshape(links.dimensions, -1).T.ravel()
            self._cache[key] = order, *fold.staple_tables(links, lanes), fold.turns(lanes)
        order, places, closed, turns = self._cache[key]
        strengths = (self.lattice.plaquette_couplings(target.at) / self.N).astype(np.float32)[closed]
        rule = LinkRule(LinkLayout(self.N, lanes, lanes > 1), links.dimensions, self.schedule.heat_bath)
        return Program(rule, (order, places, strengths, turns, np.array(self.schedule[1:], np.int32)))

    def encode(self, x: Tensor) -> np.ndarray:
        by_link = x.reshape(len(x), self.lattice.links.count, -1)[..., : self.numbers]
        return by_link.float().flatten(1).cpu().numpy()

    def decode(self, states: np.ndarray) -> Tensor:
        numbers = torch.from_numpy(states).reshape(-1, self.numbers)
        return LinkLayout(self.N, 1, False).whole(numbers).reshape(-1, *self.lattice.space.shape)

    def walk(
        self, x: Tensor, targets: Targets, stretch: Stretch, rng: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        if len(x) > 1 or self.fold.blocks == 1:
            return super().walk(x, targets, stretch, rng)
        fold, alone = self.fold, np.ones(self.fold.blocks)
        blocks = np.pad(
            self.encode(x).reshape(-1, self.numbers)[fold.links], [(0, 0), (0, SPARE_SLOTS), (0, 0)]
        )
        replicas = TiledReplicas(
            blocks.reshape(fold.blocks, -1), alone * targets.scales, alone * self.steps.values, fold.blocks
        )
        target = targets.families[0][1]
        if self._cache.get("folded", (None,))[0] != dict(target.at):
            self._cache["folded"] = dict(target.at), self._program(target, fold)
        record = replicas.run([self._cache["folded"][1]], stretch, rng)
        self.observe(slice(0, 1), replicas.accepted.sum(keepdims=True) / (stretch.n * stretch.spacing))
        by_block = record.reshape(fold.blocks, stretch.n, -1, self.numbers)[:, :, :-SPARE_SLOTS]
        states = np.empty((stretch.n, self.lattice.links.count, self.numbers), np.float32)
        states[:, fold.links] = by_block.swapaxes(0, 1)
        samples = self.decode(states).to(x.device)
        return samples[-1:].double(), self.samples(samples, rng)
