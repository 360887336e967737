"""The samples of an annealed population: those at the end of its path, and those along it."""

from collections.abc import Iterator
from functools import cached_property

import h5py
import numpy as np
import torch

from nelsa.analysis.ensembles import CheckedEnsemble, HotterEnsemble
from nelsa.interfaces.estimator import Chunk
from nelsa.interfaces.lattice import Couplings, Target
from nelsa.sampling.ladder import inverse_temperature
from nelsa.sampling.populations import PATH
from nelsa.statistics.populations import assess_families
from nelsa.statistics.verdict import Assessment
from nelsa.storage.reading import BYTES_PER_READ, reading


class AnnealedEnsemble(CheckedEnsemble):
    """The samples at the run's own temperature, from which those along the path can be reached."""

    def examine(self, assessment: Assessment) -> None:
        assess_families(self.groups, self.column_at, assessment)

    def nearest(self, at: Couplings) -> CheckedEnsemble:
        name = inverse_temperature(self.target)
        if name is None or at[name] == self.target.at[name]:
            return self
        scale = min([1.0, *self._scales], key=lambda each: abs(each - at[name] / self.target.at[name]))
        if scale == 1:
            return self
        if scale not in self._rungs:
            couplings = {**self.target.at, name: self.target.at[name] * scale}
            self._rungs[scale] = PathRung(self, scale, Target(self.target.lattice, couplings))
        return self._rungs[scale]

    def scales_by_row(self) -> Iterator[tuple[int, np.ndarray]]:
        """The scales of the rows that are present, in pieces, each with its place among those rows."""
        for first in range(0, self.n, BYTES_PER_READ):
            yield first, self.column(f"{PATH}/scale", slice(first, first + BYTES_PER_READ))

    @cached_property
    def _scales(self) -> list[float]:
        with reading(self.path) as file:
            if PATH not in file["samples"]:
                return []
        return sorted({scale for _, scales in self.scales_by_row() for scale in np.unique(scales).tolist()})

    @cached_property
    def _rungs(self) -> dict[float, PathRung]:
        return {}


class PathRung(HotterEnsemble, AnnealedEnsemble):
    """The samples at one point of the path."""

    def __init__(self, run: AnnealedEnsemble, scale: float, target: Target) -> None:
        super().__init__(run, target, f"the path of {run.name} at {scale:.4g}")
        own = np.concatenate([first + np.flatnonzero(each == scale) for first, each in run.scales_by_row()])
        sizes = np.bincount(np.searchsorted(np.cumsum(run.groups), own, "right"))
        self.n, self.groups = len(own), sizes[sizes > 0].tolist()
        #: The stretches of the file's rows that belong to it.
        starts, counts = np.array([(rows.start, len(rows)) for rows in run.rows]).T
        stretch = np.searchsorted(counts.cumsum(), own, "right")
        own += (starts - counts.cumsum() + counts)[stretch]
        self.rows = [range(k[0], k[-1] + 1) for k in np.split(own, np.flatnonzero(np.diff(own) > 1) + 1)]

    def chunks(self) -> Iterator[Chunk]:
        """Each population has a short stretch of rows, and a reader of chunks needs longer ones."""
        waiting: list[Chunk] = []
        for chunk in super().chunks():
            waiting.append(chunk)
            if len(waiting) == 256:
                yield waiting[0].joined(*waiting[1:])
                waiting = []
        if waiting:
            yield waiting[0].joined(*waiting[1:])

    def _read(self, samples: h5py.Group, name: str, rows: slice) -> np.ndarray:
        if name != "log_w":
            return samples[f"{PATH}/{name}"][rows]
        log_q = torch.from_numpy(self._read(samples, "log_q", rows))
        return self.target.log_weight(self._group(samples, "terms", rows), log_q).numpy()
