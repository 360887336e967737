"""Metropolis, heat-bath and over-relaxation sweeps of real vectors and of angles, in vector lanes."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from nelsa import Couplings, FieldAction, LinkField, LocalField
from nelsa.lanes import Symbols, Value, loop, where
from nelsa.toolkit import Program, Rule, Tile
from nelsa_samplers.chains import conditionals
from nelsa_samplers.chains.field_actions import Cosines
from nelsa_samplers.chains.stencil import Stencil, in_order, padded


@dataclass(frozen=True)
class FieldRule(Rule):
    """Each sweep is followed by some of over-relaxation. The last table has the numbers of both.

    A tile holds the first component of every variable, then the second, and so on.
    """

    components: int
    stencil: Stencil
    heat_bath: bool

    @abstractmethod
    def _pull(self, tile: Tile, variable: Value) -> Any:
        """What the other variables add to the action of this one is -pull . v."""

    @abstractmethod
    def _metropolis(self, tile: Tile, old: Any, pull: Any) -> Any: ...

    @abstractmethod
    def _drawn(self, tile: Tile, pull: Any) -> Any: ...

    @abstractmethod
    def _overrelaxed(self, tile: Tile, old: Any, pull: Any) -> Any: ...

    def _potential(self, tile: Tile) -> FieldAction | None:
        return None

    def move(self, tile: Tile) -> None:
        counts = tile.tables[-1]
        for _ in loop(counts[0]):
            self._sweep(tile, self._heat_bath if self.heat_bath else self._metropolis)
            for _ in loop(counts[1]):
                self._sweep(tile, self._overrelaxed)

    def _sweep(self, tile: Tile, update: Any) -> None:
        for variable in in_order(tile):
            new = update(tile, self._read(tile, variable), self._pull(tile, variable))
            for place, value in zip(self._places(tile, variable), new.elements(), strict=True):
                tile[place] = value

    def _places(self, tile: Tile, variable: Value) -> list[Value]:
        count = tile.tables[1].shape[0] - 1
        return [variable + count * each for each in range(self.components)]

    def _read(self, tile: Tile, variable: Value) -> Any:
        return Symbols([tile[place] for place in self._places(tile, variable)])

    def _heat_bath(self, tile: Tile, old: Any, pull: Any) -> Any:
        drawn = self._drawn(tile, pull)
        new = torch.where(drawn[:1].abs() < np.inf, drawn, old)
        tile.add(conditionals.rise(old, new, pull, self._potential(tile)).item())  # type: ignore[arg-type]
        return new

    def _tested(self, tile: Tile, old: Any, new: Any, pull: Any, counted: bool = True) -> Any:
        change: Any = conditionals.rise(old, new, pull, self._potential(tile))
        accepted = tile.accepts(change.item())
        if counted:
            tile.accepted.value += where(accepted, 1.0, 0.0)
        return torch.where(Symbols(accepted), new, old)  # type: ignore[call-overload]


@dataclass(frozen=True)
class VectorRule(FieldRule):
    """Real vectors with a quartic potential. `vector_program` lists the tables."""

    def _pull(self, tile: Tile, variable: Value) -> Any:
        neighbours, strengths = tile.tables[2:4]

        def terms(entry: Value) -> list[Value]:
            return (self._read(tile, neighbours[entry]) * strengths[entry]).elements()

        return Symbols(self.stencil.sum(tile, variable, terms, self.components))

    def _potential(self, tile: Tile, scale: Value | float = 1.0) -> FieldAction:
        quadratic, quartic = (Symbols(tile.tables[4][k] * scale) for k in range(2))
        return FieldAction(0.0, quadratic, quartic)  # type: ignore[arg-type]

    def _metropolis(self, tile: Tile, old: Any, pull: Any) -> Any:
        for component in range(self.components):
            new = Symbols(old.values.copy())
            new.values[component] += tile.noise.signed(1).item() * tile.step
            old = self._tested(tile, old, new, pull)
        return old

    def _drawn(self, tile: Tile, pull: Any) -> Any:
        return conditionals.quartic_draw(pull * tile.scale, self._potential(tile, tile.scale), tile.noise)

    def _overrelaxed(self, tile: Tile, old: Any, pull: Any) -> Any:
        if self.components > 1:
            return conditionals.reflected(old, pull)
        # One number has no image of the same action at hand. It is reflected about its envelope's centre.
        pull_now = pull * tile.scale
        new = pull_now / conditionals.envelope(pull_now, self._potential(tile, tile.scale)) - old
        return self._tested(tile, old, new, pull, counted=False)


@dataclass(frozen=True)
class UnitVectorRule(VectorRule):
    """Vectors of length 1, whose potential is a constant."""

    def _potential(self, tile: Tile, scale: Value | float = 1.0) -> Any:
        return None

    def _metropolis(self, tile: Tile, old: Any, pull: Any) -> Any:
        new = conditionals.normalised(old + tile.noise.normal(self.components) * tile.step * 0.5)
        return self._tested(tile, old, new, pull)

    def _drawn(self, tile: Tile, pull: Any) -> Any:
        return conditionals.von_mises_fisher(pull * tile.scale, tile.noise)

    def _overrelaxed(self, tile: Tile, old: Any, pull: Any) -> Any:
        return conditionals.renormalised(conditionals.reflected(old, pull))


@dataclass(frozen=True)
class AngleRule(FieldRule):
    """Angles, as unit vectors, in a sum of cosines of loops. `angle_program` lists the tables."""

    #: How many other angles each loop has: one for a bond, and three for a plaquette.
    others: int

    def _pull(self, tile: Tile, variable: Value) -> Any:
        others, signs, strengths = tile.tables[2:5]

        def staple(entry: Value) -> list[Value]:
            product = None
            for place in (entry * self.others + k for k in range(self.others)):
                v = self._read(tile, others[place])
                v.values[1] *= signs[place]
                product = v if product is None else conditionals.turned(product, v[:1], v[1:])
            return (product * strengths[entry]).elements()

        return Symbols(self.stencil.sum(tile, variable, staple, 2))

    def _metropolis(self, tile: Tile, old: Any, pull: Any) -> Any:
        old = conditionals.renormalised(old)
        new = conditionals.turned_at_random(old, Symbols(tile.step), tile.noise)  # type: ignore[arg-type]
        return self._tested(tile, old, new, pull)

    def _drawn(self, tile: Tile, pull: Any) -> Any:
        return conditionals.von_mises(pull * tile.scale, tile.noise)

    def _overrelaxed(self, tile: Tile, old: Any, pull: Any) -> Any:
        return conditionals.reflected(old, pull)


def vector_program(
    lattice: LocalField, at: Couplings, order: np.ndarray, heat_bath: bool, counts: np.ndarray
) -> Program:
    local, bonds = lattice.local_action(at).on_sites(lattice.geometry), lattice.geometry.adjacency()[0]
    stencil, starts, places = Stencil.of(bonds.indptr)
    links = (padded(each, starts, places) for each in (bonds.indices, local.hopping * bonds.data))
    tables = order, starts, *links, np.array([local.quadratic, local.quartic], np.float32), counts
    rule = UnitVectorRule if lattice.space.compact else VectorRule
    return Program(rule(lattice.components, stencil, heat_bath), tables)


def angle_program(
    lattice: LocalField | LinkField, at: Couplings, order: np.ndarray, heat_bath: bool, counts: np.ndarray
) -> Program:
    """A loop's cosine is that of one angle less a signed sum of the others, whose direction pulls it."""
    loops, members, strengths = Cosines.of(lattice, at)
    stencil, starts, places = Stencil.of(members.starts.astype(int))
    # At an extent of 1, sides cancel. Every loop that is left has the same number.
    length = max(2, int(np.diff(loops.starts).max(initial=0)))
    sides = loops.starts[members.columns][:, None] + np.arange(length)
    own = np.arange(lattice.space.size).repeat(np.diff(members.starts))
    sides = sides[loops.columns[sides] != own[:, None]].reshape(-1, length - 1)
    entries = (
        loops.columns[sides],
        -loops.values[sides] * members.values[:, None],
        strengths[members.columns],
    )
    tables = order, starts, *(padded(each, starts, places) for each in entries), counts
    return Program(AngleRule(2, stencil, heat_bath, length - 1), tables)
