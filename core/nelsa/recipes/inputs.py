"""Settings that name files. Their paths start from the recipe's folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, GetCoreSchemaHandler, ValidationInfo
from pydantic_core import CoreSchema, core_schema

from nelsa.runtime.errors import InputError, spelling

MAX_TEXT_BYTES = 64 * 2**20

PathName = str | PathLike[str]


def read_text(path: Path) -> str:
    """Reads a user's text file. Any failure is an InputError."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_TEXT_BYTES >> 20} MB for a text input.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Check the name, or save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


@dataclass
class Inputs:
    """Where a recipe's files are, and the text of those that were read, by the name of their setting."""

    folder: Path = Path()
    texts: dict[str, str] = field(default_factory=dict)

    def locate(self, name: str | Path) -> Path:
        return self.folder / Path(name).expanduser()

    def by_content(self, tables: dict[str, Any]) -> dict[str, Any]:
        """A recipe's tables, with the text of the lattice's files in the place of their paths."""
        lattice = {
            key: self.texts.get(spelling(key, self.texts), value) for key, value in tables["lattice"].items()
        }
        found = tables | {"lattice": lattice}
        # A Python file counts by its digest.
        if observables := tables.get("observables"):
            found["observables"] = {name: each | {"file": None} for name, each in observables.items()}
        return found


_collected_paths: ContextVar[list[Path]] = ContextVar("named")


@contextmanager
def collecting_paths(paths: list[Path]) -> Iterator[None]:
    """Adds to `paths` each file that a setting names, of any component that is built in the block."""
    with _collected_paths.set(paths):
        yield


def note_path(path: Path) -> None:
    """Tells `collecting_paths` of a file that is read."""
    _collected_paths.get([]).append(path)


def _located(path: Path, info: ValidationInfo) -> Path:
    located = (info.context or Inputs()).locate(path)
    note_path(located)
    return located


InputPath = Annotated[Path, AfterValidator(_located)]


@dataclass(frozen=True)
class TextFile:
    """The type of a setting for which the user gives a path. The file's text is kept in the run file."""

    name: str
    text: str

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        def read(name: str, info: ValidationInfo) -> TextFile:
            texts, setting = (info.context or Inputs()).texts, str(info.field_name)
            if setting not in texts:
                texts[setting] = read_text(_located(Path(name), info))
            return cls(name, texts[setting])

        given = core_schema.no_info_before_validator_function(
            lambda name: str(name) if isinstance(name, Path) else name, core_schema.str_schema()
        )
        as_name = core_schema.plain_serializer_function_ser_schema(lambda file: file.name)
        return core_schema.with_info_after_validator_function(read, given, serialization=as_name)
