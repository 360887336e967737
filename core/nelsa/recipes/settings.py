"""Builds components, and reads their settings from their constructors.

nelsa supplies ("wires") the positional parameters, such as the lattice. Keyword-only ones are the settings.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from types import UnionType
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter, create_model
from pydantic_core import to_jsonable_python

from nelsa.interfaces.estimator import Estimator
from nelsa.interfaces.lattice import Lattice
from nelsa.interfaces.sampler import Sampler
from nelsa.interfaces.training import GradientEstimator, Optimizer, Strategy
from nelsa.recipes.inputs import Inputs
from nelsa.recipes.recipe import Choice
from nelsa.recipes.registry import Component, components, find
from nelsa.recipes.validation import Table
from nelsa.runtime.errors import InputError

INTERFACES: dict[str, type] = {
    "lattice": Lattice,
    "sampler": Sampler,
    "gradient": GradientEstimator,
    "optimizer": Optimizer,
    "strategy": Strategy,
    "estimator": Estimator,
}
WIRED = ("lattice", "sampler", "new_sampler", "parameters", "training_seconds")


class Setting(NamedTuple):
    name: str
    schema: dict[str, Any]
    required: bool
    default: Any
    description: str


def class_of(component: Component) -> Any:
    cls, interface = component.load(), INTERFACES[component.kind]
    if not (isinstance(cls, type) and issubclass(cls, interface)):
        raise InputError(f"{component.path} must be a subclass of nelsa.{interface.__name__}.")
    if inspect.isabstract(cls):
        missing = ", ".join(sorted(cls.__abstractmethods__))  # type: ignore[attr-defined]
        raise InputError(f"{component.path} must also define: {missing}.")
    return cls


@cache
def _parameters(cls: Any, kind: Any) -> Mapping[str, tuple[Any, Any]]:
    """Name -> (annotation, default) for the constructor's parameters of one kind."""
    if cls.__init__ is object.__init__:
        return {}
    hints = get_type_hints(cls.__init__, include_extras=True)
    _, *parameters = inspect.signature(cls.__init__).parameters.values()
    chosen = (p for p in parameters if p.kind == kind)
    return {p.name: (hints.get(p.name, Any), ... if p.default is p.empty else p.default) for p in chosen}


@cache
def _schema(cls: type) -> type[Table]:
    fields: Mapping[str, Any] = _parameters(cls, inspect.Parameter.KEYWORD_ONLY)
    for hint, _ in _parameters(cls, inspect.Parameter.VAR_KEYWORD).values():
        extras = {"__annotations__": {"__pydantic_extra__": dict[str, hint]}}  # type: ignore[valid-type]
        base = type("Open", (Table,), extras | {"model_config": {"extra": "allow"}, "__module__": __name__})
        return create_model(cls.__name__, __base__=base, **fields)
    return create_model(cls.__name__, __base__=Table, **fields)


def needs(component: Component) -> dict[str, tuple[type, ...]]:
    """The required wired parameters, with the classes that each accepts, such as {"lattice": (Local,)}."""
    return {name: _classes(hint) for name, (hint, default) in _wired(component).items() if default is ...}


def _wired(component: Component) -> Mapping[str, tuple[Any, Any]]:
    return _parameters(class_of(component), inspect.Parameter.POSITIONAL_OR_KEYWORD)


def _classes(hint: Any) -> tuple[type, ...]:
    if isinstance(hint, UnionType):
        return get_args(hint)
    return (object if hint is Any else get_origin(hint) or hint,)


def settings_of(component: Component) -> list[Setting]:
    return [
        Setting(
            name,
            TypeAdapter(field.rebuild_annotation()).json_schema(),
            field.is_required(),
            None if field.is_required() else to_jsonable_python(field.default),
            field.description or "",
        )
        for name, field in _schema(class_of(component)).model_fields.items()
    ]


def _why_unfit(component: Component, wired: Mapping[str, Any]) -> str | None:
    for name, wanted in needs(component).items():
        if name not in wired:
            return f"it needs a {name}, and none was given"
        if not isinstance(wired[name], wanted):
            kinds = " or ".join(f"nelsa.{each.__name__}" for each in wanted)
            return f"it needs a {name} of the kind {kinds}, which {type(wired[name]).__name__} is not"
    return None


def fitting(kind: str, wired: Mapping[str, Any]) -> Iterator[Component]:
    """The installed components of `kind` that accept `wired`."""
    for component in components(kind):
        try:
            if _why_unfit(component, wired) is None:
                yield component
        except InputError:
            continue  # A broken plugin is no alternative; it is reported when it is asked for.


def alternatives(kind: str, wired: Mapping[str, Any]) -> str:
    names = [component.name for component in fitting(kind, wired)]
    return f"These would fit: {', '.join(names)}." if names else f"No installed {kind} fits."


def build(kind: str, choice: Choice, inputs: Inputs | None = None, **wired: Any) -> tuple[Any, Choice]:
    """The component, and its choice with every default filled in."""
    component = find(kind, choice.name)
    if reason := _why_unfit(component, wired):
        raise InputError(f"The {kind} '{component.name}' does not fit: {reason}. {alternatives(kind, wired)}")
    cls = class_of(component)
    settings = _schema(cls).read(choice.settings, f"the {kind} '{component.name}'", inputs)
    given = (wired.get(name, default) for name, (_, default) in _wired(component).items())
    instance = cls(*given, **dict(settings))
    filled = settings.model_dump(mode="json")
    for name, value in filled.items():
        # A setting left as None is chosen by the component, which keeps it under the same name.
        chosen = getattr(instance, name, None)
        if isinstance(chosen, Choice):
            filled[name] = chosen.model_dump(exclude_none=True)
        elif value is None and isinstance(chosen, int | float | str | list):
            filled[name] = chosen
    return instance, Choice(name=component.name, **filled)


def constructor(kind: str, choice: Choice, inputs: Inputs | None = None) -> Callable[..., Any]:
    """Builds many components that need no wiring. Its keywords replace settings, and are not checked."""
    cls = class_of(find(kind, choice.name))
    return partial(cls, **dict(_schema(cls).read(choice.settings, f"the {kind} '{choice.name}'", inputs)))


def check_settings(kind: str, choice: Choice, changes: Mapping[str, float], where: str) -> None:
    """Refuse values that the component would not have taken as settings."""
    fields = _schema(class_of(find(kind, choice.name))).model_fields
    changed: dict[str, Any] = {
        name: (fields[name].rebuild_annotation() if name in fields else float, ...) for name in changes
    }
    create_model("Changes", __base__=Table, **changed).read(changes, where)


def create(kind: str, name: str, /, **arguments: Any) -> Any:
    """Build one component by name, with its settings validated.

    `lattice=`, `sampler=`, `new_sampler=`, `parameters=` and `training_seconds=` are wired in; the other
    keywords are settings.
    """
    wired = {key: arguments.pop(key) for key in WIRED if key in arguments}
    return build(kind, Choice(name=name, **arguments), **wired)[0]
