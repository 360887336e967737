"""The sizes, fonts, colours, markers and dashes of figures."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style

from nelsa.runtime.errors import InputError

# In millimetres. These are the widths of the Physical Review, and within 3% of most other journals'.
WIDTHS = {"single": 86.0, "double": 178.0}
NARROWEST, WIDEST = 50, 500
MM_PER_INCH = 25.4
FONT_POINTS = 8

# From Okabe and Ito's palette, whose colours colour-blind readers can tell apart.
BLUE, ORANGE, GREY, BLACK = "#0072b2", "#d55e00", "#999999", "#000000"
COLOURS = (BLUE, ORANGE, "#009e73", BLACK, "#cc79a7", "#e69f00", "#56b4e9")
MARKERS = "os^Dv"
DASHES = ((), (4, 1.5), (1, 1.3), (5, 1.3, 1, 1.3), (8, 2), (4, 1.2, 1, 1.2, 1, 1.2), (2, 2.5))

SETTINGS: dict[str, Any] = {
    # STIX matches the Times of most journals, and comes with matplotlib.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "mathtext.fontset": "stix",
    "font.size": FONT_POINTS,
    "axes.labelsize": FONT_POINTS + 1,
    "axes.titlesize": FONT_POINTS + 1,
    "axes.linewidth": 0.6,
    "axes.formatter.use_mathtext": True,
    "axes.formatter.limits": (-4, 5),
    "axes.formatter.offset_threshold": 6,
    "lines.linewidth": 0.9,
    "lines.markersize": 3.6,
    "legend.fancybox": False,
    "legend.edgecolor": GREY,
    "patch.linewidth": 0.4,
    "legend.handlelength": 2.4,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
    "legend.columnspacing": 1.2,
    "legend.borderpad": 0.35,
    "legend.borderaxespad": 0.7,
    "xtick.top": True,
    "ytick.right": True,
    **{f"{axis}tick.direction": "in" for axis in "xy"},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
    **{f"{axis}tick.minor.width": 0.5 for axis in "xy"},
    **{f"{axis}tick.major.size": 3 for axis in "xy"},
    **{f"{axis}tick.minor.size": 1.6 for axis in "xy"},
    # Journals refuse Type 3 fonts. An SVG holds the outlines of its letters, and needs no font.
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    "svg.fonttype": "path",
    # Without a salt, the ids in an SVG are random.
    "svg.hashsalt": "nelsa",
    "savefig.dpi": 600,
}

#: For every label: its dollars are read by mathtext, and its lines stand closer than STIX would set them.
AS_LABEL: dict[str, Any] = {"parse_math": True, "usetex": False, "linespacing": 1.1}

Width = str | float

_changing_settings = threading.RLock()


@contextmanager
def styled() -> Iterator[None]:
    """Within the block, matplotlib has the figures' fonts and sizes. The user's settings return after it."""
    with _changing_settings, matplotlib.style.context(["default", SETTINGS]):
        yield


def millimetres(width: Width) -> float:
    """Reads "single", "double", or a number of millimetres, which may end in "mm"."""
    text = str(width).strip().casefold()
    try:
        if NARROWEST <= (found := WIDTHS.get(text) or float(text.removesuffix("mm"))) <= WIDEST:
            return found
    except ValueError:
        pass
    named = ", ".join(f"{name} ({size:g} mm)" for name, size in WIDTHS.items())
    raise InputError(
        f"A figure cannot be '{width}' wide. Give {named}, or millimetres from {NARROWEST} to {WIDEST}."
    )


class Look(NamedTuple):
    colour: str
    marker: str
    face: str
    dashes: Any

    @classmethod
    def numbered(cls, number: int) -> Look:
        """No two of the first 70 look alike in grey. The first 10 differ in their markers alone."""
        colour, dashes = COLOURS[number % len(COLOURS)], DASHES[number % len(DASHES)]
        face = "white" if number % 2 else colour
        return cls(colour, MARKERS[number % len(MARKERS)], face, (0, dashes) if dashes else "-")
