"""Metropolis and heat-bath sweeps of discrete variables, in vector lanes.

A lane holds the state a as the *spin* 2 a - (q - 1), which for q = 2 is the Ising spin.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from nelsa.lanes import Symbols, Value, Variable, loop, where
from nelsa.toolkit import Interactions, Program, Rule, Tile
from nelsa_samplers.chains.stencil import Stencil, in_order, padded

#: A bond's energy is its strength times the product of the spins, or if they are equal, or times a table.
Form = Literal["product", "equal", "table"]


@dataclass(frozen=True)
class SpinRule(Rule):
    """Sweeps, and before each sample a change of all sites. `spin_program` lists the tables."""

    q: int
    form: Form
    stencil: Stencil
    has_site_term: bool
    heat_bath: bool

    def move(self, tile: Tile) -> None:
        for _ in loop(tile.tables[-1][0]):
            for site in in_order(tile):
                old, action = tile[site], self._action_at(tile, site)
                tile[site] = (self._heat_bath if self.heat_bath else self._metropolis)(tile, old, action)

    def single_flip_sweeps(self, tables: tuple[np.ndarray, ...]) -> int:
        return int(tables[-1][0]) if self.q == 2 and not self.heat_bath else 0

    def _metropolis(self, tile: Tile, old: Value, action: Callable[[Value], Value]) -> Value:
        new = self._shifted(old, 1 + _below(self.q - 1, tile) if self.q > 2 else 1)
        # Always taking a free move would make sweeps in a fixed order cycle on some lattices.
        return where(tile.accepts(action(new) - action(old), lazy=True), new, old)

    def _heat_bath(self, tile: Tile, old: Value, action: Callable[[Value], Value]) -> Value:
        """Each state in turn replaces the chosen one, with its share of the weight so far.

        Each choice draws its less likely outcome, so that even the rarest state has its right probability.
        """
        before = action(old)
        chosen, change, least, weight = map(Variable, (old, *map(tile.filled, (0.0, 0.0, 1.0))))
        for shift in loop(1, self.q):
            new = self._shifted(old, shift.to(np.float32))
            gap = (cost := tile.cost(rise := action(new) - before)) - least.value
            ratio, lower = (-Symbols(gap).abs()).exp().item(), gap < 0
            theirs, own = weight.value * where(lower, ratio, 1), where(lower, 1, ratio)
            weight.value, least.value = theirs + own, where(lower, cost, least.value)
            likelier = own > theirs
            taken = likelier ^ (tile.uniform() * weight.value < where(likelier, theirs, own))
            chosen.value, change.value = where(taken, new, chosen.value), where(taken, rise, change.value)
        tile.add(change.value)
        return chosen.value

    def finish(self, tile: Tile) -> None:
        """Proposes to permute the states everywhere, which crosses between ordered phases."""
        signs, shifts = tile.tables[-3:-1]
        choice = _below(signs.shape[0], tile).to(np.int32)
        sign, shift = signs[choice].to(np.float32), shifts[choice].to(np.float32)
        sites, change = tile.tables[0].shape[0], Variable(tile.filled(0.0))

        def relabelled(spin: Value) -> Value:
            return sign * spin if self.q == 2 else self._wrapped(sign * spin + 2 * shift)

        for site in loop(sites) if self.has_site_term else ():
            spin = tile[site]
            change.value += self._site_term(tile, site, relabelled(spin)) - self._site_term(tile, site, spin)
        accepted = tile.accepts(change.value)
        sign, shift = where(accepted, sign, 1), where(accepted, shift, 0)
        for site in loop(sites):
            tile[site] = relabelled(tile[site])

    def _shifted(self, spin: Value, states: Value | int) -> Value:
        return -spin if self.q == 2 else self._wrapped(spin + 2 * states)

    def _wrapped(self, spin: Value) -> Value:
        return where(spin > self.q, spin - 2 * self.q, spin)

    def _state(self, spin: Value) -> Value:
        return (spin * 0.5 + (self.q - 1) / 2).to(np.int32)

    def _site_term(self, tile: Tile, site: Value, spin: Value) -> Value:
        table = tile.tables[4]
        return table[site] * spin if self.q == 2 else table[(site * self.q).to(np.int32) + self._state(spin)]

    def _action_at(self, tile: Tile, site: Value) -> Callable[[Value], Value]:
        """The part of S that depends on one site, as a function of its spin."""
        neighbours, strengths, _, pair = tile.tables[2:6]

        def over_bonds(energy: Callable[[Value, Value], Value]) -> Value:
            return self.stencil.sum(tile, site, lambda k: [energy(tile[neighbours[k]], strengths[k])])[0]

        def bonds(spin: Value) -> Value:
            if self.form == "equal":
                return over_bonds(lambda other, strength: where(other == spin, strength, 0))
            row = self._state(spin) * self.q
            return over_bonds(lambda other, strength: strength * pair[row + self._state(other)])

        of_bonds = over_bonds(Value.__mul__).__mul__ if self.form == "product" else bonds
        if not self.has_site_term:
            return of_bonds
        return lambda spin: of_bonds(spin) + self._site_term(tile, site, spin)


def _below(count: Value | int, tile: Tile) -> Value:
    """A whole number. A uniform one is at most 1 - 2^-24, so the product never rounds up to `count`."""
    return Symbols(tile.uniform() * count).floor().item()


def spin_program(
    action: Interactions, order: np.ndarray, heat_bath: bool, sweeps: int, unrolled: bool = True
) -> Program:
    form, action = simplified(action)
    stencil, starts, places = Stencil.of(action.links.indptr, unrolled)
    q, site = len(action.pair), action.site - action.site[:, :1]
    rule = SpinRule(q, form, stencil, bool(site.any()), heat_bath)
    links = (padded(each, starts, places) for each in (action.links.indices, action.links.data))
    energies = (each.astype(np.float32).ravel() for each in (site[:, 1] / 2 if q == 2 else site, action.pair))
    relabellings = _relabellings(action.pair).T.astype(np.int32, "C")
    return Program(rule, (order, starts, *links, *energies, *relabellings, np.array([sweeps], np.int32)))


def simplified(action: Interactions) -> tuple[Form, Interactions]:
    """The same action, up to a constant, in the cheapest form."""
    pair, q = action.pair, len(action.pair)
    spins, means = np.arange(1.0 - q, q, 2), pair.mean(1) - pair.mean() / 2
    product, equal = np.outer(spins, spins), np.eye(q)
    factor = spins @ pair @ spins / (spins @ spins) ** 2
    if abs(pair - factor * product - means - means[:, None]).max() <= 1e-12 * abs(pair).max():
        site = action.site + np.outer(action.links.sum(1), means)
        return "product", Interactions(site, product, action.links * factor)
    if np.array_equal(pair, np.where(equal, pair[0, 0], pair[0, 1])):
        return "equal", replace(action, pair=equal, links=action.links * (pair[0, 0] - pair[0, 1]))
    return "table", action


def _relabellings(pair: np.ndarray) -> np.ndarray:
    """The sign and the shift of each reversal or rotation of the states that keeps the bond energies."""
    states, found = np.arange(len(pair)), {}
    for sign in (1, -1):
        # Of two states, the rotation is the reversal.
        for shift in states if len(states) > 2 else [0]:
            order = (states[::sign] + shift) % len(pair)
            if np.array_equal(pair[np.ix_(order, order)], pair):
                found[order.tobytes()] = sign, shift
    return np.array([*found.values()])
