"""Maps each point of a scan to its recipe and its run file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from nelsa.interfaces.lattice import Lattice
from nelsa.recipes.assembly import build_lattice
from nelsa.recipes.inputs import Inputs
from nelsa.recipes.recipe import Recipe, RecipeSource, load_recipe
from nelsa.recipes.settings import build
from nelsa.runs.run import Run
from nelsa.runtime.errors import InputError, RunError, spelling
from nelsa.studies.defaults import is_chain, study_overrides
from nelsa.studies.folder import ADVICE, UNFINISHED, Folder, failure_file, named_files, resuming_overrides
from nelsa.studies.outcome import Scan, ScanPoint
from nelsa.studies.points import Point, lines_of, overrides_of
from nelsa.studies.work import Line, Stops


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
        #: What is filled in for each point of a scaling study, by its run file.
        self._filled_in: dict[Path, list[str]] = {}

    def settings(self, point: Point) -> list[str]:
        filled_in = self._filled_in.get(self.folder.run_file(point), [])
        return [*self.overrides, *overrides_of(point, self.dimensions), *filled_in]

    def fill_in(self, points: Sequence[Point], study: bool) -> list[str]:
        """Gives the points of a `study` its defaults, and returns those that new runs will have.

        A run in the folder keeps what it began with, so a scan can grow into a study or be continued in part.
        """
        found: dict[str, None] = {}
        for point in [*points, *self.folder.other_points(points)]:
            path, plain = self.folder.run_file(point), self.settings(point)
            if resuming_overrides(self.source, plain, path) is not None or not (study or path.is_file()):
                continue
            with suppress(InputError):
                recipe = load_recipe(self.source, plain)
                added = study_overrides(recipe, build("lattice", recipe.lattice, Inputs(self.home))[0])
                begun = resuming_overrides(self.source, [*plain, *added], path) is not None
                self._filled_in[path] = added if study or begun else []
                found |= dict.fromkeys(added if study and not begun else ())
        return list(found)

    def has_only_chains(self, points: Sequence[Point]) -> bool:
        """Whether no point trains a network, so that none gains from following another."""
        try:
            return all(is_chain(each.sampler) for each in self.recipes(points))
        except InputError:
            return False

    def recipes(self, points: Iterable[Point]) -> Iterator[Recipe]:
        """The valid recipes of the points. A point with an invalid one fails when it is run."""
        for point in points:
            with suppress(InputError):
                yield load_recipe(self.source, self.settings(point))

    def lattices(self, points: Sequence[Point], strict: bool = True) -> Iterator[Lattice]:
        """The valid lattices of the points. If no point has one, `strict` raises the first error."""
        faults = []
        for point in points:
            try:
                yield build_lattice(load_recipe(self.source, self.settings(point)), Inputs(self.home))
            except InputError as error:
                faults.append(error)
        if strict and len(faults) == len(points):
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

    def shares(self, points: Sequence[Point], count: int, device: str) -> list[Line]:
        """Deals the points out to `count` lines of about equal work, the largest lattices first."""
        lines = [Line(self.source, [], device, self.folder.overwrite) for _ in points[:count]]
        loads = [0] * len(lines)
        for work, point in sorted(((self._work(each), each) for each in points), key=lambda pair: -pair[0]):
            idlest = loads.index(min(loads))
            lines[idlest].points.append((self._name(point), self.settings(point)))
            loads[idlest] += work
        return lines

    def _work(self, point: Point) -> int:
        try:
            recipe = load_recipe(self.source, self.settings(point))
            return build("lattice", recipe.lattice, Inputs(self.home))[0].space.work * (recipe.sample.n or 1)
        except InputError:
            return 1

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
