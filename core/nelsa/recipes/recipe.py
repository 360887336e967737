"""Recipes: what to simulate and how, from a TOML file, a bundled name or a dict."""

import copy
import tomllib
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, model_validator

from nelsa.recipes.definitions import Definitions, with_definitions
from nelsa.recipes.disorder import Disorder
from nelsa.recipes.inputs import Inputs, read_text
from nelsa.recipes.registry import components
from nelsa.recipes.validation import Table
from nelsa.runtime.errors import InputError, spelling, suggest

MAX_SAMPLES = 10**11
DEFAULT_OPTIMIZER = "soap"

RecipeSource = str | PathLike[str] | Mapping[str, Any]


class Choice(Table):
    """A component: its name alone, or a table with its name and settings."""

    model_config = ConfigDict(extra="allow")
    name: str

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        if isinstance(given, Choice):
            return given.model_dump()
        return {"name": given} if isinstance(given, str) else given

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Train(Table):
    """Whatever is left as None comes from the sampler's defaults."""

    steps: Annotated[int, Field(ge=0, le=10**9)] | None = None
    seconds: Annotated[float, Field(ge=0, le=10**7)] | None = None
    batch: Annotated[int, Field(ge=2, le=2**20)] | None = None
    learning_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    gradient: Choice | None = None
    optimizer: Choice | None = None
    strategies: list[Choice] | None = None
    start: str | None = None
    grow: Annotated[int, Field(ge=0, le=8)] | None = None

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.steps is not None and self.seconds is not None:
            raise ValueError("'steps' and 'seconds' are both given. Keep one.")
        return self


class Sample(Table):
    n: Annotated[int, Field(ge=2, le=MAX_SAMPLES)] | None = None
    #: The standard errors to reach, by the name of the observable.
    errors: dict[str, Annotated[float, Field(gt=0, strict=True)]] | None = None
    configurations: bool = True
    reference: bool = True


class Estimate(Table):
    estimator: Choice | None = None


class Recipe(Table):
    seed: Annotated[int, Field(ge=0, lt=2**64)] | None = None
    lattice: Choice
    disorder: Disorder | None = None
    sampler: Choice | None = None
    train: Train = Field(default_factory=Train)
    sample: Sample = Field(default_factory=Sample)
    estimate: Estimate = Field(default_factory=Estimate)
    observables: Definitions | None = None
    derived: Definitions | None = None


def load_recipe(source: RecipeSource, overrides: Iterable[str] = ()) -> Recipe:
    """Read a recipe, and apply overrides of the form "train.seconds=30"."""
    if isinstance(source, Mapping):
        tables, where = copy.deepcopy(dict(source)), "the recipe"
    else:
        where = str(source)
        try:
            tables = tomllib.loads(_recipe_text(Path(source)))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{where} is not valid TOML: {error}. `nelsa init` writes an example.") from None
    for override in overrides:
        _apply(tables, override)
    inputs = Inputs(Path() if isinstance(source, Mapping) else Path(source).parent)
    return Recipe.read(with_definitions(tables, inputs), where)


def _recipe_text(path: Path) -> str:
    if path.exists() and not path.is_dir():
        return read_text(path)
    bundled = {recipe.name: recipe for recipe in components("recipe")}
    name = spelling(str(path), bundled)
    if name not in bundled:
        raise InputError(f"There is no file '{path}', nor such a bundled recipe. {suggest(name, bundled)}")
    return bundled[name].text()


def _apply(tables: dict[str, Any], override: str) -> None:
    dotted, equals, text = override.partition("=")
    *parents, last = keys = [key.strip() for key in dotted.split(".")]
    if not equals or not all(keys):
        raise InputError(f"Cannot read the override '{override}'. Write it as in lattice.beta=0.4.")
    table = tables
    for key in parents:
        key = spelling(key, table)
        if isinstance(table.get(key), str):
            table[key] = {"name": table[key]}
        table = table.setdefault(key, {})
        if not isinstance(table, dict):
            raise InputError(f"Cannot apply '{override}': '{key}' is not a table. Set it as a whole.")
    if [key.casefold() for key in keys] in (["train", "steps"], ["train", "seconds"]):
        for budget in ("steps", "seconds"):
            table.pop(spelling(budget, table), None)
    try:
        table[spelling(last, table)] = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        # Names need no quotes on a command line.
        table[spelling(last, table)] = text.strip()
