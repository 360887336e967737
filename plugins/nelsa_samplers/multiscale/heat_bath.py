"""The sites drawn last, whose conditionals are known exactly."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from nelsa import Local, LocalField, Target
from nelsa.lanes import Noise
from nelsa_samplers.buffers import constant
from nelsa_samplers.multiscale.quartic import QuarticSite, QuarticTables

# The tables of a real field cover pulls up to this many times that of typical neighbours.
PULL_MARGIN = 64


class Prepared(NamedTuple):
    """What a heat bath needs of one target."""

    #: Of each site's bonds, as (site, neighbour).
    strengths: Tensor
    #: Further numbers of each site, as (site, number, 1), and a small matrix for all sites.
    own: Tensor
    common: Tensor
    #: Rows of any length, in float64.
    tables: Tensor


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
        self.neighbours = constant(row_of[np.append(links.indices, -1)[self._entries]].astype(np.int32))
        self._cached: tuple[object, Any] = (None, None)

    @abstractmethod
    def prepare(self, target: Target) -> Prepared: ...

    @staticmethod
    @abstractmethod
    def score(family: Any, pull: Tensor, rows: Tensor, given: Prepared, noise: Noise | None) -> Tensor:
        """The log probability of `rows`, given their neighbours' `pull`. With `noise`, draws them first."""

    def redraw_failures(self, field: Tensor, log_q: Tensor, target: Target, rng: torch.Generator) -> bool:
        """Draws the sites that `score` gave up on in another way, and says whether there were any."""
        return False

    def prepared(self, target: Target) -> Prepared:
        placement = self.neighbours.device, torch.get_default_dtype()
        key = target.lattice, dict(target.at), target.scale, placement
        cached_key, cached = self._cached
        if key != cached_key:
            # A bath without sites may belong to a model that has no local action to prepare from.
            cached = self.prepare(target) if len(self.sites) else self._tensors(self.links.data)
            self._cached = key, cached
        return cached

    def pulls(self, field: Tensor, strengths: Tensor, part: slice) -> Tensor:
        summed = embedding_bag(
            self.neighbours[part], field.flatten(1), mode="sum", per_sample_weights=strengths
        )
        return summed.view(-1, *field.shape[1:])

    def _by_site(self, strengths: np.ndarray) -> np.ndarray:
        return np.append(strengths, 0)[self._entries]

    def _tensors(self, strengths: np.ndarray, own: Any = None, common: Any = None) -> Prepared:
        own = np.empty((len(self.sites), 0)) if own is None else own
        arrays = self._by_site(strengths), own[:, :, None], np.empty((0, 0)) if common is None else common
        device, dtype = self.neighbours.device, torch.get_default_dtype()
        tensors = (torch.tensor(each, dtype=dtype, device=device).contiguous() for each in arrays)
        return Prepared(*tensors, torch.empty(0, 0, dtype=torch.float64, device=device))  # type: ignore[call-arg]


class StateBath(HeatBath):
    def prepare(self, target: Target) -> Prepared:
        assert isinstance(target.lattice, Local)
        local = target.lattice.interactions(target)
        total = self._by_site(local.links.data).sum(1)
        return self._tensors(
            local.links.data, *self.family.exact_map(total, local.site[self.sites], local.pair)
        )

    @staticmethod
    def score(family: Any, pull: Tensor, rows: Tensor, given: Prepared, noise: Noise | None) -> Tensor:
        logits = family.exact_logits(pull, given.own, given.common)
        if noise:
            family.draw(logits, noise, rows)
        return family.log_prob(logits, rows)


class DirectionBath(HeatBath):
    def prepare(self, target: Target) -> Prepared:
        assert isinstance(target.lattice, LocalField)
        return self._tensors(target.scale * target.lattice.local_action(target.at).hopping * self.links.data)

    @staticmethod
    def score(family: Any, pull: Tensor, rows: Tensor, given: Prepared, noise: Noise | None) -> Tensor:
        pull, v = family.by_component(pull), family.by_component(rows)
        if noise:
            v.copy_(family.draw_towards(pull, noise))
        return family.log_density(pull, v).sum(0, dtype=torch.float64)


class QuarticBath(HeatBath):
    def _site(self, target: Target) -> QuarticSite:
        lattice, unit = target.lattice, self.family.unit
        assert isinstance(lattice, LocalField)
        local = lattice.local_action(target.at).on_sites(lattice.geometry, target.scale * unit**2)
        local, hopping = local._replace(quartic=local.quartic * unit**2), local.hopping
        strongest = PULL_MARGIN * (8 + abs(hopping) * self.neighbours.shape[1] * lattice.components**0.5)
        return QuarticSite(local, lattice.components, strongest)

    def prepare(self, target: Target) -> Prepared:
        site = self._site(target)
        common, tables = (each.to(self.neighbours.device) for each in site.tabulated())
        return self._tensors(site.action.hopping * self.links.data)._replace(common=common, tables=tables)

    @staticmethod
    def score(family: Any, pull: Tensor, rows: Tensor, given: Prepared, noise: Noise | None) -> Tensor:
        site = QuarticTables(given.common, given.tables)
        pull, v = family.by_component(pull), family.by_component(rows)
        if noise:
            v.copy_(site.draw(pull, noise))
        return site.log_prob(pull, v) - len(v) * family.copies * np.log(family.unit)

    def redraw_failures(self, field: Tensor, log_q: Tensor, target: Target, rng: torch.Generator) -> bool:
        # A CUDA graph cannot ask the host. The core sees its NaN, and goes on without the graph.
        if log_q.is_cuda and torch.cuda.is_current_stream_capturing():
            return False
        if not (len(self.sites) and log_q.isnan().any()):
            return False
        pulls = self.pulls(field, self.prepared(target).strengths, slice(None))
        pull, v = (
            self.family.by_component(each)[..., : len(log_q)] for each in (pulls, field[self.start : -2])
        )
        self._site(target).redraw_failures(pull, v, rng)
        return True
