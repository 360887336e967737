"""The hotter samples of a tempering run that kept all its temperatures."""

from functools import cached_property

import h5py
import numpy as np

from nelsa.analysis.ensembles import CheckedEnsemble, HotterEnsemble
from nelsa.interfaces.lattice import Couplings, Target
from nelsa.sampling.ladder import LADDER, inverse_temperature
from nelsa.storage.reading import BYTES_PER_READ, reading


class TemperedEnsemble(CheckedEnsemble):
    """The samples at the run's own temperature, from which those of the others can be reached."""

    def nearest(self, at: Couplings) -> CheckedEnsemble:
        name = self._inverse_temperature
        if name is None:
            return self
        distances = abs(np.log(self._scales / max(at[name] / self.target.at[name], 1e-300)))
        return self._rungs[int(distances.argmin())]

    @cached_property
    def _scales(self) -> np.ndarray:
        with reading(self.path) as file:
            return file[LADDER].attrs["scales"]

    @cached_property
    def _inverse_temperature(self) -> str | None:
        return inverse_temperature(self.target)

    @cached_property
    def _rungs(self) -> list[CheckedEnsemble]:
        name, own = self._inverse_temperature, self.target
        assert name is not None
        couplings = ({**own.at, name: own.at[name] * float(scale)} for scale in self._scales[1:])
        return [self, *(Rung(self, k, Target(own.lattice, at)) for k, at in enumerate(couplings, 1))]


class Rung(HotterEnsemble):
    """The samples of one replica of the ladder."""

    def __init__(self, run: TemperedEnsemble, rung: int, target: Target) -> None:
        super().__init__(run, target, f"rung {rung} of {run.name}")
        self._rung = rung

    def _read(self, samples: h5py.Group, name: str, rows: slice) -> np.ndarray:
        if name in ("log_q", "log_w"):
            terms = self._group(samples, "terms", rows)
            return (-self.target.action(terms) * (name == "log_q")).numpy()
        # HDF5 would read one rung a number at a time, so whole rows are read, a few at once.
        data = samples[f"{LADDER}/{name}"]
        wanted, most = range(len(data))[rows], max(1, BYTES_PER_READ * len(data) // data.nbytes)
        pieces = (wanted[first : first + most] for first in range(0, max(1, len(wanted)), most))
        return np.concatenate([data[at.start : at.stop : at.step][:, self._rung].copy() for at in pieces])
