"""Trains a recipe into a run file: chooses and locks the file, writes checkpoints, and applies remedies."""

import copy
import itertools
import json
import logging
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import torch
from torch import Tensor

from nelsa.interfaces.resumable import Snapshot
from nelsa.recipes.assembly import Model, assemble
from nelsa.recipes.inputs import Inputs, PathName, collecting_paths
from nelsa.recipes.recipe import Choice, Recipe, RecipeSource, load_recipe
from nelsa.recipes.settings import build, class_of, fitting
from nelsa.runs.drawing import has_added_draws, publish, unfinished_count
from nelsa.runs.goals import DRAWN_TIMES_MORE, require_reported
from nelsa.runs.run import Run, stored_model
from nelsa.runtime.errors import InputError, RunError
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.progress import Observer
from nelsa.sampling.batches import example_columns
from nelsa.sampling.columns import row_bytes
from nelsa.storage.lock import Busy
from nelsa.storage.reading import load_state, read_choices, read_inputs, read_recipe, reading, verify_run
from nelsa.storage.snapshots import read_snapshot, write_snapshot
from nelsa.storage.staging import Destination
from nelsa.storage.verifying import Damaged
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


class _Progress(NamedTuple):
    """How far a job has come in a run file."""

    seed: int | None
    choices: int
    remedies: list[str]
    #: Whether the run was begun with --overwrite. The same command then continues it, and does not restart.
    overwriting: bool
    sampled: bool
    #: Whether the user has added samples to it.
    added: bool
    cut_short: bool


class Job:
    """Trains one recipe into one run file, resuming from its checkpoint. Each process has its own Job."""

    destination: Destination

    def __init__(
        self, source: RecipeSource, overrides: Iterable[str], device: torch.device, command: str
    ) -> None:
        self.recipe, self.command = load_recipe(source, overrides), command
        self.device, self.processes = device, ProcessGroup.of_launcher(device)
        self.inputs = Inputs(Path() if isinstance(source, Mapping) else Path(source).parent)
        self.stem = self.recipe.lattice.name if isinstance(source, Mapping) else Path(source).stem
        #: The recipe as it was given. With the files that it names, it decides whether a run is this job's.
        self.request = json.loads(self.recipe.model_dump_json(exclude_none=True))
        self.requested, self.errors = self.recipe.model_copy(deep=True), self.recipe.sample.errors or {}
        #: Each method that nelsa has chosen, with the reason, and the remedies that the latest has had.
        self.choices: list[dict[str, str]] = []
        self.remedies: list[str] = []
        self.earlier_seconds, self.trained, self._overwrite = 0.0, False, False
        self._checkpoint: Snapshot | None = None
        #: Every file that this job reads.
        self._sources = [] if isinstance(source, Mapping) else [Path(source)]
        if self.recipe.train.start is not None:
            self._sources.append(self.inputs.locate(self.recipe.train.start))
        # Building the lattice reads its files.
        with collecting_paths(self._sources):
            build("lattice", self.recipe.lattice, self.inputs)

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
            if self.errors:
                require_reported(self.errors, self.model.lattice, self.model.sampler.normalised)
            if not self.trained:
                self.processes.on_leader(self.destination.require_writable)
            yield
            publish(self.destination, self.processes)

    def _claim(self, out: PathName | None, stack: ExitStack) -> tuple[Path, bool, bool]:
        """The run's name, whether the work goes to its successor, and whether there is work to continue."""
        if out is None and not self._overwrite:
            destination = self._first_free(stack)
        else:
            destination = Destination(Path(f"{self.stem}.h5" if out is None else out))
            destination.require_apart(self._sources)
            stack.enter_context(destination)
        self.destination, name, exists = destination, destination.name, destination.final.exists()
        if self._has_successor(destination):
            return name, True, True
        if self._overwrite:
            begun = self._progress(name)
            if begun and begun.overwriting and begun.cut_short and not begun.added:
                return name, False, True
            return name, exists, False
        if exists and not self.owns(name):
            raise InputError(
                f"{name} exists already, and is no run of this recipe. "
                "Choose another name, or ask for --overwrite."
            )
        return name, False, exists

    def _first_free(self, stack: ExitStack) -> Destination:
        """Locks the first numbered name that is unused, or that holds work for this command to continue."""

        def is_free(destination: Destination) -> bool:
            if not destination.final.exists() or self._has_successor(destination):
                return True
            begun = self._progress(destination.name)
            return begun is not None and (begun.cut_short or (self.command == "run" and bool(self.errors)))

        for number in itertools.count(1):
            destination = Destination(Path(f"{self.stem}{f'-{number}' * (number > 1)}.h5"))
            with ExitStack() as trial, suppress(Busy):
                # Another process may finish with the name before this one has the lock.
                if is_free(destination) and is_free(trial.enter_context(destination)):
                    stack.push(trial.pop_all())
                    break
        return destination

    def owns(self, path: Path) -> bool:
        """Whether the run has this recipe. The files that it names count by their text, not their paths.

        The requested errors do not count, so a run can go on to smaller ones.
        """
        try:
            with reading(path) as file:
                request, texts = json.loads(file.attrs["request"]), read_inputs(file)
        except Damaged:
            raise
        except InputError:
            return False
        return texts.by_content(_without_errors(request)) == self.inputs.by_content(
            _without_errors(self.request)
        )

    def _progress(self, path: Path, successor: bool = False) -> _Progress | None:
        """None if another recipe or command began the run, or if a run to be continued is damaged."""
        with suppress(InputError):
            if not self.owns(path):
                return None
            with reading(path) as file:
                if file.attrs["command"] != self.command:
                    return None
                sampled, added, choices = "samples" in file, has_added_draws(file), len(read_choices(file))
                unsampled = self.command == "run" and (not sampled or unfinished_count(file) > 0)
                seed, remedies = read_recipe(file).seed, json.loads(file.attrs["remedies"])
                overwriting = bool(file.attrs.get("overwriting"))
                cut_short = "checkpoint" in file or unsampled
            if cut_short or successor:
                verify_run(path)
            return _Progress(seed, choices, remedies, overwriting, sampled, added, cut_short)
        return None

    def _has_successor(self, destination: Destination) -> bool:
        """Whether this command was cut short while it made a run to replace the one at `destination`."""
        if (new := self._progress(destination.successor, successor=True)) is None:
            return False
        if self._overwrite or not destination.final.exists():
            return True
        # Without --overwrite, only a remedy replaces a run, and never one that samples were added to.
        old = self._progress(destination.name)
        if old is None or old.added or not old.sampled or old.seed != new.seed:
            return False
        if new.choices != old.choices:
            return new.choices > old.choices
        return len(new.remedies) > len(old.remedies) and new.remedies[: len(old.remedies)] == old.remedies

    def _begin(self, choose: Callable[[], Decision | None]) -> None:
        seed = secrets.randbits(48) if self.recipe.seed is None else self.recipe.seed
        self.recipe.seed = self.requested.seed = self.processes.on_leader(lambda: seed)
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
            file.attrs.update(
                request=json.dumps(self.request),
                command=command or self.command,
                remedies=json.dumps(self.remedies),
                overwriting=self._overwrite,
            )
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


def _without_errors(request: dict[str, Any]) -> dict[str, Any]:
    return request | {"sample": {key: value for key, value in request["sample"].items() if key != "errors"}}
