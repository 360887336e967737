"""Finds components through entry points. Nothing here imports torch."""

import logging
from collections.abc import Iterable
from functools import cache
from importlib import metadata, resources
from pkgutil import resolve_name
from typing import NamedTuple

import pluggy

from nelsa.runtime.errors import InputError, suggest

COMPONENT_KINDS = ("lattice", "sampler", "gradient", "optimizer", "strategy", "estimator", "recipe")

hookimpl = pluggy.HookimplMarker("nelsa")
_log = logging.getLogger("nelsa")


class Component(NamedTuple):
    """One thing that a plugin offers. `path` is "module:Class", or "package:file.toml" for a recipe."""

    kind: str
    name: str
    path: str
    summary: str

    def load(self) -> type:
        try:
            return resolve_name(self.path)
        except (Exception, SystemExit) as error:
            raise InputError(
                f"The {self.kind} '{self.name}' could not be loaded from {self.path}: {error!r}. "
                "Mend or reinstall its plugin."
            ) from error

    def text(self) -> str:
        package, _, file = self.path.partition(":")
        return resources.files(package).joinpath(file).read_text(encoding="utf-8-sig")


class _Hooks:
    @pluggy.HookspecMarker("nelsa")
    def nelsa_components(self) -> Iterable[Component]:
        """List what the plugin offers, without importing it."""
        return ()


def _offered_by(entry: metadata.EntryPoint) -> list[Component]:
    # Each plugin has its own manager, so that a failure can be traced to the plugin that caused it.
    manager = pluggy.PluginManager("nelsa")
    manager.add_hookspecs(_Hooks)
    manager.register(entry.load())
    manager.check_pending()
    offered = [Component(*item) for items in manager.hook.nelsa_components() for item in items]
    for component in offered:
        if component.kind not in COMPONENT_KINDS:
            raise InputError(f"unknown kind '{component.kind}'. {suggest(component.kind, COMPONENT_KINDS)}")
    return offered


def _bundled_first(entry: metadata.EntryPoint) -> tuple[bool, str]:
    return entry.dist is None or entry.dist.name != "nelsa", entry.value


@cache
def _registry() -> dict[tuple[str, str], Component]:
    found: dict[tuple[str, str], Component] = {}
    for entry in sorted(metadata.entry_points(group="nelsa"), key=_bundled_first):
        try:
            offered = _offered_by(entry)
        except (Exception, SystemExit) as error:
            _log.warning("The plugin '%s' (%s) was skipped: %r", entry.name, entry.value, error)
            continue
        for component in offered:
            if found.setdefault((component.kind, component.name.casefold()), component) != component:
                message = "The plugin '%s' offers the %s '%s', but that name is taken; it was skipped."
                _log.warning(message, entry.name, component.kind, component.name)
    return found


def components(kind: str | None = None) -> list[Component]:
    """Every installed component, or those of one kind."""
    kinds = [each for each in COMPONENT_KINDS if kind in (None, each)]
    return [component for each in kinds for component in _registry().values() if component.kind == each]


def find(kind: str, name: str) -> Component:
    """The component of this kind and name, in any letter case."""
    component = _registry().get((kind, name.strip().casefold()))
    if component is None:
        raise InputError(f"Unknown {kind} '{name}'. {suggest(name, (c.name for c in components(kind)))}")
    return component
