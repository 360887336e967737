"""The text of figures: symbols for the names that plugins know, and plain text for all others."""

import logging
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

from matplotlib.mathtext import MathTextParser

from nelsa.recipes.registry import components

SYMBOLS_FILE = "symbols.toml"
OF_EVERY_MODEL = {"L": "L"}

_log = logging.getLogger("nelsa")


@dataclass(frozen=True)
class Label:
    r"""`text` names a quantity in the CSV. The figure prints `printed`, which has mathtext between dollars.

    Without `printed`, it prints `text` as it stands. So it does with a string that is added to a label.

    >>> symbol("correlation_length") + Label("/L", "$/L$")
    Label(text='correlation_length/L', printed='$\\xi$$/L$')
    """

    text: str
    printed: str | None = None

    @property
    def mathtext(self) -> str:
        """What matplotlib is given. The dollars of plain text are escaped, so it never becomes a formula."""
        if self.printed is not None:
            return self.printed
        # A last backslash would escape the dollar of a symbol that follows.
        return self.text.replace("$", r"\$") + " " * self.text.endswith("\\")

    def __add__(self, other: Label | str) -> Label:
        other = plain(other)
        return Label(self.text + other.text, self.mathtext + other.mathtext)

    def __radd__(self, other: str) -> Label:
        return plain(other) + self


def plain(text: Label | str) -> Label:
    return text if isinstance(text, Label) else Label(str(text))


def symbol(name: Label | str, sample: bool = False) -> Label:
    """The symbol of a coupling or observable, or its name as plain text if no plugin gives it one.

    With `sample`, it is the symbol of the value in one configuration: m, where the mean has <m>.
    """
    if isinstance(name, Label):
        return name
    tables = _symbols()
    known = tables["symbols"] | (tables["samples"] if sample else {})
    if name in known and "*" not in name:
        return Label(name, f"${known[name]}$")
    for pattern, formula in known.items():
        if "*" in pattern and (match := re.fullmatch(re.escape(pattern).replace(r"\*", "([0-9]+)"), name)):
            for number in match.groups():
                formula = formula.replace("*", number, 1)
            return Label(name, f"${formula}$")
    return Label(name)


def setting(name: Label | str, value: Any) -> Label:
    """A legend's entry, such as "L = 16"."""
    if isinstance(value, float | int) and not isinstance(value, bool):
        number = f"{value:.10g}" if isinstance(value, float) else str(value)
        return symbol(name) + " = " + Label(number, number.replace("-", "\N{MINUS SIGN}"))
    return symbol(name) + f" = {value}"


def size_label(extents: Sequence[int], short: bool = True) -> Label:
    """Such as "16 x 8". If it may be `short`, equal extents give "L = 16"."""
    if short and len(set(extents)) == 1:
        return setting("L", extents[0])
    return Label(" x ".join(map(str, extents)), "$" + r"\times".join(f" {each}" for each in extents) + "$")


@cache
def _symbols() -> dict[str, dict[str, str]]:
    """The tables of all packages that offer a model. The first to give a name its symbol keeps it."""
    found: dict[str, dict[str, str]] = {"symbols": dict(OF_EVERY_MODEL), "samples": {}}
    packages = dict.fromkeys(re.split("[.:]", model.path)[0] for model in components("lattice"))
    for package in filter(None, packages):
        try:
            tables = _read(package)
            found = {name: tables.get(name, {}) | known for name, known in found.items()}
        except (Exception, SystemExit) as error:
            _log.warning("The %s of the plugin '%s' was skipped: %r", SYMBOLS_FILE, package, error)
    return found


def _read(package: str) -> dict[str, dict[str, str]]:
    file = resources.files(package).joinpath(SYMBOLS_FILE)
    tables = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.is_file() else {}
    for name, table in tables.items():
        if name not in ("symbols", "samples"):
            raise ValueError(f"it has [{name}], and may have only [symbols] and [samples]")
        # A formula that does not parse would otherwise fail only when some figure is saved.
        MathTextParser("path").parse(" ".join("$" + formula + "$" for formula in table.values()))
    return tables
