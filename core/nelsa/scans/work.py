"""Runs one line of a scan: in this process, in another, or as a Slurm job."""

import json
import logging
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nelsa import api, interrupts
from nelsa.errors import InputError, RunError
from nelsa.progress import Observer, silent
from nelsa.storage.reading import reading

_log = logging.getLogger("nelsa")


@dataclass
class Line:
    """Plain data, so that it can be sent as JSON. Each of `points` is a file and its overrides."""

    recipe: Any
    points: list[tuple[str, list[str]]]
    device: str

    def run(self, observer: Observer = silent) -> None:
        """A point that fails leaves its message in NAME.error, and the others go on."""
        neighbour = None
        for name, overrides in self.points:
            path, failure = Path(name), Path(name).with_suffix(".error")
            _log.info("%s", path.stem)
            try:
                failure.unlink(missing_ok=True)
                start = _start_of(path) if path.exists() else neighbour
                warm = [f"train.start={json.dumps(start, ensure_ascii=False)}"] if start else []
                run = api.run(
                    self.recipe, path, overrides=[*overrides, *warm], device=self.device, observer=observer
                )
                # A symmetry that was built in as a remedy has made it another kind of sampler.
                useful = (
                    run.result.verdict == "ok"
                    and not run.remedies()
                    and any(True for _ in run.model.sampler.parameters())
                )
                neighbour = str(path.resolve()) if useful and run.recipe.train.steps != 0 else None
            except Exception as error:
                message = str(error) if isinstance(error, InputError | RunError) else repr(error)
                _log.warning("%s failed: %s", path.stem, message)
                failure.write_text(message, encoding="utf-8")

    def __call__(self) -> None:
        self.run()

    def checkpoint(self) -> Any:
        """submitit calls this shortly before the time limit, and queues what it returns."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _start_of(path: Path) -> str | None:
    with reading(path) as file:
        return json.loads(file.attrs["request"]).get("train", {}).get("start")


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    try:
        Line(**json.load(sys.stdin)).run()
    except interrupts.Interrupted as stop:
        sys.exit(128 + stop.number)
