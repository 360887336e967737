"""The `multiscale` sampler, which draws a lattice coarse to fine."""

import math
from typing import Annotated, Any, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from nelsa import Discrete, Draw, Local, LocalField, Sampler, ScalarField, Target
from nelsa.toolkit import parts_with, require_memory
from nelsa_samplers.autoregressive.base import Autoregressive, Symmetric
from nelsa_samplers.autoregressive.conditionals import Binary, conditional_for
from nelsa_samplers.autoregressive.mixtures import mixture_for
from nelsa_samplers.buffers import constant
from nelsa_samplers.multiscale.architectures import StateNetworks, VectorNetworks
from nelsa_samplers.multiscale.costs import (
    kept_share,
    settled_levels,
    step_seconds,
    widened,
    within,
)
from nelsa_samplers.multiscale.form import Form
from nelsa_samplers.multiscale.grid_order import translated
from nelsa_samplers.multiscale.heat_bath import DirectionBath, HeatBath, QuarticBath, StateBath
from nelsa_samplers.multiscale.inherit import closest_classes, copy_closest, copy_networks, surroundings
from nelsa_samplers.multiscale.lane_form import LaneForm
from nelsa_samplers.multiscale.layout import plan
from nelsa_samplers.multiscale.network import BandNetworks
from nelsa_samplers.multiscale.sizes import field_sizes, field_training, spin_sizes, spin_training
from nelsa_samplers.multiscale.tensor_form import TensorForm

# A site's distribution is compiled without loops, so one with more numbers would take too long to compile.
MOST_COMPILED_OUTPUTS = 400
# The finest level is unlike the others, as the heat bath has two thirds of its sites.
FIRST_SELF_SIMILAR_LEVEL = 2
# From so many sites on, growth freezes so many levels, which leaves one site in 256 to train.
FEWEST_SHIFTED_SITES, LEVELS_FROZEN_THEN = 2**16, 4

Count = Annotated[int, Field(ge=1, le=1024)]
ByLevel = Count | list[Count] | None
BY_LEVEL = "; one number, or a list from the finest level to the coarser ones"
ContextSizes = Annotated[ByLevel, Field(description="Earlier sites that each one sees" + BY_LEVEL)]
HiddenSizes = Annotated[ByLevel, Field(description="Hidden units" + BY_LEVEL)]
Colours = Annotated[ByLevel, Field(description="Stages for each sublattice" + BY_LEVEL)]
ExactLast = Annotated[bool, Field(description="Draw an independent set of sites last, exactly")]
ModeCount = Annotated[int, Field(ge=1, le=64)]
Modes = Annotated[ModeCount | None, Field(description="The modes of each continuous site's mixture")]


class Multiscale(Autoregressive):
    """Draws the lattice coarse to fine, each site from a small network over its nearest known sites.

    Given a coarser sublattice, the next is only locally correlated, even at a critical point. So whole
    sublattices are drawn at once, at a cost of O(V) in O(log V) steps. The idea is that of hierarchical
    autoregressive networks (Bialas, Korcyl and Stebel, arXiv:2203.10989), RiGCS and arXiv:2604.10209.
    """

    # Its kernels share each batch among threads themselves, without waiting for Python's lock.
    threaded_kernels, smallest_shared_batch = True, 8192
    # A grown network skips the gradient of its fine levels, which is nearly half of each step.
    grown_cost = 0.55

    def __init__(
        self,
        lattice: Local | ScalarField,
        training_seconds: float | None = None,
        start: Sampler | None = None,
        *,
        context: ContextSizes = None,
        hidden: HiddenSizes = None,
        colours: Colours = None,
        modes: Modes = None,
        symmetric: Symmetric = True,
        heat_bath: ExactLast = True,
    ) -> None:
        networks: Any
        bath: type[HeatBath]
        source = start and next(parts_with(Multiscale, start), None)
        if isinstance(lattice, Local):
            super().__init__(lattice, conditional_for(lattice, symmetric))
            sizes = spin_sizes(lattice, timed=training_seconds is not None)
            networks, bath = StateNetworks, StateBath
            links, shared = lattice.interactions(Target.of(lattice)).links, lattice.homogeneous
        else:
            sizes, networks = field_sizes(lattice), VectorNetworks
            modes = modes or getattr(source, "modes", sizes.modes)
            super().__init__(lattice, mixture_for(lattice, modes, symmetric))
            self.modes, bath = modes, DirectionBath if lattice.space.compact else QuarticBath
            links, shared = lattice.geometry.adjacency()[0], lattice.homogeneous
            heat_bath &= isinstance(lattice, LocalField)
        self.seconds = training_seconds or sizes.seconds
        sizes = widened(sizes, self.volume, self.family, self.seconds)
        if source:
            # A narrower network would lose some of the trained units, and with them most of the training.
            context = context or _larger(sizes.context, source.context)
            hidden = hidden or _larger(sizes.hidden, source.hidden)
        self.context, self.hidden = _by_level(context or sizes.context, hidden or sizes.hidden)
        (self.colours,) = _by_level(colours or sizes.colours)
        self.shared = shared and bool(lattice.geometry.directions)
        self.translatable = (
            self.shared and set(lattice.geometry.boundaries) == {1} and lattice.geometry.cell_size == 1
        )
        require_memory(self.training_bytes(64), "This sampler", "Choose a smaller lattice or network.")

        # A constant input comes last, so no inputs before it could be left out.
        screened = isinstance(self.family, Binary) and not self.family.biased
        bands, last = plan(lattice.geometry, links, shared, self.context, self.colours, heat_bath, screened)
        order = np.concatenate([*(band.sites for band in bands.values()), last])
        # Index -1 pads, with the row of zeros.
        row_of = np.append(np.argsort(order), len(order) + 1)
        self.site_rows, self.row_sites = constant(row_of[:-1]), constant(order)
        deep = self.translatable and len(bands) > LEVELS_FROZEN_THEN
        self.shifted_from = FEWEST_SHIFTED_SITES if deep else math.inf
        # Only a level with a network of its own can be frozen, and so leave larger lattices less to learn.
        self.step_shares = sizes.step_shares if len(bands) > settled_levels(self.volume) else (1,)
        self.sizes = sizes._replace(
            context=self.context,
            hidden=self.hidden,
            shifted_from=self.shifted_from,
            step_shares=self.step_shares,
        )
        self.extents = lattice.geometry.shape
        self.networks: list[BandNetworks] = []
        row = 0
        for level, band in bands.items():
            ones = np.full((len(band.sites), int(self.family.biased)), len(order))
            seen = torch.from_numpy(np.hstack([row_of[band.context], ones]))
            self.networks.append(networks(band, seen, row, self.hidden[level], self.family))
            row += len(band.sites)
        self.bands = nn.ModuleList(self.networks)
        self.exact = bath(links, last, row_of, self.family)

    def default_training(self) -> dict[str, Any]:
        classes = sum(band.class_count for band in self.networks)
        schedule = spin_training if self.space.countable else field_training
        usual = schedule(self.volume, classes, self.sizes) | {"gradient": self.sizes.gradient(self.volume)}
        return usual | (within(self.sizes, self.volume, self.family, self.seconds) if self.seconds else {})

    def expected_seconds(self, steps: int, batch: int) -> float:
        keep = kept_share(self.sizes) if self.seconds else 1
        return steps * step_seconds(self.sizes, self.volume, self.family, batch, keep)

    def training_bytes(self, batch: int) -> int:
        family = self.family
        # With disorder each site has its own weights. Otherwise the search for its context takes the most.
        weights = self.context[0] * (
            8 if self.shared else family.features * (self.hidden[0] + family.outputs)
        )
        return 4 * self.volume * (4 * weights + 4 * batch * family.features * family.copies)

    def settled(self) -> list[nn.Parameter]:
        finest_first = self.bands[:0:-1]
        return list(finest_first[: settled_levels(self.volume)].parameters())

    def inherit(self, other: Self) -> None:
        ours, theirs = ((type(f), f.outputs, f.biased) for f in (self.family, other.family))
        if ours != theirs or not other.networks:
            return
        doubled = len(self.extents) == 2 and self.extents == tuple(2 * each for each in other.extents)
        for level, band in enumerate(reversed(self.networks)):
            # A level that had only a few sites on the smaller lattice learns more from the next finer one.
            finer = int(doubled and level >= max(FIRST_SELF_SIMILAR_LEVEL, settled_levels(self.volume)))
            source, top = other.networks[max(0, len(other.networks) - 1 - level + finer)], other.networks[0]
            if band.context.shape == source.context.shape and torch.equal(band.context, source.context):
                copy_networks(band, source, np.arange(band.class_count) % source.class_count)
                continue
            # The coarsest band holds several levels, of which only the finest has its like in `source`.
            sources = [source, top] if finer and band is self.networks[0] and source is not top else [source]
            seen = surroundings(band, self.row_sites, self.extents)
            offered = [surroundings(each, other.row_sites, other.extents) for each in sources]
            copy_closest(band, sources, closest_classes(seen._replace(levels=seen.levels - finer), offered))

    def _form(self, bands: int | None = None) -> Form:
        """Compiled kernels on a CPU, unless their code would be very long or the weights are float64."""
        single = all(band.shared_first.dtype == torch.float32 for band in self.networks)
        short = self.family.outputs * max(self.family.features, self.family.copies) <= MOST_COMPILED_OUTPUTS
        compiled = self.site_rows.is_cpu and single and short and torch.get_default_dtype() == torch.float32
        return (LaneForm if compiled else TensorForm)(self.family, self.networks, self.exact, bands)

    def draw(self, n: int, target: Target, rng: torch.Generator, explore: float) -> Draw:
        form = self._form()
        log_q = form.draw(self.explored_rows(self.exact.start, n, rng, explore), target, rng)
        if isinstance(self.space, Discrete) and self.space.values == (-1, 1):
            # Spins are their own features. Decoding them would add a twentieth to the whole draw.
            spins = form.field[:, 0, :n].index_select(0, self.site_rows).to(torch.int8)
            return Draw(spins.T.unflatten(1, self.space.shape), log_q)
        states = self.family.decode(form.field[:-2])[..., :n]
        return Draw(self.configurations(states.index_select(0, self.site_rows)), log_q)

    def log_prob(self, x: Tensor, target: Target) -> Tensor:
        states = self.states(x.detach()).index_select(0, self.row_sites)
        return self._form().log_prob(self.family.encode(states), target)

    def _trained_bands(self) -> int:
        return max(
            (k for k, band in enumerate(self.networks, 1) if band.shared_first.requires_grad), default=0
        )

    def trained_share(self) -> float:
        bands = self._trained_bands()
        return self.networks[bands - 1].rows.stop / self.volume if bands and self.translatable else 1

    def shifted_log_prob(self, x: Tensor, picked: Tensor, target: Target, rng: torch.Generator) -> Tensor:
        bands = self._trained_bands()
        sublattice = self.row_sites[: self.networks[bands - 1].rows.stop]
        shifted = translated(sublattice, self.extents, len(picked), rng)
        states = self.states(x.detach())[shifted, ..., picked].movedim(1, -1)
        return self._form(bands).log_prob(self.family.encode(states), target)


def _larger(ours: list[int], theirs: list[int]) -> list[int]:
    return [max(sizes) for sizes in zip(*_by_level(ours, theirs), strict=True)]


def _by_level(*settings: int | list[int]) -> list[list[int]]:
    """The settings as lists of one length, each continued with its last entry."""
    lists = [[setting] if isinstance(setting, int) else list(setting) for setting in settings]
    return [each + each[-1:] * (max(map(len, lists)) - len(each)) for each in lists]
