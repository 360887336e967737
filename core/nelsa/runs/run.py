"""`Run`, through which users read a run file, add samples to it and estimate from it."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from nelsa.analysis.ensembles import CheckedEnsemble
from nelsa.analysis.histograms import Histogram, density_of_states, histogram
from nelsa.analysis.imports.findings import ImportedEnsemble
from nelsa.analysis.imports.sharing import require_independent
from nelsa.analysis.observables import Derive, Extended, Observe, Observed, require_same_observables
from nelsa.analysis.overlaps import OVERLAP, overlap_histogram, overlap_of, overlaps_among, with_overlaps
from nelsa.analysis.paths import AnnealedEnsemble
from nelsa.analysis.results import Result, make_result
from nelsa.analysis.reweighting import reweight
from nelsa.analysis.rungs import TemperedEnsemble
from nelsa.interfaces.estimator import Ensemble, Estimator
from nelsa.interfaces.lattice import Target
from nelsa.recipes.assembly import Model
from nelsa.recipes.inputs import PathName
from nelsa.recipes.recipe import Choice, Recipe, Sample
from nelsa.recipes.settings import build
from nelsa.runs.drawing import Drawing, publish, unfinished_count
from nelsa.runs.goals import Errors, Pursuit, require_reported
from nelsa.runs.stored import StoredRun, stored_model as stored_model
from nelsa.runtime import interrupts
from nelsa.runtime.devices import require_memory
from nelsa.runtime.errors import InputError
from nelsa.runtime.memory import reporting_exhaustion
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.progress import Observer, silent
from nelsa.sampling.batches import example_columns
from nelsa.sampling.ladder import LADDER
from nelsa.sampling.populations import FAMILIES
from nelsa.statistics.jackknife import Replicas
from nelsa.storage.reading import reading
from nelsa.storage.staging import Destination
from nelsa.storage.writing import INSTANCES

CHECKPOINT_SECONDS = 30.0

EstimatorChoice = str | Mapping[str, Any] | None


class Run(StoredRun):
    """A trained sampler and its samples. The file holds all that is needed."""

    #: The time that this object has spent on making its `result`.
    estimating_seconds = 0.0

    def __new__(cls, path: PathName | None = None, device: str = "auto") -> Run:
        """A disorder average opens as a `DisorderRun`. A copy is made with no path."""
        if cls is Run and path is not None:
            with reading(Path(path)) as file:
                if INSTANCES in file:
                    # That module builds on this one.
                    from nelsa.runs.disorder.run import DisorderRun

                    return super().__new__(DisorderRun)
        return super().__new__(cls)

    @cached_property
    def result(self) -> Result:
        """The estimate that the recipe asks for."""
        start, result = time.perf_counter(), self.estimate()
        self.estimating_seconds += time.perf_counter() - start
        return result

    def ensemble(self) -> CheckedEnsemble:
        with reading(self.path) as file:
            kind: type[CheckedEnsemble] = TemperedEnsemble if LADDER in file else CheckedEnsemble
            kind = AnnealedEnsemble if f"samples/{FAMILIES}" in file else kind
            kind = ImportedEnsemble if "imported" in file.attrs else kind
        return kind(self.path, self.lattice)

    def configurations(self, start: int = 0, stop: int | None = None) -> torch.Tensor:
        return self.ensemble().configurations(slice(start, stop))

    def lowest_configuration(self) -> torch.Tensor:
        """The configuration with the least energy that a spin model's run has met."""
        if (lowest := self.ensemble().lowest()) is None:
            raise InputError(f"{self.path} has kept no lowest configuration. A new run of a spin model does.")
        return lowest[0]

    @reporting_exhaustion()
    def resample(self, n: float, *, seed: int = 0, **at: float) -> torch.Tensor:
        """`n` configurations distributed as p, at the run's couplings or at others, as in `beta=0.45`.

        The samples are cut into `n` stretches of equal weight, and one is drawn from each by its weight.
        They keep their order, so a heavy sample repeats only in a row, as in a Markov chain, and they are
        analysed as one. They are nearly independent if `n` is well below the run's effective size.
        """
        count = sample_count(n, "the number of configurations")
        target = Target(self.lattice, self.couplings(at))
        ensemble = self.ensemble().nearest(target.at)
        if count > ensemble.n:
            raise InputError(
                f"{self.path} has {ensemble.n:,} samples, not {count:,}. Ask for fewer, or draw more."
            )
        size = ensemble.configurations(slice(1)).nbytes
        require_memory(count * (2 * size + 32), "Holding the configurations", "Ask for fewer.")
        result = self.estimate("importance", unchecked=False, **target.at)
        if result.verdict == "unreliable":
            reasons = result.reasons
        else:
            # If a mean is withheld, as for a chain in one phase, the samples are not those of p either.
            reasons = reweight([ensemble], target).assessment.reasons_to_withhold_means()
        if reasons:
            raise InputError(f"{self.path} cannot give configurations distributed as p. {reasons[0]}")
        return ensemble.configurations_at(ensemble.stratified_rows(target, count, seed))

    def _goals(self, errors: Errors | None) -> Errors:
        goals = Sample.read({"errors": errors}, "the errors").errors or {}
        require_known(goals, self.model, self.recipe)
        return goals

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
        """Add `n` fresh samples to this run, or put them with the sampler in the new file `out`.

        With `errors`, it then draws until they are reached, and `n` may be omitted. Work is saved every
        `checkpoint` seconds, and the same call continues it.
        """
        goals = self._goals(errors)
        enough = bool(goals) and n is None and out is None and self.n > 0
        n = sample_count(self.recipe.sample.n if n is None else n, "the number of samples")
        couplings = self.couplings(at or {})
        if out is None and couplings != self.at:
            raise InputError("Samples at other couplings go in a file of their own. Name it with --out.")
        destination = Destination(self.path if out is None else Path(out))
        processes = ProcessGroup.of_launcher(self.device)
        drawing = self._drawing(couplings, destination, processes)
        with interrupts.deferred(), ExitStack() as stack:
            unfinished, destination.staged = processes.on_leader(
                lambda: (self._claim(stack, drawing, n, out is None, overwrite), destination.staged)
            )
            if unfinished:
                drawing.complete(observer, checkpoint)
            if unfinished != n and not enough:
                processes.on_leader(lambda: drawing.begin(self.path, n))
                drawing.complete(observer, checkpoint)
            vars(self).pop("result", None)
            publish(destination, processes)
            drawn = self if out is None else Run(out, str(self.device))
            drawn.model = self.model
            drawn.pursue(goals, destination, processes, observer, checkpoint).require_reached(drawn.path)
        return drawn

    def pursue(
        self,
        errors: Errors,
        destination: Destination,
        processes: ProcessGroup,
        observer: Observer,
        checkpoint: float,
        planned: bool = False,
    ) -> Pursuit:
        """Adds draws until the errors are reached, or prove out of reach. The caller must hold the lock."""
        pursuit = Pursuit(errors)
        while errors:
            n, pursuit.failure = processes.on_leader(
                lambda: (pursuit.next_draw(self.result, self.seconds["sample"]), pursuit.failure)
            )
            if not n:
                break
            self.draw(max(2, n), destination, processes, observer, checkpoint, planned)
        return pursuit

    def draw(
        self,
        n: int,
        destination: Destination,
        processes: ProcessGroup,
        observer: Observer,
        checkpoint: float,
        planned: bool = False,
    ) -> None:
        """Adds `n` samples. The caller must hold the lock."""
        drawing = self._drawing(self.at, destination, processes)
        processes.on_leader(partial(drawing.begin, self.path, n, planned))
        vars(self).pop("result", None)
        drawing.complete(observer, checkpoint)

    def _drawing(self, at: Mapping[str, float], destination: Destination, processes: ProcessGroup) -> Drawing:
        example = example_columns(self.lattice, self.model.sampler, self.recipe.sample.configurations)
        target = self.model.final_target(at)
        return Drawing(self.model.sampler, self.recipe, example, target, destination, self.device, processes)

    def _claim(self, stack: ExitStack, drawing: Drawing, n: int, adding: bool, overwrite: bool) -> int:
        """Locks the destination. Returns the size of its unfinished draw, which this call will complete."""
        destination = drawing.destination
        if not adding:
            if destination.final == self.path.resolve():
                raise InputError(f"{destination.name} is the run itself. Omit --out to add samples to it.")
            destination.require_apart([self.path])
        if adding or overwrite:
            destination.require_writable()
        stack.enter_context(destination)
        with reading(self.path) as file:
            if "checkpoint" in file:
                raise InputError(f"The training of {self.path} is unfinished. Repeat its command first.")
            if adding:
                return unfinished_count(file)
        if not destination.final.exists():
            return 0
        if drawing.was_begun(self.path, n):
            return n
        if not overwrite:
            destination.require_new()
        destination.staged = True
        return n if drawing.was_begun(self.path, n) else 0

    def draw_as_planned(
        self, destination: Destination, processes: ProcessGroup, observer: Observer, checkpoint: float
    ) -> None:
        """Draws whatever is missing of the recipe's samples. The caller must hold this run's lock."""

        def progress() -> tuple[bool, int]:
            with reading(self.path) as file:
                return "samples" in file, unfinished_count(file)

        drawing = self._drawing(self.at, destination, processes)
        begun, unfinished = processes.on_leader(progress)
        if not begun:
            processes.on_leader(lambda: drawing.begin(self.path, self.recipe.sample.n or 0))
        if unfinished or not begun:
            drawing.complete(observer, checkpoint)

    def estimate(self, estimator: EstimatorChoice = None, *, unchecked: bool = False, **at: float) -> Result:
        """Observables at this run's couplings, or reweighted to others, as in `estimate(beta=0.45)`."""
        return estimate([self], [at], estimator, unchecked=unchecked)[0]

    @reporting_exhaustion()
    def measure(
        self,
        observe: Observe | None = None,
        derive: Derive | None = None,
        estimator: EstimatorChoice = None,
        *,
        unchecked: bool = False,
        **at: float,
    ) -> Result:
        """Your own quantities, with reweighting, errors and a verdict.

        `observe` maps a float64 batch of configurations to named values, with the sample first. `derive` maps
        their means and the lattice's results, which have the jackknife replica first, to more of them.
        """
        if observe is None and derive is None:
            raise InputError(
                "`measure` needs `observe`, `derive` or both. `estimate` gives the lattice's own results."
            )
        method, name = _estimator(self, estimator)
        target = Target(Extended(self.lattice, derive), self.couplings(at))
        ensemble = self.ensemble().nearest(target.at)
        method.check(ensemble.correlated)
        replicas = _checked(method, [ensemble if observe is None else Observed(ensemble, observe)], target)
        return make_result(replicas, target, name, unchecked)

    @reporting_exhaustion()
    def histogram(self, observable: str = "energy", **at: float) -> Histogram:
        """The distribution of a stored observable or term, as drawn and reweighted to the couplings `at`.

        That of "overlap" is P(q).
        """
        target = Target(self.lattice, self.couplings(at))
        ensemble = self.ensemble().nearest(target.at)
        if isinstance(observable, str) and observable.casefold() == OVERLAP and overlap_of(self.lattice):
            return overlap_histogram(ensemble, target, reweight([ensemble], target).assessment)
        return histogram(ensemble, observable, target)

    @reporting_exhaustion()
    def density_of_states(self, observable: str = "energy") -> Histogram:
        """ln g: the log of the number of configurations with each value of a stored observable or term."""
        return density_of_states(self.ensemble(), observable)


def as_run(source: Run | PathName) -> Run:
    """A path is opened on the CPU, which is all that analysis needs."""
    return source if isinstance(source, Run) else Run(source, "cpu")


@reporting_exhaustion()
def estimate(
    runs: Sequence[Run | PathName],
    at: Sequence[Mapping[str, float]] = ({},),
    estimator: EstimatorChoice = None,
    *,
    unchecked: bool = False,
) -> list[Result]:
    """One result for each set of couplings, from the samples of all the runs together."""
    if isinstance(runs, Run | str | PathLike) or isinstance(at, Mapping) or not (runs := list(runs)):
        raise InputError(
            "`estimate` takes a list of runs and a list of couplings, as in "
            "nelsa.estimate(['run.h5'], [{'beta': 0.4}])."
        )
    first, *others = opened = [as_run(each) for each in runs]
    for each in opened:
        if hasattr(each, "estimate_alone"):
            return each.estimate_alone(opened, at, estimator, unchecked)
    method, name = _estimator(first, estimator)
    points = [first.couplings(changes) for changes in at]
    ensembles = [each.ensemble() for each in opened]
    for ensemble in ensembles:
        method.check(ensemble.correlated)
    for other in others:
        if not first.same_model(other.lattice):
            raise InputError(f"{first.path} and {other.path} are different models. Estimate them one by one.")
    require_same_observables(ensembles)
    require_independent(ensembles)

    def result(target: Target) -> Result:
        nearest = [each.nearest(target.at) for each in ensembles]
        replicas = _checked(method, nearest, target)
        found = make_result(replicas, target, name, unchecked)
        return with_overlaps(found, replicas.assessment, nearest, target, unchecked)

    lattice = first.lattice.pooled_with([each.lattice for each in others])
    return [result(Target(lattice, point)) for point in points]


def require_known(errors: Errors, model: Model, recipe: Recipe) -> None:
    """Refuses an error on anything that the run will not report."""
    overlaps = overlaps_among(errors, model.lattice)
    if overlaps and not (recipe.sample.configurations or recipe.disorder):
        raise InputError(
            f"'{overlaps[0]}' is measured on stored configurations. Set sample.configurations on."
        )
    if others := {name: error for name, error in errors.items() if name not in overlaps}:
        require_reported(others, model.lattice, model.sampler.normalised)


def _checked(method: Estimator, ensembles: Sequence[Ensemble], target: Target) -> Replicas:
    """A plugin's estimator may leave the checks out. It then gets the verdict of importance sampling."""
    replicas = method.estimate(ensembles, target)
    if not replicas.checked and replicas.label is None:
        # Chains at different couplings cannot be pooled, so each is judged at its own.
        apart = len({(str(each.target.at), each.correlated) for each in ensembles}) > 1
        parts = [([each], Target(target.lattice, each.target.at)) for each in ensembles]
        for part, own_target in parts if apart else [(list(ensembles), target)]:
            replicas.assessment.adopt(reweight(part, own_target).assessment)
    return replicas


def _estimator(run: Run, given: EstimatorChoice) -> tuple[Estimator, str]:
    choice = run.recipe.estimate.estimator if given is None else Choice.read(given, "the estimator")
    assert choice is not None
    method, filled = build("estimator", choice)
    return method, filled.name


def sample_count(n: float | None, what: str) -> int:
    count = Sample.read({"n": n}, what).n
    assert count is not None
    return count
