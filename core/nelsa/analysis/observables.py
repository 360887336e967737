"""A user's own observables and derived quantities, on a stored run."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa.analysis.ensembles import CheckedEnsemble
from nelsa.interfaces.estimator import Chunk, Ensemble, Probe, Reference
from nelsa.interfaces.lattice import Couplings, Lattice, Named, Symmetry
from nelsa.runtime.errors import InputError, suggest
from nelsa.runtime.streams import generator
from nelsa.statistics.jackknife import Means
from nelsa.statistics.verdict import Assessment

SITES_AT_ONCE = 2**21
TRIED_ALONE = 4
# This prefix keeps the user's names apart from the lattice's.
MARK = "own:"

Observe = Callable[[Tensor], Mapping[str, Any]]
Derive = Callable[[Means], Mapping[str, Any]]


class _KnownMeans(dict):
    def __missing__(self, name: str) -> None:
        raise InputError(f"There is no mean '{name}' to derive from. {suggest(name, self)}")


class Extended(Lattice):
    """Reports the user's quantities in the place of those of `inner`."""

    def __init__(self, inner: Lattice, derive: Derive | None) -> None:
        super().__init__(inner.space, inner.couplings)
        self.inner, self.own_derive, self.sectors = inner, derive, inner.sectors

    def terms(self, x: Tensor) -> Named:
        return self.inner.terms(x)

    def action(self, terms: Named, at: Couplings) -> Tensor:
        return self.inner.action(terms, at)

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        return self.inner.measure(x, terms, at)

    def symmetries(self) -> list[Symmetry]:
        return self.inner.symmetries()

    def averaged(self, measured: Named, terms: Named, at: Couplings) -> Named:
        own = {name: value for name, value in measured.items() if name.startswith(MARK)}
        return self.inner.averaged({k: v for k, v in measured.items() if k not in own}, terms, at) | own

    def derive(self, means: Means, at: Couplings) -> Means:
        own = {name.removeprefix(MARK): mean for name, mean in means.items() if name.startswith(MARK)}
        if self.own_derive is None:
            return own
        known = self.inner.derive({k: mean for k, mean in means.items() if not k.startswith(MARK)}, at)
        rows = len(next(iter(means.values())))
        return own | _by_row(self.own_derive(_KnownMeans(known | own)), rows, "derive", "replica")


class Observed(Ensemble):
    """A run's samples, with what `observe` makes of each configuration."""

    def __init__(self, inner: CheckedEnsemble, observe: Observe) -> None:
        self.inner, self.observe = inner, observe
        self.name, self.n, self.target = inner.name, inner.n, inner.target
        self.groups, self.serial, self.normalised = inner.groups, inner.serial, inner.normalised
        self._require_separate_samples()

    def chunks(self) -> Iterator[Chunk]:
        size, done = max(1, SITES_AT_ONCE // self.target.lattice.space.size), 0
        for chunk in self.inner.chunks():
            for start in range(0, len(chunk.log_density), size):
                part = chunk.take(slice(start, start + size))
                x = self.inner.configurations(slice(done, done := done + len(part.log_density)))
                own = {MARK + name: torch.from_numpy(value) for name, value in self._observe(x).items()}
                yield part._replace(measured=part.measured | own)

    def head(self, most: int = 2**17) -> Chunk:
        return self.inner.head(most)

    def examine(self, assessment: Assessment) -> None:
        self.inner.examine(assessment)

    def probes(self) -> list[Probe]:
        return self.inner.probes()

    def reference(self, at: Couplings) -> Reference | None:
        return self.inner.reference(at)

    def _observe(self, x: Tensor) -> Means:
        return _by_row(self.observe(x.double()), len(x), "observe", "configuration")

    def _require_separate_samples(self) -> None:
        """Refuses an `observe` that mixes samples, since its value would get the weight of only one."""
        x = self.inner.selection(TRIED_ALONE)[0]
        # The samples of a cold model may all be equal, which would hide that they are mixed.
        x = torch.cat([x, self.target.lattice.space.random(TRIED_ALONE, generator(0))])
        together, alone = self._observe(x), [self._observe(x[[row]]) for row in range(len(x))]
        for name, values in together.items():
            apart = np.concatenate([each[name] for each in alone])
            scale = np.nan_to_num(abs(values), posinf=0).max(initial=0)
            if apart.shape != values.shape or not np.allclose(values, apart, 1e-5, 1e-5 * scale, True):
                raise InputError(
                    f"`observe` gives a value of '{name}' that depends on the other samples in the batch, or "
                    "on chance, so it cannot be weighted. Compute each value from its own configuration: "
                    "axis 0 counts the samples, and the lattice's axes begin at 1."
                )


def _by_row(given: Any, rows: int, function: str, row: str) -> Means:
    if not isinstance(given, Mapping):
        raise InputError(f"`{function}` must return a dict of named values, not a {type(given).__name__}.")
    found = {str(name): np.asarray(value) for name, value in given.items()}
    for name, value in found.items():
        if value.shape[:1] != (rows,) or value.dtype.kind not in "biuf":
            raise InputError(
                f"`{function}` gives '{name}' as {value.dtype} of the shape {value.shape}. It must be real, "
                f"and keep the first axis, which has one entry for each {row} (here {rows})."
            )
    return {name: value.astype(float) for name, value in found.items()}
