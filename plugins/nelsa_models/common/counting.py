"""Sums of spins, and of formulas over the bonds."""

from collections.abc import Callable

import torch
from torch import Tensor

from nelsa import Geometry
from nelsa.lanes import summed
from nelsa.toolkit import resident

# The sum of this many values from -1 to 1 fits in an int8.
BYTE_BLOCK = 64
# Shorter contiguous rows are summed sooner by a product with ones.
SHORTEST_INTERLEAVED = 2048
# Rolling samples is cheaper than sorting them by site only for long rows, few directions and few samples.
SHORTEST_ROLLED, MOST_ROLLED, LARGEST_ROLLED_BATCH = 48, 4, 31


def count(values: Tensor, axis: int) -> Tensor:
    """The exact sum of values from -1 to 1. Blocks are summed as int8 first, which saves widening them."""
    rows = values.movedim(axis, 0)
    whole = len(rows) - len(rows) % BYTE_BLOCK
    if rows.stride(0) > 1 and len(rows) < 2 * BYTE_BLOCK:
        return rows.sum(0, dtype=torch.int8).double()
    if rows.stride(0) > 1:
        blocks = rows[:whole].unflatten(0, (-1, BYTE_BLOCK)).sum(1, dtype=torch.int8)
    elif len(rows) >= SHORTEST_INTERLEAVED:
        # torch vectorises a sum only across long contiguous runs, so these blocks interleave.
        parts = rows[:whole].movedim(0, -1).unflatten(-1, (BYTE_BLOCK // 4, -1))
        blocks = parts.sum(-2, dtype=torch.int8).movedim(-1, 0)
    else:
        return (
            rows.movedim(0, -1).float() @ torch.ones(len(rows), dtype=torch.float32, device=rows.device)
        ).double()
    return (blocks.sum(0, dtype=torch.int32) + rows[whole:].sum(0, dtype=torch.int32)).double()


def product(first: Tensor, second: Tensor) -> Tensor:
    return first * second


def scalar_product(first: Tensor, second: Tensor) -> Tensor:
    return (first.double() * second.double()).sum(1, keepdim=True)


def cosine(first: Tensor, second: Tensor) -> Tensor:
    return (first.double() - second.double()).cos()


class BondSums:
    """Sums of a formula of both ends over some of a geometry's bonds, each times its strength."""

    def __init__(self, geometry: Geometry, shell: int | None = None) -> None:
        """Without a `shell`, over all of them."""
        self.geometry, self.rows = geometry, slice(None)
        self.pattern = [bond for bond in geometry.pattern if shell in (None, bond.shell)]
        if self.pattern:
            first, last = (geometry.rows[geometry.pattern.index(self.pattern[end])] for end in (0, -1))
            self.rows = slice(first.start, last.stop)
        self.weighted = bool((geometry.strengths[self.rows] != 1).any())

    def of(self, formula: Callable[[Tensor, Tensor], Tensor], values: Tensor) -> Tensor:
        """`values` is (site, component, sample)."""
        bonds, strengths = (
            resident(each, values.device) for each in (self.geometry.bonds, self.geometry.strengths)
        )
        return summed(formula, values, bonds[self.rows], strengths[self.rows] if self.weighted else None)[0]

    def of_spins(self, formula: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
        """For configurations, and a formula that gives -1, 0 or 1."""
        geometry = self.geometry
        rolls = (
            x.is_contiguous()
            and len(x) <= LARGEST_ROLLED_BATCH
            and geometry.cell_size == 1
            and all(geometry.boundaries)
            and geometry.shape[-1] >= SHORTEST_ROLLED
        )
        if self.weighted or not rolls or len(self.pattern) > MOST_ROLLED:
            return self.of(formula, geometry.by_site(x)[:, None])
        x, totals = x.view(len(x), *geometry.shape), []
        for step in map(geometry.step, self.pattern):
            axes = [axis for axis, length in enumerate(step) if length]
            behind = x.roll([step[axis] for axis in axes], [1 + axis for axis in axes])
            totals.append(count(formula(behind, x).to(torch.int8).flatten(1), 1))
        return torch.stack(totals).sum(0)
