"""The entries of [observables] and [derived], and the one rule for the Python that they name.

Python runs only if it comes from the user: from a recipe that this process was given, or from a file in the
current folder. A run file has the code's digest, and keeps its text only to be read.
"""

import ast
import hashlib
import keyword
import logging
import math
import re
import sys
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import CodeType, ModuleType
from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from nelsa.recipes.formulas import parse
from nelsa.recipes.inputs import Inputs, read_text
from nelsa.recipes.validation import Table
from nelsa.runtime.errors import InputError, spelling, suggest

_log = logging.getLogger("nelsa")


class Definition(Table):
    """A `formula`, or a `function` that is in a `file` or was given as a callable."""

    formula: str | None = None
    function: str | None = None
    file: str | None = None
    digest: str | None = None
    # The rest is filled in by a trial on the run's lattice.
    shape: list[int] | None = None
    #: A weighted sum of a function's trial values. It shows a change in whatever the code imports or reads.
    signature: float | None = None
    parities: dict[str, int] | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.formula is None) == (self.function is None or self.digest is None):
            raise ValueError("it needs either a formula or a function.")
        return self

    def means_the_same(self, other: Definition) -> bool:
        if self.formula and other.formula:
            return ast.dump(parse(self.formula)).casefold() == ast.dump(parse(other.formula)).casefold()
        same_code = (self.function, self.digest) == (other.function, other.digest)
        return same_code and self.has_signature(other.signature or 0)

    def has_signature(self, signature: float) -> bool:
        return math.isclose(signature, self.signature or 0, rel_tol=1e-6)


def _named(definitions: dict[str, Definition]) -> dict[str, Definition] | None:
    for name in definitions:
        if not name.isidentifier() or keyword.iskeyword(name) or not unicodedata.is_normalized("NFKC", name):
            raise ValueError(f"{name!r:.60} cannot be a name in formulas. Use letters, digits and '_'.")
    return definitions or None


Definitions = Annotated[dict[str, Definition], AfterValidator(_named)]


@dataclass
class Script:
    """A user's Python file. It runs when one of its functions is first needed."""

    path: Path
    text: str

    @cached_property
    def digest(self) -> str:
        """Comments, blank lines and line ends do not count."""
        try:
            return _digest(ast.unparse(ast.parse(self.text)))
        except SyntaxError as error:
            raise InputError(
                f"{self.path} is not valid Python: {error.msg}, in line {error.lineno}."
            ) from None

    @cached_property
    def module(self) -> ModuleType:
        module = ModuleType(f"nelsa_observables_{self.digest}")
        module.__file__, folder = str(self.path), str(self.path.parent)
        sys.modules[module.__name__] = module
        # It may import its neighbours, as a script can.
        sys.path.insert(0, folder)
        try:
            exec(compile(self.text, self.path, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            raise InputError(f"Loading {self.path} raised {describe(error)}. Correct the file.") from None
        finally:
            sys.path.remove(folder)
        return module

    def function(self, name: str) -> Callable[..., Any]:
        found = {key: each for key, each in vars(self.module).items() if callable(each)}
        if (key := spelling(name, found)) not in found:
            raise InputError(f"{self.path} has no function '{name}'. {suggest(name, found)}")
        return found[key]


#: The code that users have given to this process, by its digest.
_given: dict[str, Script | Callable[..., Any]] = {}


def describe(error: BaseException) -> str:
    """An exception of a user's code, with the line of the first frame below its caller."""
    below = error.__traceback__ and error.__traceback__.tb_next
    place = f" (line {below.tb_lineno} of {Path(below.tb_frame.f_code.co_filename).name})" if below else ""
    return f"{type(error).__name__}: {error}{place}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def with_definitions(tables: dict[str, Any], inputs: Inputs) -> dict[str, Any]:
    """The tables of a user's recipe, with each formula, function's name or callable made a Definition."""
    found = dict(tables)
    for table in (key for key in tables if str(key).casefold() in ("observables", "derived")):
        if isinstance(tables[table], Mapping):
            found[table] = {}
            for name, given in tables[table].items():
                try:
                    found[table][name] = _definition(name, given, inputs, table.casefold() == "derived")
                except InputError as error:
                    raise InputError(f"In {table}.{name}: {error}") from None
    return found


def _definition(name: str, given: Any, inputs: Inputs, derived: bool) -> Definition:
    if isinstance(given, Mapping) and (given.get("formula") or given.get("file")):
        # This is how a run's own recipe has it.
        given = given.get("formula") or f"{given['file']}:{given.get('function') or name}"
    named = isinstance(given, str) and re.fullmatch(r"\s*(.+\.py)\s*(?::\s*(\w+)\s*)?", given, re.IGNORECASE)
    if derived and (named or callable(given)):
        raise InputError(
            "it must be a formula, since a run file is analysed without running any code. In Python, "
            "`run.measure(derive=...)` takes a function."
        )
    if named:
        path = inputs.locate(named[1]).absolute()
        script = Script(path, read_text(path))
        _given[script.digest] = script
        nearby = path.is_relative_to(Path.cwd())
        file = (path.relative_to(Path.cwd()) if nearby else path).as_posix()
        return Definition(function=named[2] or name, file=file, digest=script.digest)
    if callable(given):
        title = getattr(given, "__qualname__", type(given).__name__)
        digest = _digest(repr((name, title, _outline(getattr(given, "__code__", None)))))
        _given[digest] = given
        return Definition(function=title, digest=digest)
    if not isinstance(given, str):
        raise InputError(f"it must be a formula in quotes, or name a function, but is {given!r:.60}.")
    parse(given)
    return Definition(formula=given)


def _outline(code: Any) -> Any:
    """What a function's code consists of, in a form that is the same in every process."""
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, list(map(_outline, code.co_consts))
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code


def script_of(definition: Definition) -> Script | None:
    found = _given.get(definition.digest or "")
    return found if isinstance(found, Script) else None


def function_of(name: str, definition: Definition) -> Callable[..., Any]:
    """The user's function. For a stored recipe, this may run a file in the current folder."""
    assert definition.digest is not None
    if definition.digest not in _given:
        _given[definition.digest] = _script_nearby(name, definition)
    found = _given[definition.digest]
    return found.function(definition.function or name) if isinstance(found, Script) else found


def _script_nearby(name: str, definition: Definition) -> Script:
    if definition.file is None:
        raise InputError(
            f"This run's observable '{name}' is a function that was given in Python, and a run file holds no "
            "code to run. Call `nelsa.run` with its recipe again, and then `sample` on the result."
        )
    stored, state = Path(definition.file), "is not in the current folder"
    below = not stored.anchor and ".." not in stored.parts
    for path in dict.fromkeys([*[stored] * below, Path(stored.name)]):
        if path.suffix.casefold() == ".py" and path.is_file():
            state = "has changed since"
            with suppress(InputError):
                if (script := Script(path.absolute(), read_text(path))).digest == definition.digest:
                    _log.info("Measuring with the code in %s.", path)
                    return script
    raise InputError(
        f"This run's observable '{name}' comes from {stored.name}, which {state}. To add samples, put that "
        f"file here as it was. The run file keeps its text as 'inputs/{text_name(definition)}', but never "
        "runs it."
    )


def text_name(definition: Definition) -> str:
    """The name of a function's file among the inputs of a run file."""
    return f"{definition.digest}.py"
