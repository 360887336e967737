"""`multiscale` as compiled kernels, with a sample in each vector lane. This form serves CPUs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nelsa.lanes import LaneNoise, kernel, run_parallel, shares, width
from nelsa_samplers.autoregressive.conditionals import StateConditional
from nelsa_samplers.multiscale.dense import tile
from nelsa_samplers.multiscale.form import Form
from nelsa_samplers.multiscale.heat_bath import Prepared
from nelsa_samplers.multiscale.kernels import WORK_ARRAYS, band_gradient, walk_band, walk_bath

CACHE_LINE = 64
# The work on a site's distribution takes about as long as this many products for each of its numbers.
PRODUCTS_PER_OUTPUT = 100


class LaneForm(Form):
    def allocate(self, n: int) -> Tensor:
        dtype = torch.int8 if isinstance(self.family, StateConditional) else torch.float32
        # Rows that are a power of two apart would all compete for the same few places in the cache.
        lines = -(-_whole_tiles(n) * dtype.itemsize // CACHE_LINE) | 1
        lanes = self.family.copies * lines * CACHE_LINE // dtype.itemsize
        return torch.empty(self.volume + 2, self.family.features, lanes, dtype=dtype)

    def _field(self) -> np.ndarray:
        return self.field.numpy().reshape(*self.field.shape[:2], self.family.copies, -1)

    def _workspace(self, weights: Sequence[Tensor]) -> Tensor:
        rows = max(extent for matrix in weights for extent in matrix.shape[1:])
        return torch.empty(WORK_ARRAYS, rows | 1, self.family.copies, tile())

    def _products(self, band: int) -> int:
        """The work for one site of one sample."""
        matrices = sum(matrix.shape[1] * matrix.shape[2] for matrix in self.weights[band])
        return (matrices + PRODUCTS_PER_OUTPUT * self.family.outputs) * self.family.copies

    def walk(
        self, n: int, given: Prepared, rng: torch.Generator | None = None, explored: Tensor | None = None
    ) -> Tensor:
        padded, family, bath, drawing = _whole_tiles(n), self.family, self.bath, rng is not None
        log_q, rows = torch.zeros(padded, dtype=torch.float64), np.full(padded, -1, np.int32)
        if explored is not None:
            rows[:n] = explored.numpy()
        batch = self._field(), log_q, LaneNoise.seeds(padded, rng) if rng else np.empty((4, 0), np.uint32)
        network = self.bands and kernel(walk_band, type(self.bands[0]), family, drawing)
        shapes = (1, *given.own.shape[1:]), tuple(given.common.shape)
        exact = kernel(walk_bath, type(bath), family, drawing, shapes)
        jobs = [(band, weights) for band, weights in zip(self.bands, self.weights, strict=True)]

        def work(start: int, stop: int, spaces: list[Tensor]) -> None:
            for (band, weights), space in zip(jobs, spaces, strict=True):
                network(
                    *batch, rows, start, stop, band.rows.start, band.context, band.classes, space, *weights
                )  # type: ignore[operator]
            if len(bath.sites):
                exact(*batch, start, stop, bath.start, bath.neighbours, *given)

        products = sum(len(band.context) * self._products(k) for k, band in enumerate(self.bands))
        parts = shares(padded // tile(), padded * products)
        run_parallel(
            work,
            [(x.start * tile(), x.stop * tile(), list(map(self._workspace, self.weights))) for x in parts],
        )
        return log_q[:n]

    def gradients(self, bands: Sequence[int], signal: Tensor) -> list[list[Tensor]]:
        """Threads share the classes, so the sums do not depend on how many there are."""
        padded = np.zeros(_whole_tiles(len(signal)), np.float32)
        padded[: len(signal)] = signal.numpy()
        function, field = kernel(band_gradient, type(self.bands[0]), self.family), self._field()
        found = [list(map(torch.empty_like, self.weights[band])) for band in bands]
        costs = [np.diff(self.bands[band].class_starts) * self._products(band) for band in bands]
        middles = np.concatenate(costs).cumsum() - np.concatenate(costs) / 2
        total, offsets = sum(map(np.sum, costs)), np.cumsum([0, *map(len, costs)])
        count = len(shares(len(middles), 2 * len(padded) * total))
        cuts, lanes = np.searchsorted(middles, np.linspace(0, total, count + 1)), width()

        def work(first: int, last: int, spaces: list[Tensor]) -> None:
            for k, band in enumerate(self.bands[each] for each in bands):
                weights, own = (
                    self.weights[bands[k]],
                    np.clip([first, last], *offsets[k : k + 2]) - offsets[k],
                )
                sums = [torch.zeros(*matrix.shape[1:], lanes) for matrix in weights]
                layout = band.rows.start, band.context, band.by_class, band.class_starts
                function(field, padded, *own, *layout, spaces[k], *weights, *found[k], *sums)

        run_parallel(
            work,
            [(*cuts[k : k + 2], [self._workspace(self.weights[b]) for b in bands]) for k in range(count)],
        )
        return found


def _whole_tiles(n: int) -> int:
    return n + -n % tile()
