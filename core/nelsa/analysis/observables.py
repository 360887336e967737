"""A user's own observables and derived quantities, on a stored run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from nelsa.analysis.ensembles import CheckedEnsemble
from nelsa.interfaces.estimator import Chunk, Ensemble, Probe, Reference, reported
from nelsa.interfaces.lattice import Couplings, Lattice, Named, Symmetry
from nelsa.interfaces.own import Own
from nelsa.recipes.functions import named_by_row, require_separate_samples, trial_configurations
from nelsa.runtime.errors import InputError, suggest
from nelsa.statistics.jackknife import Means
from nelsa.statistics.verdict import Assessment

SITES_AT_ONCE = 2**21
SAMPLES_TRIED = 4
# This prefix keeps the user's names apart from the lattice's.
MARK = "own:"

Observe = Callable[[Tensor], Mapping[str, Any]]
Derive = Callable[[Means], Mapping[str, Any]]


class _KnownMeans(dict):
    def __missing__(self, name: str) -> None:
        raise InputError(f"There is no mean '{name}' to derive from. {suggest(name, self)}")


class _AllOwn(Own):
    def defines(self, name: str) -> bool:
        return True


class Extended(Lattice):
    """Reports the user's quantities in the place of those of `inner`."""

    def __init__(self, inner: Lattice, derive: Derive | None) -> None:
        super().__init__(inner.space, inner.couplings)
        self.inner, self.own_derive, self.sectors = inner, derive, inner.sectors
        self.own = _AllOwn(inner.own.shapes, inner.own.parities)

    def terms(self, x: Tensor) -> Named:
        return self.inner.terms(x)

    def action(self, terms: Named, at: Couplings) -> Tensor:
        return self.inner.action(terms, at)

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        return self.inner.measure(x, terms, at) | self.inner.own.measure(x, terms)

    def symmetries(self) -> list[Symmetry]:
        return self.inner.symmetries()

    def averaged(self, measured: Named, terms: Named, at: Couplings) -> Named:
        own = {name: value for name, value in measured.items() if name.startswith(MARK)}
        return self.inner.averaged({k: v for k, v in measured.items() if k not in own}, terms, at) | own

    def derive(self, means: Means, at: Couplings) -> Means:
        own = {name.removeprefix(MARK): mean for name, mean in means.items() if name.startswith(MARK)}
        if self.own_derive is None:
            return own
        known = reported(self.inner, {k: mean for k, mean in means.items() if not k.startswith(MARK)}, at)
        rows = len(next(iter(means.values())))
        return own | named_by_row(self.own_derive(_KnownMeans(known | own)), rows, "derive", "replica")


class Observed(Ensemble):
    """A run's samples, with what `observe` makes of each configuration."""

    def __init__(self, inner: CheckedEnsemble, observe: Observe) -> None:
        self.inner, self.observe = inner, observe
        self.name, self.n, self.target = inner.name, inner.n, inner.target
        self.groups, self.serial, self.normalised = inner.groups, inner.serial, inner.normalised
        # The samples of a cold model may all be equal, which would hide that they are mixed.
        lattice = self.target.lattice
        tried = [inner.selection(SAMPLES_TRIED)[0], trial_configurations(lattice.space, lattice.spread)]
        require_separate_samples(self._observe, torch.cat(tried), "`observe`")

    def chunks(self) -> Iterator[Chunk]:
        for chunk, x in self.inner.with_configurations(
            max(1, SITES_AT_ONCE // self.target.lattice.space.size)
        ):
            own = {MARK + name: torch.from_numpy(value) for name, value in self._observe(x).items()}
            yield chunk._replace(measured=chunk.measured | own)

    def with_configurations(self, most: int) -> Iterator[tuple[Chunk, Tensor]]:
        return self.inner.with_configurations(most)

    def head(self, most: int = 2**17) -> Chunk:
        return self.inner.head(most)

    def examine(self, assessment: Assessment) -> None:
        self.inner.examine(assessment)

    def probes(self) -> list[Probe]:
        return self.inner.probes()

    def reference(self, at: Couplings) -> Reference | None:
        return self.inner.reference(at)

    def _observe(self, x: Tensor) -> Means:
        return named_by_row(self.observe(x.double()), len(x), "observe", "configuration")


def require_same_observables(ensembles: Sequence[Ensemble]) -> None:
    """Runs are pooled by the names of their columns, so each name must have one meaning."""
    first, *others = ensembles
    for other in others:
        ours, theirs = (getattr(each.target.lattice.own, "observables", {}) for each in (first, other))
        for name in ours | theirs:
            if name not in ours or name not in theirs or not ours[name].means_the_same(theirs[name]):
                raise InputError(
                    f"{first.name} and {other.name} differ in their observable '{name}', so they cannot be "
                    "pooled. Estimate them one by one, or make them with the same [observables]."
                )
