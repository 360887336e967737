"""Maps each point of a scan to its recipe and its run file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from nelsa.interfaces.lattice import Lattice
from nelsa.recipes.inputs import Inputs
from nelsa.recipes.recipe import Recipe, RecipeSource, load_recipe
from nelsa.recipes.settings import build
from nelsa.runs.run import Run
from nelsa.runtime.errors import InputError, RunError, spelling
from nelsa.studies.folder import ADVICE, Folder, failure_file, named_files, resuming_overrides
from nelsa.studies.outcome import Scan, ScanPoint
from nelsa.studies.points import Point, lines_of, overrides_of
from nelsa.studies.work import Line, Stops

UNFINISHED = "It is unfinished. Repeat the command, once no job is working on it."


class Plan:
    def __init__(self, recipe: RecipeSource, overrides: list[str], folder: Folder) -> None:
        self.overrides, self.folder = overrides, folder
        lattice = load_recipe(recipe, overrides).lattice.settings
        shape = lattice.get(spelling("shape", lattice))
        self.dimensions = len(shape) if isinstance(shape, list) else 2
        self.source = recipe if isinstance(recipe, Mapping) else str(recipe)
        self.file = None
        if isinstance(self.source, str) and Path(self.source).is_file():
            self.file = Path(self.source).resolve()
            self.source = str(self.file)
        #: Where the paths in the recipe start from.
        self.home = self.file.parent if self.file else Path()

    def settings(self, point: Point) -> list[str]:
        return [*self.overrides, *overrides_of(point, self.dimensions)]

    def recipes(self, points: Iterable[Point]) -> Iterator[Recipe]:
        """The valid recipes of the points. A point with an invalid one fails when it is run."""
        for point in points:
            with suppress(InputError):
                yield load_recipe(self.source, self.settings(point))

    def lattices(self, points: Sequence[Point]) -> Iterator[Lattice]:
        """The valid lattices of the points. If no point has one, the first error is raised."""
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
        tables = [recipe.model_dump(mode="json") for recipe in self.recipes(points)]
        inputs = set(named_files(tables, self.home))
        folder.refuse_inputs(points, [*inputs, *filter(None, [self.file])])
        for point in () if folder.overwrite else [*points, *folder.other_points(points)]:
            if (path := folder.run_file(point)).is_file() and not self.owns(point):
                raise InputError(f"{path} was made with other settings, or is no readable run. {ADVICE}")
        folder.require_own_table(lambda: Scan([self.read(point, {}) for point in points]).rows())
        folder.begin(points)

    def lines(self, points: Sequence[Point], along: str | None, device: str) -> list[Line]:
        """Groups the points into lines `along` that axis. With train.start, each point is its own line."""
        if any(recipe.train.start for recipe in self.recipes(points)):
            along = None
        lines = ([(self._name(p), self.settings(p)) for p in line] for line in lines_of(points, along))
        return [Line(self.source, line, device, self.folder.overwrite) for line in lines]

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
        """The absolute path of the point's file, for a process that may start in another folder."""
        return str(self.folder.path.resolve() / self.folder.run_file(point).name)
