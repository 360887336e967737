"""The files of a figure are read back: their size, their fonts, their text and their numbers."""

import csv
import io
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st
from matplotlib.figure import Figure as PlainFigure

import nelsa
from nelsa import figures
from nelsa.figures import Label, labelled, labels, panels, save, series, setting, symbol
from nelsa.figures.style import Look
from nelsa.recipes import registry
from nelsa.runs.goals import reported_names

BETAS = [0.1, 0.2, 1 / 3]


def example_figure(ax=None):
    ax = ax or panels()[0]
    look = series(ax, BETAS, [0.5, None, 0.6], [0.01, None, 1e-9], setting("L", 8))
    figures.line(ax, [0.1, 0.4], [0.5, 0.6], label="=fit", look=look)
    figures.guide(ax, x=0.25, error=0.01, label="_critical")
    return labelled(ax, "beta", "binder")


def rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_the_csv_has_every_digit_of_what_is_drawn_and_no_formula():
    figure = example_figure()
    assert [path.name for path in save(figure, "b=0.4")] == ["b=0.4.pdf", "b=0.4.svg", "b=0.4.csv"]
    assert [list(row.values()) for row in rows("b=0.4.csv")] == [
        ["1", "L = 8", "0.1", "0.5", "0.01", ""],
        ["1", "L = 8", "0.2", "", "", ""],
        ["1", "L = 8", repr(1 / 3), "0.6", "1e-09", ""],
        ["1", "'=fit", "0.1", "0.5", "", ""],
        ["1", "'=fit", "0.4", "0.6", "", ""],
        ["1", "_critical", "0.25", "", "", "0.01"],
    ]
    assert list(rows("b=0.4.csv")[0]) == ["panel", "series", "beta", "binder", "binder_error", "beta_error"]
    (ax,) = figure.axes
    assert ax.containers[0].lines[2][0].get_segments()[0].tolist() == [[0.1, 0.49], [0.1, 0.51]]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["$L$ = 8", "=fit", "_critical"]


@pytest.mark.parametrize(("x", "y"), [("a", "a"), ("series", "panel"), ("a", "a_error"), ("a_error", "a")])
def test_no_name_hides_another_column(x, y):
    (ax,) = panels()
    series(ax, [1], [2], [3], "s", x_error=[4])
    figures.plotted.write_csv(labelled(ax, x, y), Path("data.csv"))
    assert list(rows("data.csv")[0].values()) == ["1", "s", "1.0", "4.0", "2.0", "3.0"]


@pytest.mark.parametrize(("width", "mm"), [(None, 86), ("Double", 178), (" 120 mm", 120)])
def test_files_have_the_printed_width_with_embedded_fonts_of_the_same_size(width, mm):
    figure = example_figure()
    save(figure, "f", width=width)
    pdf, svg = Path("f.pdf").read_bytes(), ElementTree.parse("f.svg").getroot()
    assert float(re.search(rb"/MediaBox \[ 0 0 (\S+)", pdf)[1]) == pytest.approx(mm / 25.4 * 72)
    assert float(svg.get("width").removesuffix("pt")) == pytest.approx(mm / 25.4 * 72)
    assert b"/Type3" not in pdf
    assert pdf.count(b"/FontFile2") == pdf.count(b"/Type /FontDescriptor") > 0
    assert not list(svg.iter("{http://www.w3.org/2000/svg}text"))
    # Glyphs are outlined at 100 pt.
    assert set(re.findall(r"scale\((0\.\d+) -\1\)", Path("f.svg").read_text("utf-8"))) == {"0.08", "0.09"}
    assert figure.get_figwidth() == pytest.approx(86 / 25.4)


def test_the_bytes_depend_on_neither_the_date_nor_the_users_settings_which_stay(monkeypatch):
    figure = example_figure()
    first = [path.read_bytes() for path in save(figure, "first")]
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    theirs = {"font.size": 20, "text.usetex": True, "savefig.bbox": "tight", "axes.grid": True}
    with matplotlib.rc_context(theirs):
        before = dict(matplotlib.rcParams.copy())
        assert [path.read_bytes() for path in save(example_figure(), "theirs")] == first
        assert dict(matplotlib.rcParams.copy()) == before
    figure.savefig(io.BytesIO(), format="png", dpi=50)
    figure.savefig("again.pdf")
    assert Path("again.pdf").read_bytes() == first[0]


@pytest.mark.physics
def test_another_process_writes_the_same_bytes_and_never_imports_pyplot():
    code = (
        "import sys; from nelsa.figures import *; (ax,) = panels(); series(ax, [1, 2], [3, 4], 0.1, 'é');"
        "save(labelled(ax, 'beta', 'binder'), sys.argv[1], 'pdf,svg,png');"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    for name in "ab":
        subprocess.run([sys.executable, "-c", code, name], check=True)
    assert all(
        Path(f"a.{end}").read_bytes() == Path(f"b.{end}").read_bytes() for end in ("pdf", "svg", "png")
    )


def test_users_axes_keep_their_fonts_and_are_saved_with_their_data():
    page = PlainFigure()
    assert example_figure(page.subplots()) is page
    assert [path.name for path in save(page, "own.PDF")] == ["own.pdf", "own.csv"]
    assert page.axes[0].xaxis.label.get_fontsize() == matplotlib.rcParams["font.size"]
    assert b"/Type3" not in Path("own.pdf").read_bytes()
    assert len(rows("own.csv")) == 6


@settings(max_examples=25)
@example(r"$\frac{$x^$ \$ _")
@example("a\\")
@given(st.text("$\\_^{}ab", min_size=1, max_size=6))
def test_users_text_is_printed_letter_for_letter_even_beside_a_symbol(text):
    with figures.styled():
        parser = matplotlib.mathtext.MathTextParser("path")
        glyphs = parser.parse((text + symbol("beta") + text).mathtext).glyphs
    assert "".join(chr(glyph[2]) for glyph in glyphs).replace(" ", "") == (
        f"{text}\N{GREEK SMALL LETTER BETA}{text}".replace(" ", "")
    )
    (ax,) = panels()
    labelled(ax, "x", "own " + text)
    printed, is_math = ax.yaxis.label._preprocess_math(ax.get_ylabel())
    assert (printed.strip(), is_math) == (("own " + text).strip(), False)


SETTINGS = {"shape": [4, 4], "beta": 1}
MODELS = {
    "phi4": [{"shape": [4, 4], "lam": 1, name: 0.1} for name in ("mu2", "m2", "kappa")],
    "schwinger": [SETTINGS | {"kappa": 0.2}],
    "yang-mills": [SETTINGS | {"N": 2}, {"shape": [2] * 4, "beta": 2, "N": 2, "flow_time": 0.25}],
    "potts": [SETTINGS | {"q": 3}],
    "clock-model": [SETTINGS | {"q": 6}],
    "ising": [SETTINGS, SETTINGS | {"J2": -0.7, "J3": 0.1, "random_field": 1, "correlator": True}],
}


@pytest.mark.parametrize(
    "name", [each.name for each in registry.components("lattice") if "nelsa_m" in each.path]
)
def test_every_bundled_coupling_and_observable_has_a_symbol(name):
    for given_settings in MODELS.get(name, [SETTINGS]):
        lattice = nelsa.create("lattice", name, **given_settings)
        names = [*lattice.couplings, *reported_names(lattice, normalised=True)]
        assert [each for each in names if symbol(each).printed is None] == []
    assert symbol("wilson_12x3") == Label("wilson_12x3", "$W(12,3)$")
    assert symbol("wilson_*x*").printed is None


@pytest.mark.parametrize(("formula", "printed"), [(r"\Delta", r"$\Delta$"), (r"\nosuch", None)])
def test_a_plugin_brings_its_symbols_and_a_broken_file_is_skipped(monkeypatch, caplog, formula, printed):
    Path("theirs").mkdir()
    Path("theirs/__init__.py").touch()
    Path("theirs/symbols.toml").write_text(f"[symbols]\r\nD = '{formula}'\r\nbeta = 'b'", "utf-8-sig")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "theirs", raising=False)
    monkeypatch.setitem(
        registry._registry(), ("lattice", "t"), nelsa.Component("lattice", "t", "theirs.m:M", "")
    )
    monkeypatch.setattr(labels, "_symbols", labels._symbols.__wrapped__)
    assert (symbol("D").printed, symbol("beta").printed) == (printed, r"$\beta$")
    assert ("'theirs' was skipped" in caplog.text) == (printed is None)


def test_series_differ_without_their_colours():
    looks = [Look.numbered(number) for number in range(70)]
    assert len({(each.marker, each.face == "white") for each in looks[:10]}) == 10
    assert len({each.dashes for each in looks[:7]}) == 7
    assert len({(each.marker, each.face == "white", each.dashes) for each in looks}) == 70


@pytest.mark.parametrize(("count", "words"), [(2, "a"), (6, "a"), (12, "a long name " * 5)])
def test_the_legend_covers_no_data_and_nothing_leaves_the_page(count, words):
    (ax,), x = panels(), np.linspace(0, 1, 20)
    for number in range(count):
        series(ax, x, number + 0 * x, 0.4, setting("L", number) + f", {words}")
    figures.note(ax, "a note " * count * (count < 12))
    figure = labelled(ax, "beta", "a user's name for it " * 4)
    figure.savefig(io.BytesIO(), format="png", dpi=figure.dpi)
    legend, drawn = ax.get_legend().get_window_extent(), figure.get_tightbbox()
    ends = [ax.transData.transform(np.c_[x, k + end + 0 * x]) for k in range(count) for end in (-0.4, 0, 0.4)]
    assert legend.count_contains(np.vstack(ends)) == 0
    notes = [each for each in ax.findobj(matplotlib.text.Text) if "a note" in each.get_text()]
    assert all(legend.y0 >= each.get_window_extent().y1 - 1 for each in notes)
    assert figure.bbox_inches.contains(*drawn.min)
    assert figure.bbox_inches.contains(*drawn.max)
    assert ax.bbox.height / figure.dpi * 25.4 > 30


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: save(example_figure(), "f", "pdf,jpg"), "cannot be saved as 'jpg'"),
        (lambda: save(example_figure(), "f", width="3.4in"), "millimetres from 50"),
        (lambda: panels(width=float("nan")), "cannot be 'nan' wide"),
        (lambda: save(PlainFigure(), "f", width=100), "Only nelsa's figures"),
        (lambda: save(example_figure(), "taken"), "taken.csv exists"),
        (lambda: series(panels()[0], [1, 2], [1]), "shapes are"),
        (lambda: series(panels()[0], [1], [1], [-1]), "cannot be negative"),
        (lambda: figures.curve([], "energy", "beta"), "no observable 'energy'"),
    ],
)
def test_a_bad_request_writes_nothing(call, message):
    Path("taken.csv").write_text("mine")
    with pytest.raises(nelsa.InputError, match=message):
        call()
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("taken.csv", "mine")]


def test_the_figures_of_a_run_hold_its_numbers(make_run, cli):
    run = make_run(sampler="wolff", sample={"n": 4000, "reference": False})
    for command in "report", "diagnose":
        assert "cannot be 'wide' wide" in cli(command, run.path, "--figures", "f", "--width", "wide").err
    assert cli("diagnose", run.path, "--figures", "f", "--format", "svg", "--width", "double").status == 0
    assert 'width="504.566929pt"' in Path("f/histograms.svg").read_text("utf-8")
    found = run.histogram("magnetization")
    drawn = [row for row in rows("f/histograms.csv") if row["series"] == "reweighted"]
    for name, values in (
        ("probability", found.probability),
        ("probability_error", found.probability * found.error),
    ):
        np.testing.assert_array_equal([float(row[name] or "nan") for row in drawn], values)
    history = rows("f/history.csv")
    places = [int(float(row["sample"])) for row in history]
    assert [float(row["magnetization"]) for row in history] == pytest.approx(
        run.configurations().double().mean((1, 2))[places].tolist()
    )
    first = np.zeros((4, 4))
    for row in rows("f/configurations.csv")[:16]:
        first[int(row["y"]), int(row["x"])] = float(row["value"])
    assert first.tolist() == run.configurations(0, 1)[0].tolist()


@pytest.mark.parametrize(
    ("geometry", "shape", "neighbours", "sites"), [("honeycomb", [4, 3], 3, 24), ("fcc", [2, 3, 3], 4, 18)]
)
def test_a_picture_has_each_spin_of_a_plane_where_its_site_lies(make_run, geometry, shape, neighbours, sites):
    lattice = {"geometry": geometry, "shape": shape, "beta": 0.05, "dilution": 0.2}
    run = make_run(lattice=lattice, sampler="metropolis", sample={"n": 50, "reference": False})
    save(figures.configurations(run, 1), "picture.svg")
    table = np.array(
        [[float(row[key] or "nan") for key in ("x", "y", "value")] for row in rows("picture.csv")]
    )
    distances = np.linalg.norm(table[:, None, :2] - table[:, :2], axis=-1)
    assert len(table) == sites
    assert np.isclose(distances, 1).sum(1).max() == neighbours
    assert np.sort(distances)[:, 1].min() == pytest.approx(1)
    in_plane = np.isclose(run.lattice.geometry.coordinates()[:, :-2], 0).all(1)
    spins = np.where(run.lattice.occupied.ravel(), run.configurations(0, 1).ravel(), np.nan)
    np.testing.assert_array_equal(table[:, 2], spins[in_plane])


def test_a_users_observable_is_plain_text_even_where_another_model_has_a_symbol_for_its_name(make_run):
    own = {"observables": {"plaquette": "mean(x * roll(x, 1, 0))"}, "derived": {"charge": "2 * plaquette"}}
    run = make_run(sampler="wolff", sample={"n": 2000, "reference": False}, **own)
    drawn = [figures.curve([run.result], name, "Beta") for name in ("Plaquette", "charge", "binder")]
    drawn += [draw(run, "plaquette") for draw in (figures.history, figures.running_estimate)]
    names = [figure.axes[0].get_ylabel() for figure in drawn]
    assert names == ["plaquette", "charge", "$U_4$", "plaquette", "plaquette"]
    assert figures.histograms(run, "plaquette").axes[0].get_xlabel() == "plaquette"
