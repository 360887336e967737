"""The sites drawn last, whose conditionals are known exactly."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from nelsa import Local, LocalField, Target
from nelsa.toolkit import draw_seed
from nelsa_samplers.autoregressive.conditionals import StateConditional
from nelsa_samplers.autoregressive.mixtures import Mixture, draw_von_mises, log_von_mises
from nelsa_samplers.buffers import constant
from nelsa_samplers.multiscale.network import floats_at_once
from nelsa_samplers.multiscale.quartic import QuarticSite

# The tables of a real field cover pulls up to this many times that of typical neighbours.
PULL_MARGIN = 64

Rng = torch.Generator | None


class HeatBath(nn.Module, ABC):
    """Sites with no bond among them, so that each depends on earlier sites alone.

    A site's *pull* is the sum of its neighbours' features, each times the strength of its bond.
    """

    def __init__(self, links: sparse.csr_array, sites: np.ndarray, row_of: np.ndarray, family: Any) -> None:
        super().__init__()
        self.sites, self.family, self.links = sites, family, links
        self.start = links.shape[0] - len(sites)
        degrees = np.diff(links.indptr)[sites]
        slots = np.arange(degrees.max(initial=1))
        # Index -1 pads: it reads an appended zero strength, and the field's row of zeros.
        self._entries = np.where(slots < degrees[:, None], links.indptr[sites, None] + slots, -1)
        self.neighbours = constant(row_of[np.append(links.indices, -1)[self._entries]])
        self._cached: tuple[object, Any] = (None, None)

    @abstractmethod
    def prepare(self, target: Target) -> tuple[np.ndarray, Any]:
        """The strengths of the links, and whatever else `score` needs."""

    @abstractmethod
    def score(self, pull: Tensor, rows: Tensor, part: slice, prepared: Any, rng: Rng) -> Tensor:
        """The log probability of `rows`, given their neighbours' `pull`. With `rng`, draws them first."""

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.neighbours.device, torch.get_default_dtype())

    def by_site(self, strengths: np.ndarray) -> np.ndarray:
        return np.append(strengths, 0)[self._entries]

    def log_probs(self, field: Tensor, target: Target, rng: Rng = None) -> Iterator[Tensor]:
        """The log probabilities of as many sites at a time as fit the cache. `rng` draws them first."""
        if not len(self.sites):
            return
        key = (target.lattice, dict(target.at), target.scale, field.device)
        cached_key, cached = self._cached
        if key != cached_key:
            strengths, prepared = self.prepare(target)
            self._cached = key, (cached := (self.tensor(self.by_site(strengths)), prepared))
        strength, prepared = cached
        most = max(1, floats_at_once(field.device) // (self.neighbours.shape[1] * field[0].numel()))
        rows, flat = field[self.start : self.start + len(self.sites)], field.flatten(1)
        for first in range(0, len(self.sites), most):
            part = slice(first, first + most)
            pull = embedding_bag(self.neighbours[part], flat, mode="sum", per_sample_weights=strength[part])
            yield self.score(pull.view_as(rows[part]), rows[part], part, prepared, rng)


class StateBath(HeatBath):
    family: StateConditional

    def prepare(self, target: Target) -> tuple[np.ndarray, Any]:
        assert isinstance(target.lattice, Local)
        local = target.lattice.interactions(target)
        arrays = self.by_site(local.links.data).sum(1), local.site[self.sites], local.pair
        return local.links.data, tuple(map(self.tensor, arrays))

    def score(self, pull: Tensor, rows: Tensor, part: slice, prepared: Any, rng: Rng) -> Tensor:
        total, site, pair = prepared
        logits = self.family.heat_bath(pull, total[part], site[part], pair)
        if rng is not None:
            self.family.choose(logits, self.family.noise(len(rows), logits.shape[2], rng), rows)
        return self.family.log_prob(logits, rows)


class AngleBath(HeatBath):
    family: Mixture

    def prepare(self, target: Target) -> tuple[np.ndarray, Any]:
        assert isinstance(target.lattice, LocalField)
        return target.scale * target.lattice.local_action(target.at).hopping * self.links.data, None

    def score(self, pull: Tensor, rows: Tensor, part: slice, prepared: Any, rng: Rng) -> Tensor:
        pull = self.family.by_component(pull)
        if rng is not None:
            rows.copy_(self.family.encode(draw_von_mises(pull, np.random.default_rng(draw_seed(rng)))))
        return log_von_mises(pull, self.family.by_component(rows)).sum(0, dtype=torch.float64)


class QuarticBath(HeatBath):
    family: Mixture

    def prepare(self, target: Target) -> tuple[np.ndarray, Any]:
        lattice, unit = target.lattice, self.family.unit
        assert isinstance(lattice, LocalField)
        local = lattice.local_action(target.at).on_sites(lattice.geometry, target.scale * unit**2)
        local, hopping = local._replace(quartic=local.quartic * unit**2), local.hopping
        strongest = PULL_MARGIN * (8 + abs(hopping) * self.neighbours.shape[1] * lattice.components**0.5)
        site = QuarticSite(local, lattice.components, strongest, self.neighbours.device)
        return hopping * self.links.data, site

    def score(self, pull: Tensor, rows: Tensor, part: slice, prepared: Any, rng: Rng) -> Tensor:
        pull, v = self.family.by_component(pull), self.family.by_component(rows)
        if rng is not None:
            v.copy_(prepared.draw(pull, rng))
        return prepared.log_prob(pull, v) - v[..., 0].numel() * np.log(self.family.unit)
