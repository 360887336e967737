"""A scan's folder. It tracks which files the scan wrote, as only those may be continued or replaced."""

import csv
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError

from nelsa.recipes.recipe import RecipeSource
from nelsa.runs.exporting import write_table
from nelsa.runs.job import Job
from nelsa.runtime.errors import InputError, RunError
from nelsa.storage.reading import reading
from nelsa.storage.staging import replacing
from nelsa.studies.points import Point, file_stem

ADVICE = "Choose another folder with --out, or ask for --overwrite."
UNFINISHED = "It is unfinished. Repeat the command, once no job is working on it."


class Record(BaseModel):
    """What the scans in a folder have written. Their settings are in the run files."""

    points: list[Point]
    #: The SHA-256 of the table as it was written.
    table: str | None


class Folder:
    def __init__(self, path: Path, overwrite: bool) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file. Name a folder for the scan's runs.")
        self.path, self.overwrite = path, overwrite
        self.table, self.record = path / "table.csv", path / "nelsa-scan.json"
        self._stems = {
            _canonical(each.stem): each.stem for each in (*path.glob("*.error"), *path.glob("*.h5"))
        }
        for each in (self.table, self.record):
            if each.exists() and not each.is_file():
                raise InputError(f"{each} is not a regular file. Move it, or use another --out folder.")

    def run_file(self, point: Point) -> Path:
        """The point's file. beta=1 and beta=1.0 are one point, and so have one file."""
        stem = file_stem(point)
        return self.path / f"{self._stems.get(_canonical(stem), stem)}.h5"

    def recorded_points(self) -> list[Point]:
        return self._read_record().points

    def other_points(self, points: Iterable[Point]) -> list[Point]:
        """The points that earlier scans have run in this folder, except for `points`."""
        files = set(map(self.run_file, points))
        recorded = self.recorded_points()
        return [each for each in recorded if (file := self.run_file(each)) not in files and file.is_file()]

    def refuse_inputs(self, points: Iterable[Point], inputs: Iterable[Path]) -> None:
        runs = list(map(self.run_file, points))
        outputs = {each.resolve() for each in (self.table, self.record, *runs, *map(failure_file, runs))}
        for path in inputs:
            if path.resolve() in outputs:
                raise InputError(f"The scan reads {path}, and would also write it. Use another --out folder.")

    def require_own_table(self, rows: Callable[[], Sequence[Mapping[str, Any]]]) -> None:
        """Refuses a foreign or edited table. Without a record, the table is compared with `rows()`."""
        if self.overwrite or not self.table.exists():
            return
        written = self._read_record().table
        if not (self._digest() == written if written else _resembles(self.table, rows())):
            raise InputError(f"{self.table} was not written by this scan, or has been edited since. {ADVICE}")

    def begin(self, points: Sequence[Point]) -> None:
        """Records the points. Call it after `require_own_table`, and before any work."""
        self._write_record([*self.other_points(points), *points])

    def write_table(self, rows: Sequence[Mapping[str, Any]]) -> None:
        record = self._read_record()
        if not self.overwrite and self._digest() not in (None, record.table):
            raise RunError(
                f"{self.table} was changed while the scan ran, and is left as it is. The runs are saved. "
                "Move it, and the same command writes the table."
            )
        write_table(rows, self.table, overwrite=True)
        self._write_record(record.points)

    def _digest(self) -> str | None:
        return hashlib.sha256(self.table.read_bytes()).hexdigest() if self.table.exists() else None

    def _read_record(self) -> Record:
        try:
            return Record.model_validate_json(self.record.read_bytes())
        except FileNotFoundError:
            pass
        except ValidationError:
            if not self.overwrite:
                raise InputError(f"{self.record} is not the record of a scan. {ADVICE}") from None
        return Record(points=[], table=None)

    def _write_record(self, points: list[Point]) -> None:
        with replacing(self.record, overwrite=True) as draft:
            draft.write_text(Record(points=points, table=self._digest()).model_dump_json(), encoding="utf-8")


def failure_file(run: Path) -> Path:
    return run.with_suffix(".error")


def starting_from(start: str | None, overrides: Sequence[str]) -> list[str]:
    return [*overrides, *([f"train.start={json.dumps(start, ensure_ascii=False)}"] if start else [])]


def resuming_overrides(recipe: RecipeSource, overrides: Sequence[str], path: Path) -> list[str] | None:
    """The overrides that resume the run at `path`, or None if it is absent or has other settings."""
    try:
        with reading(path) as file:
            start = json.loads(file.attrs["request"]).get("train", {}).get("start")
        job = Job(recipe, overrides, torch.device("cpu"), "run")
        if start and job.recipe.train.start is None and _is_neighbour(Path(start), path):
            overrides = starting_from(start, overrides)
            job = Job(recipe, overrides, torch.device("cpu"), "run")
        return list(overrides) if job.owns(path) else None
    except InputError:
        return None


def named_files(settings: Any, folder: Path) -> Iterator[Path]:
    """Every string in a recipe as a path from `folder`, since any setting of a plugin may name a file."""
    if isinstance(settings, str):
        # Unlike Path.expanduser, this raises no error for any string.
        yield folder / os.path.expanduser(settings)  # noqa: PTH111
    elif isinstance(settings, dict | list):
        for each in settings.values() if isinstance(settings, dict) else settings:
            yield from named_files(each, folder)


def _is_neighbour(start: Path, run: Path) -> bool:
    """Whether `start` is another run of the scan. Only names are compared, as the folder may have moved."""
    return start.is_absolute() and start.name.partition("=")[0] == run.name.partition("=")[0]


def _canonical(name: str) -> str:
    """A point's file name, or its stem, with whole numbers written as integers."""
    return re.sub(r"(?<=\d)\.0(?=_|\.h5$|$)", "", name)


def _resembles(table: Path, rows: Sequence[Mapping[str, Any]]) -> bool:
    """Whether the file has only rows for the same runs as `rows`, and no column that they lack."""
    files, columns = {_canonical(row["file"]) for row in rows}, {name for row in rows for name in row}
    try:
        with table.open(encoding="utf-8", newline="") as file:
            found = list(csv.DictReader(file))
    except UnicodeDecodeError, csv.Error:
        return False
    return bool(found) and all(
        _canonical(row.get("file") or "") in files and "verdict" in row and row.keys() <= columns
        for row in found
    )
