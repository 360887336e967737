"""The kernels of `LearnedFluxes`, which take a tile of samples through the whole lattice in the cache.

Arrays of one tile end in its lanes. Those of a whole batch begin with the tile.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nelsa.lanes import Array, Lanes, Symbols, Value, Variable, constant, gradient, loop, where, width
from nelsa_samplers.multiscale import dense
from nelsa_samplers.plaquette.features import (
    EXPECTED,
    FEATURES,
    OWN,
    ROUGHNESS,
    SUMMARIES,
    Cloud,
    Scales,
    cloud_density,
    conditional,
    own_features,
    summaries,
)
from nelsa_samplers.plaquette.logistic import CutLogistics

#: Besides the field, each site keeps its flux, and what it and the later ones must add up to.
FLUX, LEFT = range(2)
#: The rows of `draw`'s scratch array, each of which has a place for every site.
CENTRED, POTENTIAL, MOVES, SURPRISES, DENSITIES, PULLS, SCRATCH_ROWS = 0, 1, 2, 3, 4, 6, 8


def _one(number: Any) -> Any:
    """As a tensor of one site and one sample."""
    return Symbols(number).view(1, 1, 1)


def _rows(array: Array) -> Array:
    """In the shape that `dense` takes."""
    return array.view(array.shape[0], 1, dense.tile())


def _vectors() -> Iterator[Lanes]:
    """A loop, for formulas too long to repeat for each vector of a tile."""
    return (Lanes(start, width()) for start in loop(0, dense.tile(), width()))


def _zeros() -> list[Variable]:
    return [Variable(constant(0.0, lanes=width())) for _ in dense.tile_vectors()]


class Network:
    """`work` is (layer, 3, row, lane): each layer's inputs, its outputs, and its inputs' slopes."""

    def __init__(
        self, modes: int, reads: Array, widths: Array, work: Array, bias: Array, *layers: Array
    ) -> None:
        self.modes, self.reads, self.widths, self.bias, self.layers = modes, reads, widths, bias, layers
        work = work.view(*work.shape[:3], 1, dense.tile())
        self.inputs, self.outputs, self.slopes = (
            [work[k, part] for k in range(len(layers))] for part in range(3)
        )

    def forward(self, field: Array, site: Value, with_slopes: bool = False) -> None:
        flat, inputs, outputs = field.view(field.shape[0] * FEATURES, dense.tile()), self.inputs, self.outputs
        dense.multiply(
            self.layers[0], inputs[0], outputs[0], 1, fetch=lambda row, _: flat[self.reads[row, site]]
        )
        for k, layer in enumerate(self.layers[1:], 1):
            units = layer.shape[1] - 1
            for unit in loop(units):
                for some in dense.tile_vectors():
                    x = outputs[k - 1][unit + (k == 1), 0, some]
                    x = x + self.bias[unit + 1, site] if k == 1 else x
                    gate = Symbols(x).sigmoid().item()
                    inputs[k][unit, 0, some] = silu = x * gate
                    if with_slopes:
                        self.slopes[k][unit, 0, some] = gate + silu * (1 - gate)
            for some in dense.tile_vectors():
                inputs[k][units, 0, some] = 1.0
            dense.multiply(layer, inputs[k], outputs[k], 1)

    def _heads(self) -> list[tuple[Array, int]]:
        """Where the linear term is, and the last layer's outputs."""
        return [(self.outputs[0], 0), *((self.outputs[-1], row) for row in range(3 * self.modes))]

    def conditional(
        self, field: Array, site: Value, left: Value, some: Lanes
    ) -> tuple[CutLogistics, list[Value]]:
        """With the values of `_heads` that it is made of."""
        linear, *outputs = heads = [array[row, 0, some] for array, row in self._heads()]
        reach = (field.shape[0] - 1 - site) * math.pi
        others = linear, field[site, EXPECTED.start, some], self.widths[site], left, reach
        return conditional(Symbols(outputs).view(3, 1, self.modes, 1), *map(_one, others)), heads  # type: ignore[arg-type]

    def set_signals(self, signals: Sequence[Value], some: Lanes) -> None:
        """`backward` keeps the derivatives by each layer's outputs in their place."""
        for (array, row), signal in zip(self._heads(), signals, strict=True):
            array[row, 0, some] = signal

    def backward(self, site: Value, by_bias: Array, sums: Sequence[Array]) -> None:
        for k in reversed(range(len(self.layers))):
            dense.add_outer(self.outputs[k], self.inputs[k], sums[k], 1)
            if not k:
                return
            dense.multiply(self.layers[k], self.outputs[k], self.inputs[k], 1, transposed=True)
            for unit in loop(self.layers[k].shape[1] - 1):
                signals = [
                    self.inputs[k][unit, 0, some] * self.slopes[k][unit, 0, some]
                    for some in dense.tile_vectors()
                ]
                for some, signal in zip(dense.tile_vectors(), signals, strict=True):
                    self.outputs[k - 1][unit + (k == 1), 0, some] = signal
                if k == 1:
                    by_bias[unit + 1, site] = sum(signals[1:], signals[0]).across_lanes()


def draw(
    modes: int,
    charges: Array,
    uniform: Array,
    kept: Array,
    log_q: Array,
    fields: Array,
    numbers: Array,
    block: Any,
    filters: Array,
    gains: Array,
    unknown: Array,
    scratch: Array,
    *arrays: Array,
) -> None:
    """Draws the fluxes in `kept` whose first `uniform` number is not negative, and scores all of them.

    `fields` has an entry for each tile, or else one that is reused.
    """
    network, lanes = Network(modes, *arrays), dense.tile()
    volume, scales = fields.shape[1], Scales(*(Symbols(numbers[k]) for k in range(len(Scales._fields))))
    scratch = scratch.view(SCRATCH_ROWS, volume, lanes)
    for tile in loop(charges.shape[0]):
        field = fields[tile % fields.shape[0]].view(volume, FEATURES, lanes)
        own, charge = kept[tile].view(volume, 2, lanes), charges[tile]
        for some in _vectors():
            own[0, LEFT, some] = math.tau * charge[some]
            for site in loop(volume):
                scratch[POTENTIAL, site, some] = scratch[MOVES, site, some] = 0.0
        for start in loop(0, volume - 1, block):
            count = where(start + block < volume, block, volume - 1 - start)
            block_gains = gains[start].view(count, volume)
            _summarise(field, start, block_gains, unknown[start // block], charge, scales, scratch)
            for site in loop(start, start + count):
                _expect(field, site, filters, charge, scratch[CENTRED])
                network.forward(field, site)
                for some in _vectors():
                    left = own[site, LEFT, some]
                    mixture, _ = network.conditional(field, site, left, some)
                    choice, place = (uniform[tile, site, k, some] for k in range(2))
                    flux = where(
                        choice < 0, own[site, FLUX, some], mixture.draw(_one(choice), _one(place)).item()
                    )
                    own[site, FLUX, some], own[site + 1, LEFT, some] = flux, left - flux
                    log_q[tile, some] += mixture.log_prob(_one(flux)).item()
                    features: Any = own_features(_one(flux), scales)
                    for k, each in enumerate(features.elements(), OWN.start):
                        field[site, k, some] = each
                    scratch[CENTRED, site, some] = flux - _mean(charge[some], volume)
                    surprise = flux - field[site, EXPECTED.start, some]
                    scratch[SURPRISES, site - start, some] = surprise * (1 / network.widths[site])
            dense.multiply(block_gains, _rows(scratch[SURPRISES]), _rows(scratch[MOVES]), 1, transposed=True)


def _mean(charge: Value, volume: Value) -> Value:
    return charge * (math.tau / volume)


def _expect(field: Array, site: Value, filters: Array, charge: Array, centred: Array) -> None:
    sums = _zeros()
    for earlier in loop(site):
        for some, each in zip(dense.tile_vectors(), sums, strict=True):
            each.value += filters[site, earlier] * centred[earlier, some]
    for some, each in zip(dense.tile_vectors(), sums, strict=True):
        field[site, EXPECTED.start, some] = each.value + _mean(charge[some], field.shape[0])


def _summarise(
    field: Array, start: Value, gains: Array, unknown: Array, charge: Array, scales: Scales, scratch: Array
) -> None:
    """Moves the potential, and writes the summaries of the block that begins at `start`."""
    volume = field.shape[0]
    for some in _vectors():
        for site in loop(volume):
            scratch[POTENTIAL, site, some] = potential = (
                scratch[POTENTIAL, site, some] + scratch[MOVES, site, some]
            )
            for sign, each in enumerate((potential, -potential)):
                scratch[DENSITIES + sign, site, some] = cloud_density(
                    _one(unknown[site, 0]), _one(each)
                ).item()
    for cloud in loop(2):
        dense.multiply(gains, _rows(scratch[DENSITIES + cloud]), _rows(scratch[PULLS + cloud]), 1)
    for some in _vectors():
        drift, roughness, *sums = (Variable(constant(0.0, lanes=width())) for _ in range(6))
        sizes, masses = sums[:2], sums[2:]
        for site in loop(volume):
            for sign in range(2):
                sizes[sign].value += scratch[DENSITIES + sign, site, some]
        for site in loop(start):
            drift.value += scratch[CENTRED, site, some]
            roughness.value += field[site, ROUGHNESS, some]
            for sign in range(2):
                masses[sign].value += scratch[DENSITIES + sign, site, some] * field[site, ROUGHNESS, some]
        totals = _one(drift.value), _one(roughness.value)
        after = _one((volume - start).to(np.float32))
        for k in loop(gains.shape[0]):
            clouds = []
            for sign in range(2):
                pull, here = scratch[PULLS + sign, k, some], scratch[DENSITIES + sign, start + k, some]
                clouds.append(Cloud(*map(_one, (sizes[sign].value, pull, here, masses[sign].value))))
            found = summaries(clouds, *totals, _one(charge[some]), after, scales)
            for row, each in enumerate(found, SUMMARIES.start):
                field[start + k, row, some] = each.item()


def differentiate(
    modes: int, depth: int, upstream: Array, kept: Array, fields: Array, by_bias: Array, *arrays: Array
) -> None:
    """For each tile, the derivatives of upstream . log q by the bias and by the `depth` layers."""
    by_layer, sums, network = arrays[:depth], arrays[depth : 2 * depth], Network(modes, *arrays[2 * depth :])
    volume, lanes = fields.shape[1], dense.tile()
    sums = tuple(each.view(*each.shape[:2], width()) for each in sums)
    for tile in loop(upstream.shape[0]):
        field, own = fields[tile].view(volume, FEATURES, lanes), kept[tile].view(volume, 2, lanes)
        for site in loop(volume - 1):
            network.forward(field, site, with_slopes=True)
            for some in _vectors():
                mixture, heads = network.conditional(field, site, own[site, LEFT, some], some)
                log_q: Any = mixture.log_prob(_one(own[site, FLUX, some])).item()
                network.set_signals(gradient([log_q], [upstream[tile, some]], heads), some)
            network.backward(site, by_bias[tile], sums)
        for partial, total in zip(sums, by_layer, strict=True):
            dense.collect(partial, total[tile])
