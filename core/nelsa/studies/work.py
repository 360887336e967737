"""Runs one line of a scan: a series of points, each of which may start from the previous network."""

import json
import logging
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nelsa.runs import api
from nelsa.runtime import interrupts
from nelsa.runtime.errors import InputError, RunError
from nelsa.runtime.memory import keep_freed_memory, reporting_exhaustion
from nelsa.runtime.progress import Observer, silent
from nelsa.studies.folder import failure_file, resuming_overrides, starting_from

#: Why a line ended early, by the name of each of its run files.
Stops = dict[str, str]

_log = logging.getLogger("nelsa")


@dataclass
class Line:
    """Each of `points` is a run file and its overrides. A line is sent to other processes as JSON."""

    recipe: Any
    points: list[tuple[str, list[str]]]
    device: str
    #: Whether a run of other settings may be replaced. A point's own run is always continued.
    overwrite: bool = False

    def run(self, observer: Observer = silent) -> None:
        """A point that fails leaves its message in NAME.error, and the others go on."""
        neighbour = None
        for name, overrides in self.points:
            interrupts.check()
            path = Path(name)
            _log.info("%s", path.stem)
            try:
                neighbour = self._run_point(path, overrides, neighbour, observer)
            except Exception as error:
                message = str(error) if isinstance(error, InputError | RunError) else repr(error)
                _log.warning("%s failed: %s", path.stem, message)
                failure_file(path).write_text(message, encoding="utf-8")

    @reporting_exhaustion()
    def _run_point(
        self, path: Path, overrides: list[str], start: str | None, observer: Observer
    ) -> str | None:
        """Returns the run's file, if the next point can start from it."""
        failure_file(path).unlink(missing_ok=True)
        resuming = resuming_overrides(self.recipe, overrides, path)
        run = api.run(
            self.recipe,
            path,
            overrides=starting_from(start, overrides) if resuming is None else resuming,
            overwrite=self.overwrite and resuming is None,
            device=self.device,
            observer=observer,
        )
        # A second job may have found the run busy meanwhile, and left that as its failure.
        failure_file(path).unlink(missing_ok=True)
        # A remedy may have built in a symmetry, which makes the sampler unlike the next point's.
        sound = run.result.verdict == "ok" and not run.remedies()
        useful = sound and any(True for _ in run.model.sampler.parameters())
        # With no steps, or with equal weights at every step as at beta = 0, a network has learned nothing.
        learned = (run.history()["ess"] < 1 - 1e-9).any()
        return str(path.resolve()) if useful and learned else None

    def stopped(self, reason: str) -> Stops:
        return {name: reason for name, _ in self.points}


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    keep_freed_memory()
    try:
        Line(**json.load(sys.stdin)).run()
    except interrupts.Interrupted as stop:
        sys.exit(128 + stop.number)
