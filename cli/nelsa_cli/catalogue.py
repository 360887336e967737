"""The commands that show what is installed, and start a recipe."""

import inspect
import json
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

import nelsa
from nelsa.recipes.registry import COMPONENT_KINDS, components
from nelsa.runtime.errors import suggest
from nelsa_cli import options
from nelsa_cli.display import console


def plugins(
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a reference of all settings.")] = False,
) -> None:
    """List the installed models, samplers, estimators and recipes."""
    if markdown:
        typer.echo("\n".join(_reference()))
        return
    table = Table("kind", "name", "summary", box=box.SIMPLE_HEAD)
    for component in components():
        table.add_row(component.kind, component.name, component.summary)
    console().print(table)


def describe(name: Annotated[str, typer.Argument(help="A name that `nelsa plugins` lists.")]) -> None:
    """Show what a component does, and its settings."""
    screen = console()
    for component in _named(name, COMPONENT_KINDS):
        screen.print(f"{component.name} ({component.kind}): {component.summary}\n", style="bold")
        if component.kind == "recipe":
            screen.print(component.text(), soft_wrap=True)
            continue
        screen.print(inspect.getdoc(component.load()) or "", soft_wrap=True)
        for role, kinds in _schemas().needs(component).items():
            screen.print(f"Needs a {role} of the kind {' or '.join(kind.__name__ for kind in kinds)}.")
        table = Table("setting", "takes", "default", "meaning", box=box.SIMPLE_HEAD)
        for setting in _schemas().settings_of(component):
            table.add_row(setting.name, _type_name(setting.schema), _default(setting), setting.description)
        screen.print(table if table.rows else "It has no settings.\n")


def init(
    name: Annotated[str, typer.Argument(help="A bundled recipe (by default the first) or a lattice.")] = "",
    out: Annotated[Path | None, options.out("By default NAME.toml; - prints it.")] = None,
) -> None:
    """Write a recipe to start from."""
    if out is None and name.casefold().endswith(".toml"):
        name, out = "", Path(name)
    component = _named(name, ("lattice", "recipe"))[-1] if name else components("recipe")[0]
    text = component.text() if component.kind == "recipe" else _template(component)
    if out == Path("-"):
        typer.echo(text, nl=False)
        return
    path, file = out or Path(f"{component.name}.toml"), None
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        # A half-written recipe would make the next attempt fail, because no file is overwritten.
        if file is not None:
            path.unlink()
        message = f"Cannot create {path}: {error.strerror}. Name another file with --out."
        raise nelsa.InputError(message) from None
    typer.echo(f"Wrote {path}. Edit it, and give it to `nelsa run`.")


def _schemas() -> ModuleType:
    """The module that reads components' settings. It imports torch, so only commands that need it load it."""
    return import_module("nelsa.recipes.settings")


def _reference() -> Iterator[str]:
    yield "# Components\n\n`nelsa plugins --markdown` writes this page from what is installed."
    for kind in COMPONENT_KINDS:
        yield f"\n## {kind}"
        if kind == "recipe":
            yield "\n| Name | What it shows |\n|---|---|"
            yield from (f"| `{each.name}` | {each.summary} |" for each in components(kind))
            continue
        for component in components(kind):
            text = inspect.getdoc(component.load()) or component.summary
            yield f"\n### {component.name}\n\n{_escaped(text)}"
            if settings := _schemas().settings_of(component):
                yield "\n| Setting | Takes | Default | Meaning |\n|---|---|---|---|"
                for each in settings:
                    takes, meaning = _type_name(each.schema), _escaped(each.description)
                    yield f"| `{each.name}` | {takes} | {_default(each)} | {meaning} |"


def _escaped(text: str) -> str:
    """Escapes the characters of formulas that Markdown would read as markup."""
    return re.sub(r"([|*<])", r"\\\1", text)


def _named(name: str, kinds: tuple[str, ...]) -> list[nelsa.Component]:
    known = [component for component in components() if component.kind in kinds]
    found = [component for component in known if component.name.casefold() == name.casefold()]
    if not found:
        raise nelsa.InputError(f"Unknown name '{name}'. {suggest(name, (each.name for each in known))}")
    return found


def _template(lattice: nelsa.Component) -> str:
    lines = [f"# {lattice.summary}", "[lattice]", f"name = {json.dumps(lattice.name)}"]
    for setting in _schemas().settings_of(lattice):
        value = "" if setting.default is None else json.dumps(setting.default)
        line = f"{setting.name} = {value}  # {setting.description or _type_name(setting.schema)}"
        lines.append(line if value else f"# {line}{' (required)' if setting.required else ''}")
    return "\n".join(lines) + "\n"


def _default(setting: Any) -> str:
    if setting.required:
        return "required"
    return "auto" if setting.default is None else json.dumps(setting.default)


def _type_name(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(_type_name(each) for each in schema["anyOf"] if each.get("type") != "null")
    if "enum" in schema:
        return ", ".join(map(str, schema["enum"]))
    return "list" if schema.get("type") == "array" else schema.get("type", "table")
