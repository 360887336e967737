"""`multiscale` as compiled kernels, with a sample in each vector lane. This form serves CPUs."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa.lanes import LaneNoise, can_look_up, kernel, run_parallel, shares, width
from nelsa_samplers.autoregressive.conditionals import Binary
from nelsa_samplers.multiscale.bath_tables import MOST_NEIGHBOURS
from nelsa_samplers.multiscale.dense import tile
from nelsa_samplers.multiscale.form import Form
from nelsa_samplers.multiscale.heat_bath import Prepared
from nelsa_samplers.multiscale.kernels import (
    WORK_ARRAYS,
    band_gradient,
    pick_lanes,
    walk_band,
    walk_bath,
    walk_bath_by_tables,
)
from nelsa_samplers.multiscale.lookups import table_shape
from nelsa_samplers.multiscale.network import BandNetworks

CACHE_LINE = 64
# The work on a site's distribution takes about as long as this many products for each of its numbers.
PRODUCTS_PER_OUTPUT = 100
PRODUCTS_PER_COPY = 20


class LaneForm(Form):
    def allocate(self, n: int) -> Tensor:
        dtype = torch.int8 if self.family.fits_bytes else torch.float32
        # Rows that are a power of two apart would all compete for the same few places in the cache.
        lines = -(-_whole_tiles(n) * dtype.itemsize // CACHE_LINE) | 1
        lanes = self.family.copies * lines * CACHE_LINE // dtype.itemsize
        return torch.empty(self.volume + 2, self.family.features, lanes, dtype=dtype)

    def _by_copy(self, field: Tensor) -> np.ndarray:
        return field.numpy().reshape(*field.shape[:2], self.family.copies, -1)

    @cached_property
    def _tabulated(self) -> bool:
        """Whether first layers are looked up."""
        return all(band.rounds for band in self.bands) and can_look_up()

    def _workspace(self, weights: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """For the activations, and for the tables of the first layer."""
        rows = max(extent for matrix in weights for extent in matrix.shape[1:])
        activations = torch.empty(WORK_ARRAYS, rows | 1, self.family.copies, tile())
        return activations, torch.empty(table_shape(*weights[0].shape[1:]))

    def _products(self, band: int) -> int:
        """The work for one site of one sample."""
        matrices = sum(matrix.shape[1] * matrix.shape[2] for matrix in self.weights[band])
        return (matrices + PRODUCTS_PER_OUTPUT * self.family.outputs) * self.family.copies

    def _kernel(self, body: Callable[..., None], band: BandNetworks, *more: Any) -> Callable[..., None]:
        return kernel(body, type(band), band.activation(), self.family, self._tabulated, *more)

    def _bath_kernel(self, given: Prepared, drawing: bool) -> Callable[..., None]:
        degree = self.bath.neighbours.shape[1]
        if isinstance(self.family, Binary) and degree <= MOST_NEIGHBOURS and can_look_up():
            return kernel(walk_bath_by_tables, self.family, drawing, degree)
        shapes = (1, *given.own.shape[1:]), tuple(given.common.shape)
        return kernel(walk_bath, type(self.bath), self.family, drawing, shapes)

    def walk(
        self, n: int, given: Prepared, rng: torch.Generator | None = None, explored: Tensor | None = None
    ) -> Tensor:
        padded, bath, drawing = _whole_tiles(n), self.bath, rng is not None
        tile_lanes = tile()
        log_q, rows = torch.zeros(padded, dtype=torch.float64), np.full(padded, -1, np.int32)
        if explored is not None:
            rows[:n] = explored.numpy()
        batch = (
            self._by_copy(self.field),
            log_q,
            LaneNoise.seeds(padded, rng) if rng else np.empty((4, 0), np.uint32),
        )
        exact = self._bath_kernel(given, drawing)
        learned = [self._kernel(walk_band, band, drawing) for band in self.bands]

        def work(tiles: slice, spaces: list[tuple[Tensor, Tensor]]) -> None:
            samples = tiles.start * tile_lanes, tiles.stop * tile_lanes
            for k, band in enumerate(self.bands):
                layout = band.rows.start, self.contexts[k], band.classes, band.used
                learned[k](*batch, rows, *samples, *layout, *spaces[k], *self.weights[k])
            if self.exact_sites:
                exact(*batch, *samples, bath.start, bath.neighbours, *given)

        products = sum(len(band.context) * self._products(k) for k, band in enumerate(self.bands))
        parts = shares(padded // tile_lanes, padded * products)
        run_parallel(work, [(part, list(map(self._workspace, self.weights))) for part in parts])
        return log_q[:n]

    def _with_signal(self, signal: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The field's first rows and the signal, in whole tiles. Samples without a signal may be left out."""
        field, samples = self._by_copy(self.field), np.flatnonzero(signal)
        if _whole_tiles(len(samples)) in (0, _whole_tiles(len(signal))):
            return field, np.pad(signal, (0, -len(signal) % tile()))
        spare = 0, -len(samples) % tile()
        chosen, picked = self._by_copy(self.allocate(len(samples))), np.pad(samples, spare).astype(np.int32)
        chosen[-2], chosen[-1] = 1, 0
        source, target = (each[:rows].reshape(-1, each.shape[3]) for each in (field, chosen))
        parts = shares(len(source), PRODUCTS_PER_COPY * len(source) * len(picked))
        run_parallel(kernel(pick_lanes), [(source[part], picked, target[part]) for part in parts])
        return chosen, np.pad(signal[samples], spare)

    def gradients(self, bands: Sequence[int], signal: Tensor) -> list[list[Tensor]]:
        """Threads share the classes of all bands, so the sums do not depend on how many there are."""
        field, padded = self._with_signal(signal.numpy(), self.bands[bands[-1]].rows.stop)
        function = self._kernel(band_gradient, self.bands[0])
        found = {band: list(map(torch.empty_like, self.weights[band])) for band in bands}
        costs = [np.diff(self.bands[band].class_starts) * self._products(band) for band in bands]
        starts = dict(zip(bands, np.cumsum([0, *map(len, costs[:-1])]), strict=True))

        def job(band: int, classes: np.ndarray) -> tuple[Any, ...]:
            own, weights = self.bands[band], self.weights[band]
            span = np.clip(classes - starts[band], 0, own.class_count)
            layout = own.rows.start, self.contexts[band], own.by_class, own.class_starts, own.used
            sums = [torch.zeros(*matrix.shape[1:], width()) for matrix in weights]
            return field, padded, *span, *layout, *self._workspace(weights), *weights, *found[band], *sums

        def work(*jobs: tuple[Any, ...]) -> None:
            for arguments in jobs:
                function(*arguments)

        cuts = _even_cuts(2 * len(padded) * np.concatenate(costs))
        run_parallel(
            work, [tuple(job(band, cuts[k : k + 2]) for band in bands) for k in range(len(cuts) - 1)]
        )
        return list(found.values())


def _even_cuts(products: np.ndarray) -> np.ndarray:
    """Where each thread's pieces of work begin, and where the last ones end."""
    total = int(products.sum())
    ends = np.linspace(0, total, len(shares(len(products), total)) + 1)
    return np.searchsorted(products.cumsum() - products / 2, ends)


def _whole_tiles(n: int) -> int:
    return n + -n % tile()
