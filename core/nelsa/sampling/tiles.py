"""The compiled loop of chains in vector lanes: move the replicas, exchange neighbours, and record.

A *tile* holds one vector's worth of replicas as (number, lane). An exchange moves no configuration: the two
lanes swap their scales and steps instead.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from nelsa.lanes import Array, LaneNoise, Lanes, Symbols, Value, Variable, constant, loop, when, where

# The rows of `controls`, which has a column for each lane. The first three follow a replica in an exchange.
SCALE, STEP, ACCEPTED, ACTION, SLACK, LOG_WEIGHT = range(CONTROLS := 6)
# A move that costs less than this counts as free. It is far above the rounding of a sum of bonds.
FREE = 2.0**-10
# `rough_log` errs by less than this.
ROUGHNESS = 0.0056


class Rule(ABC):
    """The arithmetic of an update. It is a frozen dataclass, whose fields are fixed when it is compiled."""

    @abstractmethod
    def move(self, tile: Tile) -> None:
        """One move of all the tile's replicas."""

    def finish(self, tile: Tile) -> None:  # noqa: B027
        """A further move, which is made only before a sample is taken."""

    def single_flip_sweeps(self, tables: tuple[np.ndarray, ...]) -> int:
        """How many Metropolis sweeps of two-state spins make a move, or 0. Those can be made in bits."""
        return 0


class Layout(NamedTuple):
    """What the loop is compiled for, besides its rule."""

    #: The lanes of a tile.
    width: int
    biased: bool
    #: Whether each lane has its own tables of real numbers, as (tile, entry, lane).
    varied: bool


class _OwnTable(NamedTuple):
    """A table with other entries in each lane."""

    entries: Array
    lanes: Lanes
    lane_numbers: Value

    def __getitem__(self, index: Any) -> Any:
        return self.entries[index, self.lane_numbers if constant(index).lanes else self.lanes]


class Tile:
    """What a rule works on: `tile[k]` is the k-th number of each lane's configuration."""

    def __init__(
        self, states: Array, tables: list[Any], controls: Array, lanes: Lanes, noise: LaneNoise, bias: Any
    ) -> None:
        self._states, self._all, self._bias = states, Lanes(0, lanes.width), bias
        #: The update's tables, each a flat array, and its random numbers.
        self.tables, self.noise = tables, noise
        #: Each lane's factor on the action, and its tuned step size.
        self.scale, self.step = (controls[row, lanes].to(np.float32) for row in (SCALE, STEP))
        #: A rule that tunes its step adds the moves that were accepted.
        self.accepted = Variable(self.filled(0.0))
        # A bias needs S itself, to full precision. Otherwise the changes within one move are enough.
        self._start = controls[ACTION, lanes]
        self._change = Variable(constant(0, np.float64 if bias else np.float32, lanes.width))
        self._level = Variable(self._bias_after(self.filled(0.0))) if bias else None

    def __getitem__(self, index: Any) -> Value:
        return self._states[constant(index, np.int64), self._all]

    def __setitem__(self, index: Any, number: Any) -> None:
        # Without the sum, LLVM turns a choice between a new and the old number into a masked store, which
        # takes an AMD processor as long as the rest of the update.
        self._states[constant(index, np.int64), self._all] = number + 0.0

    def filled(self, number: Any) -> Value:
        """A real number, in every lane."""
        return constant(number, np.float32, self._all.width)

    def uniform(self) -> Value:
        return self.noise.uniform(1).item()  # type: ignore[return-value]

    @property
    def action(self) -> Value:
        """Each lane's unscaled S."""
        return self._start + self._change.value

    def _bias_after(self, change: Value) -> Value:
        """As `bias_at` gives it. The array holds the bias's `low` and `step`, and then its table."""
        last = self._bias.shape[0] - 3
        place = Symbols((self.action + change - self._bias[0]) * (1 / self._bias[1])).clamp(0, last).item()
        knot = where(place < last - 1, place, last - 1).to(np.int32)
        below, above = self._bias[knot + 2], self._bias[knot + 3]
        return below + (place - knot) * (above - below)

    def cost(self, change: Value) -> Value:
        """By how much the target's action would rise if S rose by `change`."""
        if self._level is None:
            return self.scale * change
        return self.scale * change + (self._bias_after(change) - self._level.value).to(np.float32)

    def add(self, change: Value) -> None:
        """A rule reports each change of S, here or through `accepts`."""
        if self._level is not None:
            self._level.value = self._bias_after(change)
        self._change.value += change

    def accepts(self, change: Value, lazy: bool = False) -> Value:
        """The Metropolis test of a move that changes S by `change`. If `lazy`, half the free moves fail."""
        cost, uniform = self.cost(change), self.uniform()
        if lazy:
            cost = where(cost.intrinsic("fabs") < FREE, cost * 0.5 + math.log(2), cost)
        margin = Variable(cost + rough_log(uniform))
        with when((margin.value.intrinsic("fabs") < ROUGHNESS).any(), likely=False):
            margin.value = uniform - Symbols(-cost).exp().item()
        accepted = margin.value < 0
        if self._level is not None:
            # The compiler finds that `cost` has computed this already.
            self._level.value = where(accepted, self._bias_after(change), self._level.value)
        self._change.value += where(accepted, change, 0)
        return accepted


def rough_log(x: Value) -> Value:
    """Of a float32, whose bits are linear in its log but for a bulge, which is nearly a parabola.

    It settles 99% of Metropolis tests, and needs half the instructions of `exp`.
    """
    bits, bulge = x.view(np.int32), 0.3466 * math.log(2)
    from_middle = (bits << 9 ^ -(2**31)).to(np.float32)
    line = bits.to(np.float32) * (math.log(2) / 2**23) + (bulge / 4 - 127 * math.log(2))
    return from_middle * from_middle * (-bulge / 2**64) + line


def walk(
    rule: Rule,
    layout: Layout,
    states: Array,
    controls: Array,
    lane_of: Array,
    seeds: Array,
    bias: Array,
    spacing: Value,
    record: Array,
    lane_numbers: Array,
    *tables: Array,
) -> None:
    """Fills `record`, which is (chain, sample, rung, number), with `spacing` moves before each sample.

    `lane_of` is (chain, rung), and says where the replica on each rung of each chain's ladder is.
    """
    width = layout.width
    states, everywhere = states.view(*states.shape[:2], width), Lanes(0, width)

    def own(table: Array, block: Value) -> Any:
        if not (layout.varied and table.dtype.kind == "f"):
            return table
        return _OwnTable(table.view(*table.shape[:2], width)[block], everywhere, lane_numbers[everywhere])

    for sample in loop(record.shape[1]):
        for turn in loop(spacing):
            for block in loop(states.shape[0]):
                lanes, given = Lanes(block * width, width), [own(table, block) for table in tables]
                with LaneNoise.of(seeds, lanes) as noise:
                    tile = Tile(states[block], given, controls, lanes, noise, layout.biased and bias)
                    rule.move(tile)
                    with when(turn == spacing - 1):
                        rule.finish(tile)
                    controls[ACTION, lanes] = tile.action
                    controls[ACCEPTED, lanes] += tile.accepted.value
                    controls[SLACK, lanes] = -noise.uniform(1).log().item()
            _exchange(controls, lane_of, (sample * spacing + turn) & 1)
        for chain in loop(record.shape[0]):
            for rung in loop(record.shape[2]):
                lane, row = lane_of[chain, rung], record[chain, sample, rung]
                source, place = states[lane // width], lane % width
                for number in loop(row.shape[0]):
                    row[number] = source[number, place]


def cool(
    rule: Rule,
    width: int,
    first: Value,
    last: Value,
    states: Array,
    controls: Array,
    seeds: Array,
    scales: Array,
    *tables: Array,
) -> None:
    """Moves the tiles from `first` to `last` once at each of the `scales`, and weighs each change."""
    states = states.view(*states.shape[:2], width)
    for block in loop(first, last):
        lanes = Lanes(block * width, width)
        for turn in loop(scales.shape[0]):
            controls[LOG_WEIGHT, lanes] += (controls[SCALE, lanes] - scales[turn]) * controls[ACTION, lanes]
            controls[SCALE, lanes] = scales[turn]
            with LaneNoise.of(seeds, lanes) as noise:
                tile = Tile(states[block], list(tables), controls, lanes, noise, None)
                rule.move(tile)
                with when(turn == scales.shape[0] - 1):
                    rule.finish(tile)
                controls[ACTION, lanes] = tile.action
                controls[ACCEPTED, lanes] += tile.accepted.value


def _exchange(controls: Array, lane_of: Array, parity: Value) -> None:
    """Even and odd pairs take turns, which carries a state along the ladder faster than random ones do."""
    for chain in loop(lane_of.shape[0]):
        for rung in loop(parity, lane_of.shape[1] - 1, 2):
            cold, hot = lane_of[chain, rung], lane_of[chain, rung + 1]
            gap = controls[SCALE, cold] - controls[SCALE, hot]
            with when(gap * (controls[ACTION, hot] - controls[ACTION, cold]) < controls[SLACK, cold]):
                lane_of[chain, rung], lane_of[chain, rung + 1] = hot, cold
                for row in (SCALE, STEP, ACCEPTED):
                    controls[row, cold], controls[row, hot] = controls[row, hot], controls[row, cold]
