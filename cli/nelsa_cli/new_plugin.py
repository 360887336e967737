"""The command that starts a plugin."""

import re
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

import nelsa
from nelsa.recipes.registry import COMPONENT_KINDS, components
from nelsa.runtime.errors import suggest
from nelsa_cli import options

KINDS = tuple(kind for kind in COMPONENT_KINDS if kind not in ("optimizer", "recipe"))
# Each template holds a module, then this line, and then its tests.
TESTS_FOLLOW = "# tests\n"


def new_plugin(
    name: Annotated[str, typer.Argument(help="The component's name, such as clock-model.")],
    kinds: Annotated[
        list[str] | None,
        typer.Option("--kind", metavar="KIND", help=f"{', '.join(KINDS)}; by default the first. Repeatable."),
    ] = None,
    out: Annotated[Path | None, options.out("The new folder; by default nelsa-NAME.")] = None,
) -> None:
    """Write an installable package with a working component and its tests."""
    name = name.casefold().replace("_", "-")
    kinds = list(dict.fromkeys(kind.casefold() for kind in kinds or KINDS[:1]))
    if not re.fullmatch(r"[a-z][a-z0-9]{0,30}(-[a-z0-9]{1,30}){0,5}", name):
        raise nelsa.InputError(
            f"'{name}' cannot name a package. Use a few words of letters and digits, as in clock-model."
        )
    for kind in kinds:
        if kind not in KINDS:
            raise nelsa.InputError(f"Unknown kind '{kind}'. {suggest(kind, KINDS)}")
    package, folder = f"nelsa_{name.replace('-', '_')}", out or Path(f"nelsa-{name}")
    if any(each.name.casefold() == name for kind in kinds for each in components(kind)) or find_spec(package):
        raise nelsa.InputError(f"The name '{name}' is taken by what is installed. Choose another.")
    if folder.exists():
        raise nelsa.InputError(f"{folder} exists already. Name a new folder with --out.")

    stem = name.title().replace("-", "")
    listed = "".join(
        f'        Component("{kind}", "{name}", "{package}.{kind}:{stem}{kind.title()}", "Say what it is"),\n'
        for kind in kinds
    )

    def filled(template: str) -> str:
        text = resources.files("nelsa_cli").joinpath(f"templates/{template}.txt").read_text("utf-8")
        cls = stem + template.title()
        return Template(text).substitute(name=name, package=package, Class=cls, components=listed)

    templates = {"pyproject.toml": "pyproject", "README.md": "readme", f"{package}/__init__.py": "hook"}
    files = {path: filled(template) for path, template in templates.items()}
    for kind in kinds:
        module, _, tests = filled(kind).partition(TESTS_FOLLOW)
        files |= {f"{package}/{kind}.py": module, f"tests/test_{kind}.py": tests}
    folder.parent.mkdir(parents=True, exist_ok=True)
    # The folder appears whole or not at all.
    with TemporaryDirectory(".partial", dir=folder.parent) as scratch:
        draft = Path(scratch, package)
        for path, text in files.items():
            (draft / path).parent.mkdir(parents=True, exist_ok=True)
            (draft / path).write_text(text, encoding="utf-8")
        draft.rename(folder)
    advice = f"In it, run `pip install -e '.[test]'` and `pytest`; then edit {package}/{kinds[0]}.py."
    typer.echo(f"Wrote {folder}. {advice}")
