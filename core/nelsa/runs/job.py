"""Trains a recipe into a run file: chooses and locks the file, writes checkpoints, and applies remedies."""

import copy
import itertools
import json
import logging
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import torch

from nelsa.interfaces.abilities import settled
from nelsa.interfaces.lattice import Target
from nelsa.interfaces.resumable import Snapshot
from nelsa.recipes.assembly import Model, assemble
from nelsa.recipes.inputs import Inputs, PathName, collecting_paths
from nelsa.recipes.recipe import Choice, RecipeSource, Train, load_recipe
from nelsa.recipes.settings import build, class_of, fitting
from nelsa.runs.drawing import publish, unfinished_count
from nelsa.runs.run import Run, stored_model
from nelsa.runtime.errors import InputError, RunError
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.progress import Observer
from nelsa.runtime.streams import stream_seed
from nelsa.sampling.columns import stored_bytes
from nelsa.sampling.ladder import kept_scales
from nelsa.storage.lock import Busy
from nelsa.storage.reading import load_state, read_inputs, read_recipe, reading, verify_run
from nelsa.storage.snapshots import read_snapshot, write_snapshot
from nelsa.storage.staging import Destination
from nelsa.storage.verifying import Damaged
from nelsa.storage.writing import write_model
from nelsa.training import growth
from nelsa.training.loop import Diverged, Training

#: The remedy of training for longer. Any other remedy is the name of a symmetry to build in.
TRAIN_ON = "train"

_log = logging.getLogger("nelsa")


class _Progress(NamedTuple):
    """How far a job has come in a run file."""

    seed: int | None
    remedies: list[str]
    #: Whether the run was begun with --overwrite. The same command then continues it, and does not restart.
    overwriting: bool
    draws: int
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

    @contextmanager
    def claiming(self, out: PathName | None, overwrite: bool) -> Iterator[None]:
        """Chooses the file, locks it, and builds the model that it holds or will hold.

        An existing run is replaced only once the block has succeeded.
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
                    self._begin()
                self.processes.on_leader(lambda: self.destination.require_apart(self._sources))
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
            if begun and begun.overwriting and begun.cut_short and begun.draws <= 1:
                return name, False, True
            return name, exists, False
        if exists and not self.owns(name):
            raise InputError(
                f"{name} exists already, and is no run of this recipe. "
                "Choose another name, or ask for --overwrite."
            )
        return name, False, exists

    def _first_free(self, stack: ExitStack) -> Destination:
        """Locks the first numbered name that is unused, or that holds unfinished work of this command."""

        def is_free(destination: Destination) -> bool:
            if not destination.final.exists() or self._has_successor(destination):
                return True
            begun = self._progress(destination.name)
            return begun is not None and begun.cut_short

        for number in itertools.count(1):
            destination = Destination(Path(f"{self.stem}{f'-{number}' * (number > 1)}.h5"))
            with ExitStack() as trial, suppress(Busy):
                # Another process may finish with the name before this one has the lock.
                if is_free(destination) and is_free(trial.enter_context(destination)):
                    stack.push(trial.pop_all())
                    break
        return destination

    def owns(self, path: Path) -> bool:
        """Whether the run has this recipe. The files that it names count by their text, not their paths."""
        try:
            with reading(path) as file:
                request, texts = json.loads(file.attrs["request"]), read_inputs(file)
        except Damaged:
            raise
        except InputError:
            return False
        return texts.by_content(request) == self.inputs.by_content(self.request)

    def _progress(self, path: Path, successor: bool = False) -> _Progress | None:
        """None if another recipe or command began the run, or if a run to be continued is damaged."""
        with suppress(InputError):
            if not self.owns(path):
                return None
            with reading(path) as file:
                if file.attrs["command"] != self.command:
                    return None
                draws = len(file["samples"].attrs["streams"]) if "samples" in file else 0
                unsampled = self.command == "run" and (not draws or unfinished_count(file) > 0)
                seed, remedies = read_recipe(file).seed, json.loads(file.attrs["remedies"])
                overwriting = bool(file.attrs.get("overwriting"))
                cut_short = "checkpoint" in file or unsampled
            if cut_short or successor:
                verify_run(path)
            return _Progress(seed, remedies, overwriting, draws, cut_short)
        return None

    def _has_successor(self, destination: Destination) -> bool:
        """Whether this command was cut short while it made a run to replace the one at `destination`."""
        if (new := self._progress(destination.successor, successor=True)) is None:
            return False
        if self._overwrite or not destination.final.exists():
            return True
        # Without --overwrite, only a remedy replaces a run, and never one that samples were added to.
        old = self._progress(destination.name)
        if old is None or old.draws != 1 or old.seed != new.seed:
            return False
        return len(new.remedies) > len(old.remedies) and new.remedies[: len(old.remedies)] == old.remedies

    def _begin(self) -> None:
        recipe = self.recipe
        seed = secrets.randbits(48) if recipe.seed is None else recipe.seed
        recipe.seed = self.processes.on_leader(lambda: seed)
        self.model, self.gradient = assemble(recipe, self.device, self.inputs, self._warm_start())
        lattice = copy.deepcopy(self.model.lattice).cpu()
        size = stored_bytes(lattice, recipe.sample.n or 0, recipe.sample.configurations)
        size *= 1 + len(kept_scales(self.model.sampler))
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
        rounds, smaller = self.remedies.count(TRAIN_ON), None
        stages = growth.stages(self.recipe, self.model.sampler)[-1 if rounds else 0 :]
        for index in range((self._checkpoint or {}).get("stage", 0), len(stages)):
            stage, last = stages[index], index == len(stages) - 1
            model, gradient = (
                (self.model, self.gradient) if last else assemble(stage, self.device, self.inputs)
            )
            if smaller is not None:
                model.sampler.inherit(smaller.sampler)
            seed = stream_seed(self.recipe.seed or 0, "train", rounds, *([] if last else [index]))
            stage_state = {"stage": index, "state": {} if last else dict(model.modules().state_dict())}
            sampler, target, optimizer = model.sampler, Target.of(model.lattice), stage.train.optimizer
            with growth.freezing(settled(sampler) if index else []):
                training = Training(
                    sampler, target, gradient, optimizer, model.strategies, seed, self.device, self.processes
                )
                if self._checkpoint:
                    training.restore(self._checkpoint)
                    if not last:
                        model.modules().load_state_dict(self._checkpoint["state"])
                self._run(training, stage.train, stage_state, observer, every)
            smaller, self._checkpoint = model, None
            self.earlier_seconds += training.elapsed
        self._write(training.history(), self.earlier_seconds, None)
        self.trained = True

    def _run(
        self, training: Training, settings: Train, stage_state: Snapshot, observer: Observer, every: float
    ) -> None:
        """`stage_state` goes into each checkpoint: the stage of growth, and its weights unless it is last."""

        def save() -> None:
            seconds = self.earlier_seconds + training.elapsed
            self._write(training.history(), seconds, training.snapshot() | stage_state)

        rounds = self.remedies.count(TRAIN_ON)
        if rounds and not training.done:
            save()
        steps = settings.steps and settings.steps * 2**rounds
        batch, rate = settings.batch or 0, settings.learning_rate or 0
        try:
            training.run(steps, settings.seconds, batch, rate, observer, save, every)
        except Diverged as stop:
            self._write(training.history(), self.earlier_seconds + training.elapsed, None, "stopped")
            name = self.destination.working_name
            raise RunError(f"{stop} The last good state is saved in {name}.") from None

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
        model, train = self.model, self.recipe.train
        able = fitting("strategy", {"lattice": model.lattice, "sampler": model.sampler})
        name = next(each.name for each in able if class_of(each).restores_symmetry)
        choice = Choice.read({"name": name, "symmetry": remedy}, "the remedy")
        strategy, filled = build("strategy", choice, lattice=model.lattice, sampler=model.sampler)
        model.sampler = strategy.wrap(model.sampler).to(self.device)
        model.strategies.append(strategy)
        train.strategies = [*(train.strategies or []), filled]
        if train.gradient is not None:
            self.gradient = build("gradient", train.gradient, lattice=model.lattice, sampler=model.sampler)[0]
        self._write(history, self.earlier_seconds, None)
