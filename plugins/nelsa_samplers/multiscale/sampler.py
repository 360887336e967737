"""The coarse-to-fine sampler."""

from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from nelsa import Density, Draw, Local, Target, require_memory
from nelsa_samplers.multiscale.conditionals import conditional_for
from nelsa_samplers.multiscale.heat_bath import HeatBath
from nelsa_samplers.multiscale.layout import plan
from nelsa_samplers.multiscale.network import BandNetworks
from nelsa_samplers.multiscale.sizes import default_sizes, default_training

Count = Annotated[int, Field(ge=1, le=1024)]
BY_LEVEL = "; one number, or a list from the finest level to the coarser ones"
ContextSizes = Annotated[
    Count | list[Count] | None, Field(description="Earlier sites that each one sees" + BY_LEVEL)
]
HiddenSizes = Annotated[Count | list[Count] | None, Field(description="Hidden units" + BY_LEVEL)]
Colours = Annotated[Count | list[Count] | None, Field(description="Stages for each sublattice" + BY_LEVEL)]
Symmetric = Annotated[bool, Field(description="Build in the action's symmetry between states")]
ExactLast = Annotated[bool, Field(description="Draw an independent set of sites last, exactly")]


class Multiscale(Density):
    """Draws the lattice coarse to fine, each site from a small network over its nearest known sites.

    Given a coarser sublattice, the next is only locally correlated, even at a critical point. So whole
    sublattices are drawn at once, at a cost of O(V) in O(log V) steps. The idea is that of hierarchical
    autoregressive networks (Bialas, Korcyl and Stebel, arXiv:2203.10989), RiGCS and arXiv:2604.10209.
    """

    concurrent = True
    site_rows: Tensor
    row_sites: Tensor

    def __init__(
        self,
        lattice: Local,
        *,
        context: ContextSizes = None,
        hidden: HiddenSizes = None,
        colours: Colours = None,
        symmetric: Symmetric = True,
        heat_bath: ExactLast = True,
    ) -> None:
        super().__init__()
        sizes = default_sizes(lattice)
        self.context, self.hidden = _by_level(context or sizes.context, hidden or sizes.hidden)
        (self.colours,) = _by_level(colours or sizes.colours)
        self.space = lattice.space
        self.family = conditional_for(lattice.interactions(Target.of(lattice)), symmetric)
        require_memory(self.training_bytes(2), "This sampler", "Choose a smaller lattice or network.")

        bands, last = plan(lattice, self.context, self.colours, heat_bath)
        order = np.concatenate([*(band.sites for band in bands.values()), last])
        # In the field, a row of ones follows the sites, and then the row of zeros that index -1 pads with.
        row_of = np.append(np.argsort(order), len(order) + 1)
        self.register_buffer("site_rows", torch.from_numpy(row_of[:-1]), persistent=False)
        self.register_buffer("row_sites", torch.from_numpy(order), persistent=False)
        self.networks, start = [], 0
        for level, band in bands.items():
            ones = np.full((len(band.sites), int(self.family.biased)), len(order))
            seen = torch.from_numpy(np.hstack([row_of[band.context], ones]))
            self.networks.append(BandNetworks(band, seen, start, self.hidden[level], self.family))
            start += len(band.sites)
        self.bands = nn.ModuleList(self.networks)
        self.exact = HeatBath(lattice, last, row_of, self.family)

    def defaults(self) -> dict[str, Any]:
        classes = sum(len(band.own_first) for band in self.networks)
        defaults = super().defaults()
        defaults["train"] |= default_training(self.space.size, classes) | {"strategies": ["anneal"]}
        return defaults

    def training_bytes(self, batch: int) -> int:
        family = self.family
        weights = self.context[0] * family.features * (self.hidden[0] + family.outputs)
        return 4 * self.space.size * (4 * weights + 4 * batch * family.features * family.copies)

    @torch.no_grad()
    def sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        return self.training_sample(n, target, rng)

    def training_sample(self, n: int, target: Target, rng: torch.Generator, explore: float = 0.0) -> Draw:
        family, field = self.family, self._empty_field(n)
        log_q = field.new_zeros(n, dtype=torch.float64)
        noise = family.noise(self.exact.start, n, rng)
        if explore and len(noise):
            _push_off_course(noise, explore, rng)
        for band in self.networks:
            log_q = log_q + band.draw(field, noise)
        for logits, rows in self.exact.pieces(field, target):
            family.choose(logits, family.noise(len(rows), n, rng), rows)
            log_q = log_q + family.log_prob(logits, rows)
        states = family.decode(field[:-2]).index_select(0, self.site_rows)
        return Draw(self.space.from_states(states).T.unflatten(1, self.space.shape), log_q)

    def log_prob(self, x: Tensor, target: Target) -> Tensor:
        field = self._empty_field(len(x))
        field[:-2] = self.family.encode(self.space.states(x).flatten(1).T.index_select(0, self.row_sites))
        log_q = field.new_zeros(len(x), dtype=torch.float64)
        for band in self.networks:
            log_q = log_q + band.log_prob(field)
        for logits, rows in self.exact.pieces(field, target):
            log_q = log_q + self.family.log_prob(logits, rows)
        return log_q

    def _empty_field(self, n: int) -> Tensor:
        shape = self.space.size + 2, self.family.features, self.family.copies * n
        field = torch.empty(shape, device=self.site_rows.device)
        field[-2], field[-1] = 1, 0
        return field


def _by_level(*settings: int | list[int]) -> list[list[int]]:
    """The settings as lists of one length, each continued with its last entry."""
    lists = [[setting] if isinstance(setting, int) else list(setting) for setting in settings]
    return [each + each[-1:] * (max(map(len, lists)) - len(each)) for each in lists]


def _push_off_course(noise: Tensor, share: float, rng: torch.Generator) -> None:
    """In a share of the samples, set one site at random. Each doubling of the known sites is as likely."""
    sites, _, n = noise.shape
    samples = torch.arange(round(share * n), device=noise.device)
    spread = torch.rand(len(samples), generator=rng, device=noise.device)
    rows = (4 * (1 + sites / 4) ** spread - 4).long().clamp_(max=sites - 1)
    noise[rows, :, samples] *= 1e4
