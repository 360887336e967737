"""A run file, opened."""

import copy
import itertools
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from nelsa.assembly import Model, build_model
from nelsa.errors import InputError, suggest
from nelsa.histograms import Histogram, density_of_states, histogram
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.progress import Observer, silent
from nelsa.recipe import Choice, Sample
from nelsa.resources import choose_device, generator, stream_seed
from nelsa.results import Result, make_result
from nelsa.sampling import Sampling, stored_bytes
from nelsa.settings import build, check_settings
from nelsa.storage.reading import StoredEnsemble, load_state, read_inputs, read_recipe, reading
from nelsa.storage.staging import Destination
from nelsa.storage.writing import append_samples, copy_model
from nelsa.tables import spelling

PathName = str | PathLike[str]
EstimatorChoice = str | Mapping[str, Any] | None


class Run:
    """A trained sampler and its samples. The file holds all that is needed."""

    def __init__(self, path: PathName, device: str = "auto") -> None:
        self.path, self.device = Path(path), choose_device(device)
        with reading(self.path) as file:
            self.recipe = read_recipe(file)
            self.lattice: Lattice = build("lattice", self.recipe.lattice, read_inputs(file))[0]
            load_state(file, self.lattice, "lattice.")

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, lattice={self.recipe.lattice.name!r}, n={self.n})"

    @cached_property
    def model(self) -> Model:
        """The lattice, the trained sampler and the strategies, on this run's device."""
        model = build_model(self.recipe, copy.deepcopy(self.lattice), self.device)
        with reading(self.path) as file:
            load_state(file, model.modules())
        return model

    def _samples_attribute(self, name: str, default: Any) -> Any:
        with reading(self.path) as file:
            return file["samples"].attrs[name] if "samples" in file else default

    @property
    def n(self) -> int:
        with reading(self.path) as file:
            return len(file.get("samples/log_q", ()))

    @property
    def at(self) -> dict[str, float]:
        """The couplings that the samples were drawn for."""
        return json.loads(self._samples_attribute("at", json.dumps(self.lattice.couplings)))

    @property
    def seconds(self) -> dict[str, float]:
        with reading(self.path) as file:
            train = float(file["training"].attrs["seconds"])
        return {"train": train, "sample": float(self._samples_attribute("seconds", 0))}

    @cached_property
    def result(self) -> Result:
        """The estimate that the recipe asks for."""
        return self.estimate()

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
        same_terms = all(torch.allclose(term, theirs[name]) for name, term in ours.terms(x).items())
        return same_terms and all(ours.couplings[name] == lattice.couplings[name] for name in fixed)

    def ensemble(self) -> StoredEnsemble:
        return StoredEnsemble(self.path, self.lattice)

    def configurations(self, start: int = 0, stop: int | None = None) -> torch.Tensor:
        return self.lattice.space.unpack(self.ensemble().packed_configurations(slice(start, stop)))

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
        at: Mapping[str, float] | None = None,
        out: PathName | None = None,
        overwrite: bool = False,
        observer: Observer = silent,
    ) -> "Run":
        """Add `n` fresh samples to this run, or put them with the sampler in the new file `out`."""
        settings = self.recipe.sample
        n = Sample.read({"n": settings.n if n is None else n}, "the number of samples").n
        assert n is not None
        couplings = self.couplings(at or {})
        if out is None and couplings != self.at:
            raise InputError("Samples at other couplings go in a file of their own. Name it with --out.")
        if out is not None and Path(out).resolve() == self.path.resolve():
            raise InputError(f"{out} is the run itself. Leave --out away to add samples to it.")
        destination = Destination(self.path, True) if out is None else Destination(Path(out), overwrite)
        target = self.model.final_target(couplings)
        size = stored_bytes(self.lattice, n, settings.configurations)
        destination.require_space(size + self.path.stat().st_size)

        lineage = self._samples_attribute("streams", [0])[-1]
        purpose = (
            self.recipe.model_dump(include={"lattice", "sampler"}),
            couplings,
            int(lineage),
            out and Path(out).name,
        )
        stream = stream_seed(self.recipe.seed or 0, "sample", *purpose)
        sampling = Sampling(self.model.sampler, target, n, stream, self.device, settings.configurations)
        with destination.writing(self.path if out is None else None) as file:
            if out is not None:
                with reading(self.path) as source:
                    copy_model(source, file)
            append_samples(file, sampling, observer)
        vars(self).pop("result", None)
        return self if out is None else Run(out, str(self.device))

    def estimate(self, estimator: EstimatorChoice = None, *, unchecked: bool = False, **at: float) -> Result:
        """Observables at this run's couplings, or reweighted to others, as in `estimate(beta=0.45)`."""
        return estimate([self], [at], estimator, unchecked=unchecked)[0]

    def histogram(self, observable: str = "energy", **at: float) -> Histogram:
        """The distribution of a stored observable or term, as drawn and reweighted to the couplings `at`."""
        return histogram(self.ensemble(), observable, Target(self.lattice, self.couplings(at)))

    def density_of_states(self, observable: str = "energy") -> Histogram:
        """ln g: the log of the number of configurations with each value of a stored observable or term."""
        return density_of_states(self.ensemble(), observable)


def estimate(
    runs: Sequence[Run | PathName],
    at: Sequence[Mapping[str, float]] = ({},),
    estimator: EstimatorChoice = None,
    *,
    unchecked: bool = False,
) -> list[Result]:
    """One result for each set of couplings, from the samples of all the runs together."""
    opened = [each if isinstance(each, Run) else Run(each, "cpu") for each in runs]
    first = opened[0]
    choice = first.recipe.estimate.estimator if estimator is None else Choice.read(estimator, "the estimator")
    assert choice is not None
    method, choice = build("estimator", choice)
    points = [first.couplings(changes) for changes in at]
    ensembles = [each.ensemble() for each in opened]
    for ensemble in ensembles:
        method.check(ensemble.correlated)
    _check_poolable(opened, ensembles)
    targets = (Target(first.lattice, point) for point in points)
    return [
        make_result(method.estimate(ensembles, target), target, choice.name, unchecked) for target in targets
    ]


def _check_poolable(runs: Sequence[Run], ensembles: Sequence[StoredEnsemble]) -> None:
    for other in runs[1:]:
        if not runs[0].same_model(other.lattice):
            raise InputError(
                f"{runs[0].path} and {other.path} are different models. Estimate them one by one."
            )
    for one, another in itertools.combinations(ensembles, 2):
        if one.streams & another.streams:
            raise InputError(
                f"{one.name} and {another.name} were drawn with the same random numbers, so they are not "
                "independent. Leave one out, or run it again with another seed."
            )
