"""Relates a scan's points to their recipes and their files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from nelsa.interfaces.lattice import Lattice
from nelsa.recipes.inputs import Inputs
from nelsa.recipes.recipe import Recipe, RecipeSource, load_recipe
from nelsa.recipes.settings import build
from nelsa.recipes.validation import spelling
from nelsa.runs.run import Run
from nelsa.runtime.errors import InputError, RunError
from nelsa.studies.folder import ADVICE, Folder, failure_file, named_files, resuming_overrides
from nelsa.studies.outcome import Scan, ScanPoint
from nelsa.studies.points import Point, lines_of, overrides_of
from nelsa.studies.work import Line, Stops

UNFINISHED = "It is unfinished. Repeat the command, once no job is working on it."


class Plan:
    def __init__(self, recipe: RecipeSource, overrides: list[str], folder: Folder) -> None:
        self.overrides, self.folder = overrides, folder
        lattice = load_recipe(recipe, overrides).lattice.settings
        self.dimensions = (
            len(shape) if isinstance(shape := lattice.get(spelling("shape", lattice)), list) else 2
        )
        self.file = (
            None if isinstance(recipe, Mapping) or not Path(recipe).is_file() else Path(recipe).resolve()
        )
        self.source = str(self.file) if self.file else recipe if isinstance(recipe, Mapping) else str(recipe)
        #: Where the paths in the recipe start from.
        self.home = self.file.parent if self.file else Path()

    def settings(self, point: Point) -> list[str]:
        return [*self.overrides, *overrides_of(point, self.dimensions)]

    def recipes(self, points: Iterable[Point]) -> Iterator[Recipe]:
        """Of the points that have a valid one. The others fail in their turn."""
        for point in points:
            try:
                yield load_recipe(self.source, self.settings(point))
            except InputError:
                continue

    def lattices(self, points: Sequence[Point]) -> Iterator[Lattice]:
        """Of the points that make one. If none does, the fault is the scan's own."""
        faults = []
        for point in points:
            try:
                choice = load_recipe(self.source, self.settings(point)).lattice
                yield build("lattice", choice, Inputs(self.home))[0]
            except InputError as error:
                faults.append(error)
        if len(faults) == len(points):
            raise faults[0]

    def owns(self, point: Point) -> bool:
        """Whether the point's file is a run of these settings."""
        return resuming_overrides(self.source, self.settings(point), self.folder.run_file(point)) is not None

    def claim(self, points: Sequence[Point]) -> None:
        """Refuses the folder if the scan would destroy anything in it, and otherwise records the points."""
        folder = self.folder
        inputs = {
            path
            for each in self.recipes(points)
            for path in named_files(each.model_dump(mode="json"), self.home)
        }
        folder.refuse_inputs(points, [*inputs, *filter(None, [self.file])])
        for point in () if folder.overwrite else [*points, *folder.other_points(points)]:
            if (path := folder.run_file(point)).is_file() and not self.owns(point):
                raise InputError(f"{path} was made with other settings, or is no readable run. {ADVICE}")
        folder.require_own_table(lambda: Scan([self.read(point, {}) for point in points], None, None).rows())
        folder.begin(points)

    def lines(self, points: Sequence[Point], along: str | None, device: str) -> list[Line]:
        """Points start from each other `along` that axis, unless the recipe has a start of its own."""
        if any(recipe.train.start for recipe in self.recipes(points)):
            along = None
        return [
            Line(
                self.source,
                [(self._name(point), self.settings(point)) for point in line],
                device,
                self.folder.overwrite,
            )
            for line in lines_of(points, along)
        ]

    def read(self, point: Point, stops: Stops) -> ScanPoint:
        path = self.folder.run_file(point)
        if failure_file(path).exists():
            return ScanPoint(point, path, failure=failure_file(path).read_text(encoding="utf-8"))
        try:
            # With `overwrite`, a run of other settings stays until its line gets to it.
            if self.owns(point) and (run := Run(path, "cpu")).finished and run.n:
                return ScanPoint(point, path, run.result)
        except (InputError, RunError) as error:
            return ScanPoint(point, path, failure=str(error))
        return ScanPoint(point, path, failure=stops.get(self._name(point), UNFINISHED))

    def _name(self, point: Point) -> str:
        """Of the point's file, for a process that may start in another folder."""
        return str(self.folder.path.resolve() / self.folder.run_file(point).name)
