"""Chooses and locks the file of a recipe, and tells whether it holds work to continue."""

import itertools
import json
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from nelsa.recipes.inputs import Inputs, PathName
from nelsa.recipes.recipe import Recipe
from nelsa.runs.drawing import has_added_draws, unfinished_count
from nelsa.runtime.errors import InputError
from nelsa.storage.lock import Busy
from nelsa.storage.reading import read_choices, read_inputs, read_recipe, reading, verify_run
from nelsa.storage.staging import Destination
from nelsa.storage.verifying import Damaged
from nelsa.storage.writing import INSTANCES

IDENTITY = ("request", "command", "remedies", "overwriting")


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


class Claim:
    """The part of a job that decides on its file."""

    destination: Destination

    def __init__(self, recipe: Recipe, inputs: Inputs, command: str, stem: str) -> None:
        self.inputs, self.command, self.stem = inputs, command, stem
        #: The recipe as it was given. With the files that it names, it decides whether a run is this job's.
        self.request = json.loads(recipe.model_dump_json(exclude_none=True))
        self.errors, self._overwrite = recipe.sample.errors or {}, False
        #: Every file that this job reads.
        self._sources: list[Path] = []

    def _identity(self, remedies: Sequence[str] = ()) -> dict[str, Any]:
        """The root attributes by which a later job knows this one's run."""
        values = json.dumps(self.request), self.command, json.dumps(remedies), self._overwrite
        return dict(zip(IDENTITY, values, strict=True))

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
                sampled = "samples" in file or INSTANCES in file
                added, choices = has_added_draws(file), len(read_choices(file))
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


def _without_errors(request: dict[str, Any]) -> dict[str, Any]:
    return request | {"sample": {key: value for key, value in request["sample"].items() if key != "errors"}}
