"""`Run`, through which users read a run file, add samples to it and estimate from it."""

import copy
import json
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nelsa.analysis.ensembles import CheckedEnsemble
from nelsa.analysis.histograms import Histogram, density_of_states, histogram
from nelsa.analysis.imports.findings import ImportedEnsemble
from nelsa.analysis.imports.sharing import require_independent
from nelsa.analysis.observables import Derive, Extended, Observe, Observed
from nelsa.analysis.paths import AnnealedEnsemble
from nelsa.analysis.results import Result, make_result
from nelsa.analysis.reweighting import reweight
from nelsa.analysis.rungs import TemperedEnsemble
from nelsa.interfaces.estimator import Ensemble, Estimator
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.recipes.assembly import Model, build_model
from nelsa.recipes.inputs import PathName
from nelsa.recipes.recipe import Choice, Sample
from nelsa.recipes.settings import build, check_settings
from nelsa.runs.drawing import Drawing, has_added_draws, publish, unfinished_count
from nelsa.runs.goals import Errors, Pursuit, require_reported
from nelsa.runtime import interrupts
from nelsa.runtime.devices import choose_device, require_memory
from nelsa.runtime.errors import InputError, spelling, suggest
from nelsa.runtime.memory import reporting_exhaustion
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.progress import Observer, silent
from nelsa.runtime.streams import generator
from nelsa.sampling.batches import example_columns
from nelsa.sampling.ladder import LADDER
from nelsa.sampling.populations import FAMILIES
from nelsa.statistics.jackknife import Replicas
from nelsa.storage.reading import load_state, read_choices, read_inputs, read_lattice, read_recipe, reading
from nelsa.storage.rows import present_rows
from nelsa.storage.staging import Destination

CHECKPOINT_SECONDS = 30.0

EstimatorChoice = str | Mapping[str, Any] | None


class Run:
    """A trained sampler and its samples. The file holds all that is needed."""

    def __init__(self, path: PathName, device: str = "auto") -> None:
        self.path, self.device = Path(path), choose_device(device)
        with reading(self.path) as file:
            self.recipe, self.lattice = read_recipe(file), read_lattice(file)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, lattice={self.recipe.lattice.name!r}, n={self.n})"

    @cached_property
    def model(self) -> Model:
        """The lattice, the trained sampler and the strategies, on this run's device."""
        return stored_model(self.path, self.device)

    @property
    def n(self) -> int:
        with reading(self.path) as file:
            return sum(map(len, present_rows(file["samples"]))) if "samples" in file else 0

    @property
    def finished(self) -> bool:
        """False while its training or a draw is under way, or after one was cut short."""
        with reading(self.path) as file:
            return "checkpoint" not in file and not unfinished_count(file)

    @property
    def at(self) -> dict[str, float]:
        """The couplings that the samples were drawn for."""
        with reading(self.path) as file:
            attributes = file["samples"].attrs if "samples" in file else {}
            return json.loads(attributes.get("at", json.dumps(self.lattice.couplings)))

    @property
    def seconds(self) -> dict[str, float]:
        with reading(self.path) as file:
            attributes = file["samples"].attrs if "samples" in file else {}
            check, sample = (float(attributes.get(name, 0)) for name in ("seconds_of_checks", "seconds"))
            return {"train": float(file["training"].attrs["seconds"]), "check": check, "sample": sample}

    @cached_property
    def result(self) -> Result:
        """The estimate that the recipe asks for."""
        return self.estimate()

    def title(self, at: Mapping[str, float] | None = None) -> str:
        couplings = (f"{name} = {value:.10g}" for name, value in (at or self.at).items())
        shape = " x ".join(map(str, self.lattice.extents))
        return ", ".join([f"{self.recipe.lattice.name} {shape}", *couplings])

    def history(self) -> dict[str, np.ndarray]:
        """The `step`, `seconds`, `ess` and `mean_log_w` of each step of the latest round of training."""
        with reading(self.path) as file:
            return {name: column[:] for name, column in file["training"].items()}

    @property
    def method(self) -> str | None:
        """The name of its sampler. An import has none."""
        return self.recipe.sampler.name if self.recipe.sampler else None

    @property
    def has_added_draws(self) -> bool:
        with reading(self.path) as file:
            return has_added_draws(file)

    def choices(self) -> list[dict[str, str]]:
        """The `method` and the `reason` for each time that nelsa has chosen the sampler."""
        with reading(self.path) as file:
            return read_choices(file)

    def remedies(self) -> list[str]:
        """What `run` did for the result: "train" or "draw" for more of that, or a symmetry built in."""
        with reading(self.path) as file:
            return json.loads(file.attrs.get("remedies", "[]"))

    def same_model(self, lattice: Lattice) -> bool:
        """Whether `lattice` is this run's, up to the couplings that can be reweighted."""
        ours = self.lattice
        if type(ours) is not type(lattice) or ours.space.shape != lattice.space.shape:
            return False
        if getattr(ours.space, "values", None) != getattr(lattice.space, "values", None):
            return False
        fixed = ours.couplings.keys() - ours.reweightable
        x = ours.space.random(16, generator(0))
        theirs = copy.deepcopy(lattice).cpu().terms(x)
        if theirs.keys() != ours.terms(x).keys():
            return False
        same_terms = all(torch.allclose(term, theirs[name]) for name, term in ours.terms(x).items())
        return same_terms and all(ours.couplings[name] == lattice.couplings[name] for name in fixed)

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
        count = _sample_count(n, "the number of configurations")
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
            doubts = reweight([ensemble], target).assessment.doubts.items()
            reasons = [each.reason for name, each in doubts if each.widening == math.inf and name != "log_z"]
        if reasons:
            raise InputError(f"{self.path} cannot give configurations distributed as p. {reasons[0]}")
        return ensemble.configurations_at(ensemble.stratified_rows(target, count, seed))

    def couplings(self, changes: Mapping[str, float]) -> dict[str, float]:
        """This run's couplings with `changes`, which must be ones that the lattice can reweight."""
        at = self.at
        changes = {spelling(name, at): value for name, value in changes.items()}
        for name, value in changes.items():
            if name not in at:
                raise InputError(f"Unknown coupling '{name}'. {suggest(name, at)}")
            if name not in self.lattice.reweightable and value != at[name]:
                raise InputError(f"This lattice cannot reweight in '{name}'. Make a new run at that value.")
        check_settings("lattice", self.recipe.lattice, changes, "the couplings")
        at |= {name: float(value) for name, value in changes.items()}
        self.lattice.check(at)
        return at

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
        goals = Sample.read({"errors": errors}, "the errors").errors or {}
        if goals:
            require_reported(goals, self.lattice, self.model.sampler.normalised)
        enough = bool(goals) and n is None and out is None and self.n > 0
        n = _sample_count(self.recipe.sample.n if n is None else n, "the number of samples")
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
            drawing = self._drawing(self.at, destination, processes)
            processes.on_leader(partial(drawing.begin, self.path, max(2, n), planned))
            vars(self).pop("result", None)
            drawing.complete(observer, checkpoint)
        return pursuit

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
        """The distribution of a stored observable or term, as drawn and reweighted to the couplings `at`."""
        target = Target(self.lattice, self.couplings(at))
        return histogram(self.ensemble().nearest(target.at), observable, target)

    @reporting_exhaustion()
    def density_of_states(self, observable: str = "energy") -> Histogram:
        """ln g: the log of the number of configurations with each value of a stored observable or term."""
        return density_of_states(self.ensemble(), observable)


def as_run(source: Run | PathName) -> Run:
    """A path is opened on the CPU, which is all that analysis needs."""
    return source if isinstance(source, Run) else Run(source, "cpu")


def stored_model(path: Path, device: torch.device) -> Model:
    """The trained model of a run file, to draw from or to start training from."""
    with reading(path) as file:
        if "imported" in file.attrs:
            raise InputError(f"{path} holds imported samples, and no sampler. Name a run that nelsa trained.")
        recipe = read_recipe(file)
        model = build_model(recipe, build("lattice", recipe.lattice, read_inputs(file))[0], device)
        load_state(file, model.modules())
    return model


@reporting_exhaustion()
def estimate(
    runs: Sequence[Run | PathName],
    at: Sequence[Mapping[str, float]] = ({},),
    estimator: EstimatorChoice = None,
    *,
    unchecked: bool = False,
) -> list[Result]:
    """One result for each set of couplings, from the samples of all the runs together."""
    first, *others = opened = [as_run(each) for each in runs]
    method, name = _estimator(first, estimator)
    points = [first.couplings(changes) for changes in at]
    ensembles = [each.ensemble() for each in opened]
    for ensemble in ensembles:
        method.check(ensemble.correlated)
    for other in others:
        if not first.same_model(other.lattice):
            raise InputError(f"{first.path} and {other.path} are different models. Estimate them one by one.")
    require_independent(ensembles)

    def result(target: Target) -> Result:
        nearest = [each.nearest(target.at) for each in ensembles]
        return make_result(_checked(method, nearest, target), target, name, unchecked)

    return [result(Target(first.lattice, point)) for point in points]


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


def _sample_count(n: float | None, what: str) -> int:
    count = Sample.read({"n": n}, what).n
    assert count is not None
    return count
