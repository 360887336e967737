"""Heat-bath, over-relaxation and Metropolis sweeps of SU(N) links, in vector lanes.

A link U has the action -Re tr W, where W is U times the weighted sum of its staples. U is turned within each
SU(2) subgroup (Cabibbo and Marinari), whose element (a, b) is the matrix ((a, b), (-b*, a*)).
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nelsa.lanes import Symbols, Value, loop, where
from nelsa.toolkit import LinkLayout, Matrix, Rule, Tile
from nelsa_samplers.chains.conditionals import MOST_CANDIDATES, TINY
from nelsa_samplers.chains.stencil import in_order

# Under a weaker pull, Creutz's candidates are accepted more often than those of Kennedy and Pendleton.
WEAK_PULL = 1.7


@dataclass(frozen=True)
class LinkRule(Rule):
    """Its tables are the order, the staples' places and strengths, a fold's turns, and the sweeps' counts."""

    layout: LinkLayout
    dimensions: int
    heat_bath: bool

    def move(self, tile: Tile) -> None:
        counts = tile.tables[-1]
        for _ in loop(counts[0]):
            self._sweep(tile, _heat_bath if self.heat_bath else _metropolis)
            for _ in loop(counts[1]):
                self._sweep(tile, _overrelaxation)

    def _sweep(self, tile: Tile, turn: Callable[[Tile, Matrix], Matrix]) -> None:
        (order, places, strengths, turns, _), layout = tile.tables, self.layout
        for slot in in_order(tile):
            staples = layout.staple_sum(
                tile, slot, 2 * self.dimensions - 2, places, strengths, turns, order.shape[0]
            )
            link = old = layout.read(tile, slot)
            product = link @ staples
            product = product.completed() if layout.N == 2 else product
            for i, k in itertools.combinations(range(layout.N), 2):
                w = product.rows
                pull = Matrix([[w[i][i] + w[k][k].conj(), w[i][k] - w[k][i].conj()]]).completed()
                element = turn(tile, pull)
                link, product = (_turned(each, element, i, k) for each in (link, product))
            layout.write(tile, slot, link := link.unitarised())
            # Taken from the stored numbers, so that the bias of their rounding does not add up.
            tile.add(((old - link) @ staples).trace().re)


def _turned(m: Matrix, element: Matrix, i: int, k: int) -> Matrix:
    rows = list(m.rows)
    rows[i], rows[k] = (element @ Matrix([rows[i], rows[k]])).rows
    return Matrix(rows)


def _element(*numbers: Any) -> Matrix:
    return Matrix.of(numbers, 2).completed()


def _or_identity(condition: Value, element: Matrix) -> Matrix:
    pairs = zip(element.numbers()[:4], (1.0, 0.0, 0.0, 0.0), strict=True)
    return _element(*(where(condition, number, unit) for number, unit in pairs))


def _square(pull: Matrix) -> Value:
    return pull.rows[0][0].square() + pull.rows[0][1].square()


def _overrelaxation(tile: Tile, pull: Matrix) -> Matrix:
    square = _square(pull)
    return _or_identity(square > TINY, (pull @ pull).H * (1 / square))


def _metropolis(tile: Tile, pull: Matrix) -> Matrix:
    steps: Any = tile.noise.signed(3) * (tile.step * 0.5)
    element = _element(tile.filled(1.0), *steps.elements()).unitarised()
    rise = pull.rows[0][0].re - (element @ pull).rows[0][0].re
    accepted = tile.accepts(rise)
    # The sweep reports the change of the whole link.
    tile.add(where(accepted, -rise, 0.0))
    tile.accepted.value += where(accepted, 1.0, 0.0)
    return _or_identity(accepted, element)


def _heat_bath(tile: Tile, pull: Matrix) -> Matrix:
    square = _square(pull)
    size = square.intrinsic("sqrt")
    fall = _fall(Symbols([size * tile.scale + TINY**0.5]), tile.noise)
    height, angle = tile.noise.signed(1), tile.noise.signed(1) * math.pi
    radius = (fall * (2 - fall)).clamp(0).sqrt()
    across = radius * (1 - height * height).sqrt()
    drawn = _element(
        *(each.item() for each in (1 - fall, radius * height, across * angle.cos(), across * angle.sin()))
    )
    return _or_identity((fall < np.inf).item(), drawn @ _or_identity(square > TINY, pull * (1 / size)).H)


def _fall(strength: Any, noise: Any) -> Any:
    """A number f from 0 to 2 with the weight sqrt(f (2 - f)) exp(-strength f), or NaN.

    A candidate has a gamma distribution of shape 3/2, or under a weak pull an exponential one that ends at 2.
    """
    weak, k = (strength < WEAK_PULL).item(), strength.item()
    below_two = where(k < 0.01, 2 * k * (1 - k * (1 - k * (2 / 3))), 1 - (-2 * strength).exp().item())
    reach, scale = where(weak, below_two, 1.0), -1 / k

    def propose() -> tuple[Any, Any]:
        half = noise.uniform(1).log() * (noise.signed(1) * (math.pi / 2)).sin().square()
        fall = ((noise.uniform(1) * -reach).log1p() + where(weak, 0.0, half.item())) * scale
        return fall, noise.uniform(1).square() < (2 - fall) * where(weak, fall.item(), 0.5)

    return noise.accepted(propose, MOST_CANDIDATES)
