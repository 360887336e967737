"""The kernels of `multiscale`. Each goes through its sites once, and finishes a tile of samples in the cache.

They hold only the loops. The arithmetic is that of the torch form, traced through `Symbols`.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from nelsa.lanes import (
    Array,
    LaneNoise,
    Lanes,
    Symbols,
    Table,
    Value,
    Variable,
    clamp,
    constant,
    gradient,
    loop,
    vectors,
    when,
    where,
    width,
)
from nelsa_samplers.autoregressive.conditionals import Binary, Conditional
from nelsa_samplers.multiscale.bath_tables import BathTables
from nelsa_samplers.multiscale.dense import add_outer, collect, multiply, tile
from nelsa_samplers.multiscale.heat_bath import HeatBath, Prepared
from nelsa_samplers.multiscale.lookups import multiply_by_tables, tabulate
from nelsa_samplers.multiscale.network import Activation, BandNetworks

# So many samples go through all sites together. Their generators and sums then stay in the first cache.
SAMPLES_TOGETHER = 1024
#: A workspace has this many arrays of activations: the inputs, the units, and two for each output layer.
WORK_ARRAYS = 6


def _read(array: Array, rows: int, copies: int, lanes: Lanes) -> Any:
    """The first rows and copies of an array (row, copy, lane), as (site, row, lane) for one sample."""
    return Symbols([[[array[row, copy, lanes] for copy in range(copies)] for row in range(rows)]])


def _write(array: Array, values: Any, lanes: Lanes) -> None:
    for (_, row, copy), value in np.ndenumerate(values.values):
        array[row, copy, lanes] = value


def _groups(start: Value, stop: Value) -> Iterator[tuple[Value, Value]]:
    for first in loop(start, stop, SAMPLES_TOGETHER):
        yield first, clamp(first + SAMPLES_TOGETHER, max=stop)


def _noise(drawing: bool, seeds: Array, lanes: Lanes) -> Any:
    return LaneNoise.of(seeds, lanes) if drawing else nullcontext()


class _Network:
    """The network of one class of sites, with its activations in a workspace.

    With `tables`, its first layer is looked up in them.
    """

    def __init__(
        self,
        kind: type[BandNetworks],
        activate: Activation,
        family: Conditional,
        field: Array,
        work: Array,
        tables: Array | None,
    ) -> None:
        self.kind, self.activate, self.family = kind, activate, family
        self.layers, self.tables = kind.layers(family), tables
        self.field = field.view(field.shape[0], family.features, family.copies, field.shape[3])
        self.inputs, self.units, *rest = (
            work[place].view(work.shape[1], family.copies, tile()) for place in range(WORK_ARRAYS)
        )
        self.hidden, self.outputs = rest[: len(self.layers)], rest[2:][: len(self.layers)]

    def load(self, weights: Sequence[Array], context: Array) -> None:
        """Prepares for a class of sites, given the context of one of them."""

        def lower(place: Value) -> Value:
            padding = context[place // self.family.features] == self.field.shape[0] - 1
            return where(padding, 0.0, -1.0 if self.family.is_odd else 0.0)

        if self.tables:
            tabulate(weights[0], lower, self.tables)

    def forward(self, weights: Sequence[Array], context: Array, start: Value, for_gradient: bool) -> None:
        """Leaves the outputs for the tile of samples that begins at `start`."""
        features, (first, *later) = self.family.features, weights

        def fetch(place: Value, copy: Value) -> Array:
            return self.field[context[place // features], place % features, copy].after(start)

        if not self.tables:
            multiply(first, self.inputs, self.units, self.family.copies, fetch=fetch)
        else:
            multiply_by_tables(self.tables, first, fetch, self.inputs, self.units)
            for place in loop(first.shape[1]) if for_gradient else ():
                for copy in loop(self.family.copies):
                    self.inputs[place, copy, Lanes(0, tile())] = fetch(place, copy)[Lanes(0, tile())]
        for unit, lanes, _, activated in self._activations(first.shape[0]):
            for array, values in zip(self.hidden, activated, strict=True):
                _write(array.after(unit), values, lanes)
        for layer, matrix, hidden, outputs in zip(self.layers, later, self.hidden, self.outputs, strict=True):
            multiply(matrix, hidden, outputs, layer.copies)

    def _activations(self, count: Value) -> Iterator[tuple[Value, Lanes, Any, list[Any]]]:
        for unit in loop(count):
            number: Any = Symbols(unit.to(np.float32))
            for lanes in vectors(0, tile(), _span(self.family.copies)):
                given = _read(self.units.after(unit), 1, self.family.copies, lanes)
                yield unit, lanes, given, self.activate(given, number, self.family)

    def head(self, row: Value, start: Value) -> Iterator[tuple[Lanes, Lanes, list[Any], Any]]:
        """For each vector: its lanes in the tile and in the field, its outputs, and the site's features."""
        family = self.family
        for lanes in vectors(0, tile(), _span(family.outputs * family.copies)):
            own = Lanes(start + lanes.start, lanes.width)
            outputs = [_read(x, *layer, lanes) for x, layer in zip(self.outputs, self.layers, strict=True)]
            yield lanes, own, outputs, _read(self.field[row], family.features, family.copies, own).float()

    def backward(self, weights: Sequence[Array], sums: Sequence[Array]) -> None:
        """Adds to the matrices' gradients, once the outputs have been replaced by their own."""
        for layer, matrix, hidden, outputs, total in zip(
            self.layers, weights[1:], self.hidden, self.outputs, sums[1:], strict=True
        ):
            add_outer(outputs, hidden, total, layer.copies)
            multiply(matrix, outputs, hidden, layer.copies, transposed=True)
        for unit, lanes, given, activated in self._activations(weights[0].shape[0]):
            signals = [
                _read(x.after(unit), 1, k, lanes) for x, (_, k) in zip(self.hidden, self.layers, strict=True)
            ]
            (slopes,) = _slopes(_flat(activated), _flat(signals), [given])
            _write(self.units.after(unit), slopes, lanes)
        add_outer(self.units, self.inputs, sums[0], self.family.copies)


def _used(matrices: Sequence[Array], used: Array) -> list[Array]:
    """Of one class's matrices, the parts with so many units and inputs."""
    first, *later = matrices
    # The counts come from a run file, and nothing else checks a kernel's bounds.
    units, inputs = (clamp(used[axis], 1, first.shape[axis]) for axis in (0, 1))
    return [first.corner(units, inputs), *(each.corner(each.shape[0], units) for each in later)]


def _span(numbers: int) -> int:
    """The lanes that a formula takes at once. Short ones take several vectors, to fill each other's waits."""
    return tile() if numbers == 1 else width() * (2 if numbers <= 32 else 1)


def _flat(arrays: Sequence[Symbols]) -> list[Value]:
    return [value for each in arrays for value in each.elements()]


def _slopes(results: list[Value], signals: list[Value], inputs: list[Symbols]) -> list[Symbols]:
    """The derivatives of signals . results, in the shapes of the inputs."""
    found = iter(gradient(results, signals, _flat(inputs)))
    return [Symbols([next(found) for _ in each.elements()]).view(*each.shape) for each in inputs]


def walk_band(
    kind: type[BandNetworks],
    activate: Activation,
    family: Conditional,
    tabulated: bool,
    drawing: bool,
    field: Array,
    log_q: Array,
    seeds: Array,
    explored: Array,
    start: Value,
    stop: Value,
    first_row: Value,
    context: Array,
    classes: Array,
    used: Array,
    work: Array,
    tables: Array,
    *weights: Array,
) -> None:
    """Adds a band's log probability to the samples from `start` to `stop`, and perhaps draws it first."""
    network = _Network(kind, activate, family, field, work, tables if tabulated else None)
    loaded = Variable(-1)
    for first, last in _groups(start, stop):
        for site in loop(context.shape[0]):
            row, which = first_row + site, classes[site]
            own_weights = _used([each[which] for each in weights], used[which])
            with when(which != loaded.value):
                network.load(own_weights, context[site])
                loaded.value = which
            for begin in loop(first, last, tile()):
                network.forward(own_weights, context[site], begin, for_gradient=False)
                for _, lanes, outputs, features in network.head(row, begin):
                    logits = kind.logits(outputs, family)
                    if drawing:
                        here: Any = Symbols(explored[lanes] == row.to(np.int32))
                        with LaneNoise.of(seeds, lanes) as noise:
                            family.draw(logits, noise, features, here)
                        _write(network.field[row], features, lanes)
                    log_q[lanes] += family.log_prob(logits, features).item()


def band_gradient(
    kind: type[BandNetworks],
    activate: Activation,
    family: Conditional,
    tabulated: bool,
    field: Array,
    signal: Array,
    first_class: Value,
    last_class: Value,
    first_row: Value,
    context: Array,
    by_class: Array,
    class_starts: Array,
    used: Array,
    work: Array,
    tables: Array,
    *matrices: Array,
) -> None:
    """Of signal . log q, for some classes. `matrices` are the weights, their gradients, and zeroed sums."""
    network = _Network(kind, activate, family, field, work, tables if tabulated else None)
    count = len(matrices) // 3
    weights, gradients = matrices[:count], matrices[count : 2 * count]
    sums = [each.view(*each.shape[:2], width()) for each in matrices[2 * count :]]
    for which in loop(first_class, last_class):
        own_weights = _used([each[which] for each in weights], used[which])
        network.load(own_weights, context[by_class[class_starts[which]]])
        for place in loop(class_starts[which], class_starts[which + 1]):
            site = by_class[place]
            for begin in loop(0, signal.shape[0], tile()):
                network.forward(own_weights, context[site], begin, for_gradient=True)
                for lanes, own, outputs, features in network.head(first_row + site, begin):
                    log_prob: Any = family.log_prob(kind.logits(outputs, family), features).item()
                    signals = [signal[own].to(log_prob.dtype)]
                    for array, each in zip(
                        network.outputs, _slopes([log_prob], signals, outputs), strict=True
                    ):
                        _write(array, each, lanes)
                network.backward(own_weights, _used(sums, used[which]))
        for total, matrix in zip(sums, gradients, strict=True):
            collect(total, matrix[which])


def pick_lanes(source: Array, picked: Array, target: Array) -> None:
    """target[row, k] = source[row, picked[k]]. The number of picks is a multiple of four."""
    for row in loop(source.shape[0]):
        for first in loop(0, picked.shape[0], 4):
            for lane in (first + k for k in range(4)):
                target[row, lane] = source[row, picked[lane]]


def walk_bath(
    kind: type[HeatBath],
    family: Conditional,
    drawing: bool,
    shapes: tuple[tuple[int, ...], ...],
    field: Array,
    log_q: Array,
    seeds: Array,
    start: Value,
    stop: Value,
    first_row: Value,
    neighbours: Array,
    strengths: Array,
    own: Array,
    common: Array,
    tables: Array,
) -> None:
    """As `walk_band`, for the heat bath. `shapes` are those of one site's `own` numbers, and of `common`."""
    size, span = (family.features, family.copies), _span(family.features * family.copies)
    field = field.view(field.shape[0], *size, field.shape[3])
    for first, last in _groups(start, stop):
        for site in loop(neighbours.shape[0]):
            numbers = (
                Symbols.read(x.view(*shape)) for x, shape in zip((own[site], common), shapes, strict=True)
            )
            given = Prepared._make([None, *numbers, Table(tables)])
            for lanes in vectors(first, last, span):
                sums = [Variable(constant(0.0, lanes=span)) for _ in np.ndindex(size)]
                for slot in loop(neighbours.shape[1]):
                    seen = _read(field[neighbours[site, slot]], *size, lanes)
                    for total, value in zip(sums, seen.elements(), strict=True):
                        total.value += strengths[site, slot] * value
                pull: Any = Symbols([total.value for total in sums]).view(1, *size)
                features = _read(field[first_row + site], *size, lanes).float()
                with _noise(drawing, seeds, lanes) as noise:
                    log_q[lanes] += kind.score(family, pull, features, given, noise).item()
                if drawing:
                    _write(field[first_row + site], features, lanes)


def walk_bath_by_tables(
    family: Binary,
    drawing: bool,
    degree: int,
    field: Array,
    log_q: Array,
    seeds: Array,
    start: Value,
    stop: Value,
    first_row: Value,
    neighbours: Array,
    strengths: Array,
    own: Array,
    common: Array,
    _: Array,
) -> None:
    tables, field = BathTables(family, degree), field.view(field.shape[0], field.shape[3])
    for first, last in _groups(start, stop):
        for site in loop(neighbours.shape[0]):
            tables.load(site, strengths, own, common)
            row, seen = field[first_row + site], [field[neighbours[site, k]] for k in range(degree)]
            for lanes in vectors(first, last, tile()):
                combinations = tables.combinations([each[lanes] for each in seen])
                if drawing:
                    with LaneNoise.of(seeds, Lanes(lanes.start, width())) as noise:
                        row[lanes] = tables.draw(combinations, noise)
                tables.add_log_prob(combinations, row[lanes], log_q.after(lanes.start))
