"""Compiled arithmetic on whole SU(N) fields: motion under the plaquettes' force, loops and clovers."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa.lanes import kernel, run_parallel, shares, width
from nelsa.spaces.links import Links
from nelsa.toolkit import link_kernels
from nelsa.toolkit.folds import MOST_BLOCKS, SPARE_SLOTS, Fold, LinkLayout

# A kernel takes about so many products for each number of a field.
PRODUCTS_PER_NUMBER = 32


class LinkTiles:
    """Works in float32 on the CPU. A *field* is (tile, slot, number, lane), with a matrix in each slot."""

    def __init__(self, links: Links, N: int) -> None:
        self.links, self.layout, self.fold = links, LinkLayout(N, width(), True), Fold(links, width())
        #: How many configurations share a tile.
        self.together = width() // self.fold.blocks
        self._turns = self.fold.turns(width())
        self._sites = self.fold.links[0, : self.fold.inner.volume]

    @staticmethod
    def of(links: Links, N: int) -> LinkTiles:
        """One that shares its tables with others of this shape."""
        return _shared(links.extents, N, width())

    def tiled(self, x: Tensor) -> Tensor:
        """Configurations as a field. The last one also fills the spare lanes."""
        numbers = x.detach().cpu().reshape(len(x), self.links.count, -1)[..., : self.layout.numbers]
        if spare := -len(x) % self.together:
            numbers = torch.cat([numbers, numbers[-1:].expand(spare, -1, -1)])
        field = self._empty(len(numbers) // self.together, self.fold.inner.count)
        view = self._by_link(field)
        view.copy_(self._by_block(numbers))
        return field

    def untiled(self, field: Tensor, n: int) -> Tensor:
        """The first `n` configurations."""
        view = self._by_link(field)
        numbers = torch.empty(len(field) * self.together, self.links.count, self.layout.numbers, device="cpu")
        self._by_block(numbers).copy_(view)
        return self.layout.whole(numbers[:n]).unflatten(1, (-1, *self.links.extents))

    def _empty(self, tiles: int, slots: int) -> Tensor:
        return torch.empty(tiles, slots + SPARE_SLOTS, self.layout.numbers, self.layout.lanes, device="cpu")

    def _by_block(self, numbers: Tensor) -> Tensor:
        """A view in which each axis of the lattice is split into a block and a place within it."""
        cut = np.column_stack([self.fold.cuts, self.fold.inner.extents]).ravel().tolist()
        return numbers.unflatten(1, (-1, *cut)).unflatten(0, (-1, self.together))

    def _by_link(self, field: Tensor) -> Tensor:
        """The view of a field that matches `_by_block`."""
        count = self.links.dimensions
        view = field[:, :-SPARE_SLOTS].unflatten(3, (-1, *self.fold.cuts))
        view = view.unflatten(1, (-1, *self.fold.inner.extents))
        pairs = [each for axis in range(count) for each in (count + 4 + axis, 2 + axis)]
        return view.permute(0, count + 3, 1, *pairs, count + 2)

    def _run(self, body: Callable[..., None], field: Tensor, *others: Any, constants: tuple = ()) -> None:
        function = kernel(body, self.layout, *constants)
        parts = shares(len(field), PRODUCTS_PER_NUMBER * field.numel())
        run_parallel(function, [(part.start, part.stop, self._turns, field, *others) for part in parts])

    def _summed(self, body: Callable[..., None], field: Tensor, *others: Any) -> Tensor:
        sums = torch.empty(len(field), self.layout.lanes, dtype=torch.float64, device="cpu")
        self._run(body, field, *others, sums)
        return sums.view(-1, self.fold.blocks).sum(1)

    def overlaps(
        self, a: Tensor, b: Tensor, slots: int | None = None, starts: Sequence[int] = (0, 0)
    ) -> Tensor:
        """For each configuration, the sum of Re tr(a b^H), over all slots or so many from the `starts`."""
        span = np.array([slots or a.shape[1] - SPARE_SLOTS, *starts])
        return self._summed(link_kernels.overlaps, a, b, span)

    def momenta(self, like: Tensor, rng: torch.Generator) -> Tensor:
        """Traceless anti-Hermitian matrices p, with the weight exp(-tr(p p^H) / 2)."""
        field = torch.randn(like.shape, generator=rng, device=rng.device).cpu()
        # Each stored number of an SU(2) matrix occurs twice in it.
        field *= 0.5**0.5 if self.layout.N == 2 else 1
        self._run(link_kernels.project, field)
        return field

    @cached_property
    def _staple_tables(self) -> tuple[np.ndarray, np.ndarray]:
        return self.fold.staple_tables(self.links, self.layout.lanes)

    def strengths(self, couplings: np.ndarray) -> np.ndarray:
        """The table with which `integrate` follows the action -sum `couplings` Re tr P / N."""
        return (couplings / self.layout.N).astype(np.float32)[self._staple_tables[1]]

    def integrate(self, links: Tensor, momenta: Tensor, strengths: np.ndarray, stages: np.ndarray) -> None:
        """At each stage (a, b, c), p becomes a p - b dS/dU, and then U becomes exp(c p) U.

        `stages` is (stage, 3, configuration), where the last configuration stands for all further ones.
        """
        own = np.minimum(np.arange(len(links) * self.layout.lanes) // self.fold.blocks, stages.shape[2] - 1)
        by_lane = np.ascontiguousarray(stages[..., own], np.float32).reshape(len(stages), 3, len(links), -1)
        given = momenta, self._staple_tables[0], strengths, by_lane
        self._run(link_kernels.integrate, links, *given, constants=(self.links.dimensions,))

    def _places(self, axis: int, along: int = 0, steps: int = 0) -> np.ndarray:
        """Of the links on `axis`, so many steps from each site of the first block."""
        extents, volume = self.links.extents, self.links.volume
        stride = int(np.prod(extents[along + 1 :]))
        position = self._sites // stride % extents[along]
        moved = self._sites + ((position + steps) % extents[along] - position) * stride
        return self.fold.places(axis * volume + moved)

    def wilson_loops(self, links: Tensor, sides: Sequence[Sequence[int]]) -> list[Tensor]:
        """The mean Re tr / N of the rectangles with these sides along time and along any other axis."""
        axes, wanted = range(self.links.dimensions), {length for pair in sides for length in pair}
        lines, line = {1: links}, links
        for length in range(2, max(wanted, default=0) + 1):
            line = line.clone() if length - 1 in lines else line
            places = np.concatenate([self._places(axis, axis, length - 1) for axis in axes])
            self._run(link_kernels.extend, links, line, places[:, None].copy())
            lines |= {length: line} if length in wanted else {}
        place, found = self._places, []
        for a, b in sides:
            corners = np.hstack([[place(0), place(0, k, b), place(k, 0, a), place(k)] for k in axes[1:]])
            total = self._summed(link_kernels.rectangles, lines[a], lines[b], corners.T.copy())
            found.append(total / (self.layout.N * self.links.volume * len(axes[1:])))
        return found

    @cached_property
    def _leaves(self) -> np.ndarray:
        def side(nu: int, own: np.ndarray) -> np.ndarray:
            staples = self.links.staples[own, 2 * nu - 2 : 2 * nu].reshape(-1, 6)
            return np.column_stack([own, staples])

        along = self.links.along
        leaves = [
            [side(nu, along(mu, None, behind)[self._sites]) for behind in (None, mu)]
            for mu, nu in self.links.planes
        ]
        return self.fold.places(np.swapaxes(leaves, 1, 2)).copy()

    def clovers(self, links: Tensor) -> Tensor:
        """The anti-Hermitian field strength of each plane and site, from the four plaquettes there."""
        found = self._empty(len(links), self.fold.inner.plaquette_count)
        self._run(link_kernels.clovers, links, self._leaves, found)
        return found

    def improved(self, links: Tensor, clovers: Tensor) -> Tensor:
        """With no error of order a^2: 5/3 of a clover, less 1/6 of its four neighbours in its plane."""

        def neighbours(plane: int, axis: int) -> list[list[np.ndarray]]:
            first = plane * self.fold.inner.volume * MOST_BLOCKS
            return [
                [first + self._places(0, axis, step), self._places(axis, axis, min(step, 0))]
                for step in (1, -1)
            ]

        places = np.array(
            [[neighbours(k, axis) for axis in plane] for k, plane in enumerate(self.links.planes)]
        )
        found = torch.empty_like(clovers)
        self._run(
            link_kernels.improve,
            links,
            clovers,
            np.moveaxis(places, -1, 1).reshape(-1, 2, 2, 2).copy(),
            found,
        )
        return found


@lru_cache(4)
def _shared(extents: tuple[int, ...], N: int, lanes: int) -> LinkTiles:
    return LinkTiles(Links(extents), N)
