"""A stored run's samples, with the evidence that they are checked against."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import h5py
import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.estimator import Chunk, Phases, Probe, Reference
from nelsa.interfaces.lattice import Couplings, Lattice, Target
from nelsa.runtime import interrupts
from nelsa.runtime.streams import generator, stream_seed
from nelsa.sampling import evidence
from nelsa.statistics.weights import WeightSummary
from nelsa.storage.lowest import read_lowest
from nelsa.storage.reading import StoredEnsemble, named, read_recipe, reading

NUMBERS_PER_READ = 2**22
# Enough for the check of phases, which needs 100 effective samples.
FEWEST_IMAGES = 128


class CheckedEnsemble(StoredEnsemble):
    """Evidence that the file does not hold is gathered when it is asked for."""

    def nearest(self, at: Couplings) -> CheckedEnsemble:
        """Of all the samples in the file, those that are best reweighted to the couplings `at`."""
        return self

    def configurations(self, rows: slice) -> Tensor:
        return self.target.lattice.space.unpack(self.column("configurations", rows))

    def with_configurations(self, most: int) -> Iterator[tuple[Chunk, Tensor]]:
        done = 0
        for chunk in self.chunks():
            for start in range(0, len(chunk.log_density), most):
                part = chunk.take(slice(start, start + most))
                yield part, self.configurations(slice(done, done := done + len(part.log_density)))

    def column_at(self, name: str, rows: np.ndarray, width: int = 1) -> np.ndarray:
        """These rows of a column that has `width` numbers in each. The row numbers must not decrease."""
        block, parts = rows // max(1, NUMBERS_PER_READ // width), []
        for some in np.split(rows, np.flatnonzero(np.diff(block)) + 1):
            interrupts.check()
            parts.append(self.column(name, slice(int(some[0]), int(some[-1]) + 1))[some - some[0]])
        return np.concatenate(parts)

    def configurations_at(self, rows: np.ndarray) -> Tensor:
        space = self.target.lattice.space
        return space.unpack(self.column_at("configurations", rows, space.size))

    def lowest(self) -> Tensor | None:
        with reading(self.path) as file:
            return read_lowest(file, self.target)

    def log_mean_weight(self, target: Target) -> float:
        summary = WeightSummary(self.n)
        for chunk in self.chunks():
            summary.add(chunk.log_weight(target))
        return summary.log_mean()

    def stratified_rows(self, target: Target, count: int, seed: int) -> np.ndarray:
        """One row from each of `count` stretches of equal weight under `target`, drawn by its weight."""
        log_mean = self.log_mean_weight(target)
        # The points lie on the line of cumulative weights, which add up to the number of samples.
        points = (np.arange(count) + np.random.default_rng(abs(seed)).random(count)) * (self.n / count)
        rows, done, passed = np.full(count, self.n - 1), 0, 0.0
        for chunk in self.chunks():
            ends = passed + np.exp(chunk.log_weight(target).numpy() - log_mean).cumsum()
            inside = slice(*np.searchsorted(points, [passed, ends[-1]]))
            rows[inside] = done + np.searchsorted(ends, points[inside], "right")
            done, passed = done + len(ends), ends[-1]
        return rows

    def reference(self, at: Couplings) -> Reference | None:
        found = self._reference(at)
        # Chains with a NaN would never count as mixed, and so could no longer check the other means.
        for name in self.target.lattice.own.shapes:
            if found and name in (measured := found.samples.measured) and measured[name].isnan().any():
                del measured[name]
        return found

    def _reference(self, at: Couplings) -> Reference | None:
        with reading(self.path) as file:
            if at == self.target.at and (group := file.get("reference")) is not None:
                # A file without entropies has two chains.
                entropy = group["entropy"][:] if "entropy" in group else np.full(2, np.nan)
                log_q = torch.from_numpy(group["sampler_log_q"][:]) if "sampler_log_q" in group else None
                phases = None
                if "phases" in group:
                    phases = Phases(_chunk(group["phases"], "log_q"), *group["phases/odds"][:].tolist())
                return Reference(_chunk(group, "log_q"), log_q, entropy, phases)
            if not read_recipe(file).sample.reference:
                return None
        rng = generator(stream_seed(min(self.streams), "reference", dict(at)))
        return evidence.reference_chains(None, Target(self.target.lattice, at), self.n, self.n, rng)

    def probes(self) -> list[Probe]:
        return self._probes

    @cached_property
    def _probes(self) -> list[Probe]:
        with reading(self.path) as file:
            if "probes" in file or "configurations" not in file["samples"]:
                return [
                    Probe(name, _chunk(group, "source_log_q"), torch.from_numpy(group["log_q"][:]))
                    for name, group in file.get("probes", {}).items()
                ]
            stored = list(file.get("samples/observables", ()))
        return self._images_of_samples(stored) if self.target.lattice.symmetries() else []

    def _images_of_samples(self, stored: list[str]) -> list[Probe]:
        """A large lattice takes several batches, since fewer samples could not show a missing phase."""
        lattice = self.target.lattice.lightened()
        at_once = evidence.probe_count(lattice, self.n)
        rows = range(0, self.n, max(1, self.n // max(at_once, FEWEST_IMAGES)))
        batches = [self._images(lattice, rows[k : k + at_once], stored) for k in range(0, len(rows), at_once)]
        sources, *images = (first.joined(*others) for first, *others in zip(*batches, strict=True))
        return [
            Probe(each.name, own, sources=sources)
            for each, own in zip(lattice.symmetries(), images, strict=True)
        ]

    def _images(self, lattice: Lattice, rows: range, stored: list[str]) -> list[Chunk]:
        """These samples, and then their images under each symmetry.

        Some `stored` observables are not measured again: a user's Python, and costly invariants.
        """
        interrupts.check()
        target, parities = replace(self.target, lattice=lattice), lattice.own.parities
        wanted = slice(rows.start, rows.stop, rows.step)
        x, log_density = self.configurations(wanted), torch.from_numpy(self.column("log_q", wanted))
        found = [sources := Chunk.of(target, x, log_density)]
        invariants = [name for name in stored if not (name in sources.measured or name in lattice.own.shapes)]
        for name in (*parities, *invariants):
            sources.measured[name] = torch.from_numpy(self.column(f"observables/{name}", wanted))
        for symmetry in lattice.symmetries():
            found.append(images := Chunk.of(target, symmetry.apply(x), log_density))
            images.measured.update({name: sources.measured[name] for name in invariants})
            for name, signs in parities.items():
                if symmetry.name in signs:
                    images.measured[name] = signs[symmetry.name] * sources.measured[name]
        return found


class HotterEnsemble(CheckedEnsemble):
    """Samples that a run has kept from a higher temperature, as if they were a run of the model there."""

    def __init__(self, run: CheckedEnsemble, target: Target, name: str) -> None:
        # The file has been verified.
        vars(self).update(vars(run), target=target, name=name)
        vars(self).pop("_probes", None)
        self._run = run

    def nearest(self, at: Couplings) -> CheckedEnsemble:
        return self._run.nearest(at)

    def reference(self, at: Couplings) -> Reference | None:
        return self._run.reference(at)

    def lowest(self) -> Tensor | None:
        return self._run.lowest()


def _chunk(group: h5py.Group, density: str) -> Chunk:
    log_density = torch.from_numpy(group[density][:])
    return Chunk(log_density, named(group["terms"]), named(group.get("observables", {})))
