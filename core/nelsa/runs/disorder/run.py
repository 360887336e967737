"""`DisorderRun`, through which users read a disorder average and add instances to it."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from nelsa.analysis.histograms import Histogram
from nelsa.analysis.overlaps import OVERLAP
from nelsa.analysis.results import Result
from nelsa.interfaces.lattice import Lattice
from nelsa.recipes.assembly import Model
from nelsa.recipes.inputs import PathName
from nelsa.recipes.recipe import Choice
from nelsa.runs.claim import IDENTITY
from nelsa.runs.disorder.averages import ESTIMATOR, THERMAL, Averages
from nelsa.runs.disorder.campaign import MEASURED
from nelsa.runs.disorder.plan import Plan
from nelsa.runs.disorder.writer import Writer
from nelsa.runs.goals import Errors
from nelsa.runs.run import CHECKPOINT_SECONDS, EstimatorChoice, Run, sample_count
from nelsa.runtime import interrupts
from nelsa.runtime.errors import InputError
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.progress import Observer, silent
from nelsa.statistics.jackknife import Means
from nelsa.storage.instances import InstanceTable
from nelsa.storage.reading import read_inputs, reading
from nelsa.storage.staging import Destination
from nelsa.storage.writing import INSTANCES


class DisorderRun(Run):
    """An average over instances of the disorder. The file has the estimates of each, and no samples."""

    @cached_property
    def _plan(self) -> Plan:
        with reading(self.path) as file:
            return Plan(self.recipe, read_inputs(file))

    @cached_property
    def model(self) -> Model:
        """Of the recipe's own `lattice.seed`, and untrained."""
        return self._plan.model

    @cached_property
    def _averages(self) -> Averages:
        with reading(self.path) as file:
            return Averages(InstanceTable.read(file), self.lattice, str(self.path))

    @property
    def n(self) -> int:
        """The instances that have been measured."""
        with reading(self.path) as file:
            return int((file[INSTANCES]["stage"][:] == MEASURED).sum())

    @property
    def at(self) -> dict[str, float]:
        return dict(self.lattice.couplings)

    @property
    def seconds(self) -> dict[str, float]:
        with reading(self.path) as file:
            return {"train": 0.0, "check": 0.0, "sample": float(file[INSTANCES].attrs["seconds"])}

    @property
    def span(self) -> tuple[float, float]:
        """The least and the greatest beta at which it gives estimates."""
        beta = self.at.get(self._averages.beta or "beta", np.nan)
        low, high = sorted(beta * scale for scale in self._averages.span)
        return low, high

    @property
    def seeds(self) -> np.ndarray:
        """The `lattice.seed` of each instance in the average."""
        return self._averages.table["seed"][self._averages.rows]

    def instances(self) -> dict[str, np.ndarray]:
        """For each instance: its `seed`, its `sweeps`, whether it is `unsettled`, and its own estimates."""
        table, rows = self._averages.table, self._averages.rows
        found = {
            "seed": self.seeds,
            "sweeps": table["sweeps"][rows] * table.effort,
            "unsettled": table["unsettled"][rows],
        }
        found |= {name: each[:, 0] for name, each in table.under(THERMAL[:-1], rows).items()}
        means = table.under("means", rows)
        found |= {name: means[f"observables.{name}"][:, 0] for name in self.lattice.own.shapes}
        return found | ({"overlap_squared": means["overlap2"][:, 0]} if self._averages.overlap else {})

    def instance(self, seed: int) -> Lattice:
        """The model with this `lattice.seed`."""
        return self._plan.instance(seed)

    def checks(self) -> list[str]:
        """What the tests of equilibrium have found."""
        return self._averages.checks()

    def couplings(self, changes: Mapping[str, float]) -> dict[str, float]:
        at = super().couplings(changes)
        if others := [name for name in at if at[name] != self.at[name] and name != self._averages.beta]:
            raise InputError(
                f"A disorder average can vary only its temperature, not '{others[0]}'. Make a new run."
            )
        return at

    def replicas(self, **at: float) -> Means:
        """Each result, and then its jackknife replicas over the instances. Nothing is withheld."""
        couplings = self.couplings(at)
        if reason := self._averages.beyond_reach(couplings):
            raise InputError(reason)
        return self._averages.replicas(couplings)

    def estimate_alone(
        self,
        runs: Sequence[Run],
        at: Sequence[Mapping[str, float]],
        estimator: EstimatorChoice,
        unchecked: bool,
    ) -> list[Result]:
        """What `estimate` does if this is among its `runs`."""
        if len(runs) > 1:
            raise InputError(
                "A disorder average is not joined with other runs. Estimate each alone, or add instances to "
                "one with `nelsa sample`."
            )
        name = ESTIMATOR if estimator is None else Choice.read(estimator, "the estimator").name
        if name.casefold() not in (ESTIMATOR, "importance"):
            raise InputError(f"A disorder average cannot use the estimator '{name}'. Omit it.")
        points = [self.couplings(changes) for changes in at]
        return [self._averages.result(point, unchecked) for point in points]

    def histogram(self, observable: str = OVERLAP, **at: float) -> Histogram:
        """P(q), averaged over the disorder."""
        if not isinstance(observable, str) or observable.casefold() != OVERLAP:
            raise InputError(
                f"{self.path} is a disorder average, whose only histogram is '{OVERLAP}'. Name that."
            )
        return self._averages.histogram(self.couplings(at))

    def ensemble(self) -> NoReturn:
        raise InputError(
            f"{self.path} is a disorder average, which keeps each instance's results and no samples. Use "
            "`nelsa estimate`, or run one instance alone: remove [disorder], and set lattice.seed to its "
            "seed in instances/seed."
        )

    def sample(
        self,
        n: float | None = None,
        *,
        errors: Errors | None = None,
        at: Mapping[str, float] | None = None,
        out: PathName | None = None,
        overwrite: bool = False,
        checkpoint: float = CHECKPOINT_SECONDS,
        observer: Observer = silent,
    ) -> Run:
        """Add `n` instances, by default as many as the recipe has, or enough to reach the `errors`."""
        if at or out is not None:
            raise InputError(
                "A disorder average only grows in place. Omit --at and --out, or make a new run."
            )
        goals = self._goals(errors)
        count = (
            self._plan.disorder.instances * (not goals)
            if n is None
            else sample_count(n, "the number of instances")
        )
        destination, processes = Destination(self.path), ProcessGroup.of_launcher(self.device)
        with interrupts.deferred(), ExitStack() as stack:
            processes.on_leader(lambda: _claim(destination, stack))
            with reading(self.path) as file:
                identity: dict[str, Any] = {name: file.attrs[name] for name in IDENTITY}
                table = InstanceTable.read(file)
            for name in ("result", "_averages"):
                vars(self).pop(name, None)
            writer = Writer(self._plan, identity, table, destination, self.device, processes)
            begun_here = table.added
            resumed = writer.resume(observer, checkpoint)
            table.added = True
            if count and not (begun_here and resumed == count):
                writer.add(count, observer, checkpoint)
            writer.pursue(goals, observer, checkpoint).require_reached(self.path)
        return self


def _claim(destination: Destination, stack: ExitStack) -> None:
    destination.require_writable()
    stack.enter_context(destination)
