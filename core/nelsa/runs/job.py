"""Trains a recipe into a run file: writes checkpoints, and applies remedies."""

import copy
import json
import logging
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import torch
from torch import Tensor

from nelsa.interfaces.resumable import Resumable, Snapshot
from nelsa.recipes.assembly import Model, assemble
from nelsa.recipes.inputs import Inputs, PathName, collecting_paths
from nelsa.recipes.recipe import Choice, Recipe, RecipeSource, load_recipe
from nelsa.recipes.settings import build, class_of, fitting
from nelsa.runs.claim import Claim
from nelsa.runs.drawing import publish
from nelsa.runs.goals import DRAWN_TIMES_MORE
from nelsa.runs.run import Run, require_known, stored_model
from nelsa.runtime.errors import InputError, RunError
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.progress import Observer
from nelsa.sampling.batches import example_columns
from nelsa.sampling.columns import row_bytes
from nelsa.storage.reading import load_state, read_choices, read_inputs, read_recipe, reading
from nelsa.storage.snapshots import read_snapshot, write_snapshot
from nelsa.storage.staging import Destination
from nelsa.storage.writing import write_model
from nelsa.training.course import Course
from nelsa.training.loop import Diverged, History

#: The remedies of training for longer, and of a larger draw. Any other is the name of a symmetry to build in.
TRAIN_ON, DRAW_MORE = "train", "draw"

_log = logging.getLogger("nelsa")


class Trained(NamedTuple):
    state: dict[str, Tensor]
    history: History
    seconds: float


class Decision(NamedTuple):
    """A method that nelsa has chosen: a recipe that names it, why, and its training if that is done."""

    recipe: Recipe
    reason: str
    trained: Trained | None = None
    #: What a resumable sampler has worked out in its trials, such as a plan.
    prepared: Snapshot | None = None


class Job(Claim):
    """Trains one recipe into one run file, resuming from its checkpoint. Each process has its own Job."""

    def __init__(
        self, source: RecipeSource, overrides: Iterable[str], device: torch.device, command: str
    ) -> None:
        recipe, file = load_recipe(source, overrides), None if isinstance(source, Mapping) else Path(source)
        inputs = Inputs(file.parent if file else Path())
        self._set_up(recipe, inputs, device, command, ProcessGroup.of_launcher(device))
        if file:
            self.stem, self._sources = file.stem, [file]
        if recipe.train.start is not None:
            self._sources.append(inputs.locate(recipe.train.start))
        # Building the lattice reads its files.
        with collecting_paths(self._sources):
            lattice = build("lattice", recipe.lattice, inputs)[0]
        if recipe.disorder and not lattice.has_disorder:
            raise InputError(
                f"The recipe has a [disorder] table, but this '{recipe.lattice.name}' has no disorder to "
                "draw. Remove the table, or give the model some: a dilution, a random_field, or for a "
                "spin-glass a shape in place of a bond file."
            )

    @classmethod
    def alone(cls, recipe: Recipe, inputs: Inputs, device: torch.device) -> Job:
        """Runs a recipe that has been checked, in this process alone."""
        job = cls.__new__(cls)
        job._set_up(recipe, inputs, device, "run", ProcessGroup())
        return job

    def _set_up(
        self, recipe: Recipe, inputs: Inputs, device: torch.device, command: str, processes: ProcessGroup
    ) -> None:
        super().__init__(recipe, inputs, command, recipe.lattice.name)
        self.recipe, self.requested = recipe, recipe.model_copy(deep=True)
        self.device, self.processes = device, processes
        #: Each method that nelsa has chosen, with the reason, and the remedies that the latest has had.
        self.choices: list[dict[str, str]] = []
        self.remedies: list[str] = []
        self.earlier_seconds, self.trained = 0.0, False
        self._checkpoint: Snapshot | None = None

    @property
    def may_choose(self) -> bool:
        """Whether the recipe leaves the method to nelsa. An estimator may work only with the default."""
        open_ended = self.requested.sampler is None and not self.request["train"]
        return self.command == "run" and open_ended and bool(self.errors or not self.request["estimate"])

    @property
    def resumed(self) -> bool:
        return self._checkpoint is not None

    @contextmanager
    def claiming(
        self, out: PathName | None, overwrite: bool, choose: Callable[[], Decision | None] = lambda: None
    ) -> Iterator[None]:
        """Chooses the file, locks it, and builds the model that it holds or will hold.

        An existing run is replaced only once the block has succeeded. `choose` serves requested errors.
        """
        self._overwrite = overwrite
        with ExitStack() as stack:
            path, staged, continuing = self.processes.on_leader(lambda: self._claim(out, stack))
            if not self.processes.is_leader:
                self.destination = Destination(path)
            self.destination.staged = staged
            if continuing:
                self._load()
            else:
                with collecting_paths(self._sources):
                    self._begin(choose)
                self.processes.on_leader(lambda: self.destination.require_apart(self._sources))
            require_known(self.errors, self.model, self.recipe)
            if not self.trained:
                self.processes.on_leader(self.destination.require_writable)
            yield
            publish(self.destination, self.processes)

    def _settle_seed(self) -> None:
        seed = secrets.randbits(48) if self.recipe.seed is None else self.recipe.seed
        self.recipe.seed = self.requested.seed = self.processes.on_leader(lambda: seed)

    def _begin(self, choose: Callable[[], Decision | None]) -> None:
        self._settle_seed()
        if self.may_choose and self.errors:
            self.processes.on_leader(self.destination.require_writable)
            self.adopt(self.processes.on_leader(choose))
        else:
            self._assemble(self._warm_start())

    def adopt(self, decision: Decision | None, replacing: bool = False) -> None:
        """Begins again with another method. If it is `replacing` samples, they stay until it has its own."""
        if decision is None:
            raise RunError("No sampler has finished even a short trial. Name one in [sampler].")
        self.recipe, name = decision.recipe, decision.recipe.sampler.name  # type: ignore[union-attr]
        _log.info("Using '%s'. %s", name, decision.reason)
        self.choices.append({"method": name, "reason": decision.reason})
        self.remedies, self.earlier_seconds, self.trained, self._checkpoint = [], 0.0, False, None
        if replacing:
            self.processes.on_leader(self.destination.require_writable)
            self.destination.staged = True
        self._assemble()
        if decision.prepared and isinstance(self.model.sampler, Resumable):
            self.model.sampler.restore(decision.prepared)
        if decision.trained:
            self.model.modules().load_state_dict(decision.trained.state)
            self.earlier_seconds, self.trained = decision.trained.seconds, True
            self._write(decision.trained.history, self.earlier_seconds, None)

    def _assemble(self, start: Model | None = None) -> None:
        recipe = self.recipe
        self.model, self.gradient = assemble(recipe, self.device, self.inputs, start)
        lattice = copy.deepcopy(self.model.lattice).cpu()
        row = example_columns(lattice, self.model.sampler, recipe.sample.configurations)
        size = (recipe.sample.n or 0) * row_bytes(row)
        self.processes.on_leader(lambda: self.destination.require_space(size))

    def _warm_start(self) -> Model | None:
        """The model of the run `train.start`. If the recipe names no sampler, it gets that run's."""
        if self.recipe.train.start is None:
            return None
        path = self.inputs.locate(self.recipe.train.start)
        model = stored_model(path, torch.device("cpu"))
        with reading(path) as file:
            sampler = json.loads(file.attrs.get("request", file.attrs["recipe"])).get("sampler")
        if sampler and self.recipe.sampler is None:
            self.recipe.sampler = Choice.read(sampler, f"the recipe of {path}")
        return model

    def _load(self) -> None:
        self.destination.wait_until_visible()
        with reading(self.destination.working_name) as file:
            self.recipe, self.inputs = read_recipe(file), read_inputs(file)
            self.remedies, self.command = json.loads(file.attrs["remedies"]), file.attrs["command"]
            self.choices, self.requested.seed = read_choices(file), self.recipe.seed
            self.trained = "checkpoint" not in file
            self.earlier_seconds = float(file["training"].attrs["seconds"])
            self.model, self.gradient = assemble(self.recipe, self.device, self.inputs)
            load_state(file, self.model.modules())
            if not self.trained:
                self._checkpoint = read_snapshot(file["checkpoint"], self.device)
                self.earlier_seconds -= self._checkpoint["elapsed"]
                _log.info("Continuing %s from step %d.", self.destination.name, self._checkpoint["done"])

    def train(self, observer: Observer, every: float) -> None:
        if self.trained:
            return
        given = self.recipe, self.model, self.gradient, self.inputs, self.device, self.processes
        course = Course(*given, self.remedies.count(TRAIN_ON), self.earlier_seconds)

        def save(checkpoint: Snapshot | None, command: str = "") -> None:
            self._write(course.history(), course.seconds, checkpoint, command)

        try:
            course.run(observer, save, every, self._checkpoint)
        except Diverged as stop:
            save(None, "stopped")
            raise RunError(
                f"{stop} The last good state is saved in {self.destination.working_name}."
            ) from None
        save(None)
        self.earlier_seconds, self.trained, self._checkpoint = course.seconds, True, None

    def _write(
        self, history: Mapping[str, Any], seconds: float, checkpoint: Snapshot | None, command: str = ""
    ) -> None:
        def lay_out(file: h5py.File) -> None:
            write_model(file, self.recipe, self.inputs, self.model.modules(), history, seconds)
            file.attrs.update(self._identity(self.remedies), command=command or self.command)
            if self.choices:
                file.attrs["choices"] = json.dumps(self.choices)
            if checkpoint is not None:
                write_snapshot(file.create_group("checkpoint"), checkpoint)

        self.processes.on_leader(lambda: self.destination.write(lay_out))

    def apply(self, remedy: str, run: Run) -> None:
        """Begins a successor to `run`, which stays until the successor has all its new samples."""
        self.processes.on_leader(self.destination.require_writable)
        history = self.processes.on_leader(run.history)
        self.remedies.append(remedy)
        self.destination.staged = True
        if remedy == TRAIN_ON:
            self.trained = False
            return
        if remedy == DRAW_MORE:
            self.recipe.sample.n = DRAWN_TIMES_MORE * self.processes.on_leader(lambda: run.n)
        else:
            self._build_in(remedy)
        self._write(history, self.earlier_seconds, None)

    def _build_in(self, symmetry: str) -> None:
        model, train = self.model, self.recipe.train
        able = fitting("strategy", {"lattice": model.lattice, "sampler": model.sampler})
        name = next(each.name for each in able if class_of(each).restores_symmetry)
        choice = Choice.read({"name": name, "symmetry": symmetry}, "the remedy")
        strategy, filled = build("strategy", choice, lattice=model.lattice, sampler=model.sampler)
        model.sampler = strategy.wrap(model.sampler).to(self.device)
        model.strategies.append(strategy)
        train.strategies = [*(train.strategies or []), filled]
        if train.gradient is not None:
            self.gradient = build("gradient", train.gradient, lattice=model.lattice, sampler=model.sampler)[0]
