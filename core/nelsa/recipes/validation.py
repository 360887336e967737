"""Validation of recipes and of components' settings. Letter case is ignored, and unknown keys are refused."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from nelsa.runtime.errors import InputError, spelling, suggest


class Table(BaseModel):
    """A table whose keys match in any letter case, and which refuses unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        table = {}
        for key, value in given.items():
            name = spelling(str(key), cls.model_fields)
            if name in table:
                raise ValueError(f"'{name}' is given twice, in different letter case. Keep one.")
            if name in cls.model_fields:
                value = _checked(name, value, cls.model_fields[name].annotation)
            elif cls.model_config["extra"] == "forbid":
                raise ValueError(f"unknown key '{key}'. {suggest(name, cls.model_fields)}")
            table[name] = value
        return table

    @classmethod
    def read(cls, given: Any, where: str, context: Any = None) -> Self:
        """Validate `given`; any fault is an InputError that says `where` it is."""
        try:
            return cls.model_validate(given, context=context)
        except ValidationError as error:
            raise InputError(f"In {where}: {_explain(error.errors()[0])}") from None


def _leaves(annotation: Any) -> list[Any]:
    arguments = get_args(annotation)
    if not arguments or get_origin(annotation) is Literal:
        return list(arguments) or [annotation]
    return [leaf for argument in arguments for leaf in _leaves(argument)]


def _checked(name: str, value: Any, annotation: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_checked(name, item, annotation) for item in value]
    leaves = _leaves(annotation)
    if isinstance(value, bool) and bool not in leaves and (int in leaves or float in leaves):
        raise ValueError(f"'{name}' needs a number, not {str(value).lower()}.")
    if isinstance(value, str):
        return spelling(value, {leaf: None for leaf in leaves if isinstance(leaf, str)})
    return value


def _explain(fault: Mapping[str, Any]) -> str:
    # Pydantic also puts the branches of a union, such as "list[int]", in the location.
    keys = (part for part in fault["loc"] if re.fullmatch(r"[^\W\d]\w*", str(part)))
    place = ".".join(key for key in keys if key not in ("int", "float", "str", "bool"))
    if fault["type"] == "missing":
        return f"'{place}' is missing, or is too short. Add it."
    if fault["type"] == "value_error":
        return f"{place + ': ' if place else ''}{fault['ctx']['error']}"
    wanted = "should be a table" if fault["type"] == "model_type" else fault["msg"].removeprefix("Input ")
    return f"'{place}' {wanted[0].lower()}{wanted[1:]}, but got {fault['input']!r:.80}."
