"""Import, export, the user's own quantities, and the report."""

import csv
import html.parser
import math
from pathlib import Path

import h5py
import numpy as np
import pytest

import nelsa
from nelsa.runs.exporting import write_table
from oracles import assert_agrees, enumerate_ising

ISING = ["ising", "--set=lattice.shape=[4,4]", "--set=lattice.beta=0.4"]
XY = ["xy", "--set=lattice.shape=[3,4]"]


def values(result):
    return {name: each["value"] for name, each in result["observables"].items()}


@pytest.mark.sweep
@pytest.mark.parametrize(
    "spelled",
    [
        lambda x: x,
        lambda x: x > 0,
        lambda x: (x > 0).astype(np.uint8)[:, None],
        lambda x: x.astype(">f4")[..., None],
        lambda x: np.asfortranarray((x + 1) / 2),
    ],
)
def test_spins_as_people_store_them(cli, make_run, spelled):
    run = make_run(sampler="wolff")
    np.save("spins é.npy", spelled(run.configurations().numpy()))
    (result,) = cli("import", *ISING, "spins é.npy", "--json").results
    assert values(result) == values(run.result.as_dict())
    assert result["diagnostics"]["tau"] == run.result.diagnostics["tau"]
    assert "no sampler" in cli("sample", "spins é-run.h5").err


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("container", ["npz", "h5"])
@pytest.mark.physics
def test_angles_with_their_log_q(cli, make_run, container, dtype):
    run = make_run(lattice={"name": "xy", "shape": [3, 4], "beta": 1.12})
    arrays = {
        "configurations": (run.configurations().numpy().astype(dtype) % math.tau),
        "LOG_Q": run.ensemble().head().log_density.numpy()[:, None],
    }
    np.savez("data.npz", **arrays)
    with h5py.File("data.h5", "w") as file:
        file.update(arrays)
    (result,) = cli("import", *XY, f"data.{container}", "--json").results
    assert values(result) == pytest.approx(values(run.result.as_dict()), abs=1e-4)
    assert cli("report", "data-run.h5").status == cli("diagnose", "data-run.h5").status == 0


def test_the_same_samples_in_two_spellings_are_not_pooled(cli, make_run):
    x = make_run(sampler="wolff").configurations().numpy()
    for name, array in {"a": x, "b": x > 0}.items():
        np.save(name, array)
        cli("import", *ISING, f"{name}.npy")
    assert "not independent" in cli("estimate", "a-run.h5", "b-run.h5").err


@pytest.mark.parametrize(
    ("recipe", "arrays", "message"),
    [
        (ISING, np.ones((9, 15)), "needs (n, 4, 4) or rows of 16 values"),
        (ISING, np.ones((9, 16, 16)), "needs (n, 4, 4)"),
        (XY, np.ones((9, 4, 3)), "needs (n, 3, 4)"),
        (ISING, np.ones((4, 4)), "needs (n, 4, 4)"),
        (ISING, np.arange(-1, 2).repeat(48).reshape(9, 4, 4), "takes [-1, 1] or [0, 1]"),
        (ISING, np.full((9, 4, 4), 0.5), "Configuration 0 of data.npy holds 0.5"),
        (XY, np.full((9, 3, 4), 90.0), "radians"),
        (XY, np.full((9, 3, 4), np.nan), "holds nan"),
        (["phi4"], np.full((9, 8, 8), np.inf), "holds inf"),
        (XY, np.ones((9, 3, 4), complex), "real numbers"),
        (ISING, np.array([{}], object), "unpickles nothing"),
        (ISING, {"x": np.ones((9, 4, 4))}, "no array 'configurations'"),
        (ISING, {"configurations": np.ones((9, 4, 4)), "log_q": np.ones(8)}, "8 values of log_q"),
        (
            ISING,
            {"configurations": np.ones((2, 4, 4)), "log_q": [0, np.nan]},
            "log_q is nan for configuration 1",
        ),
    ],
)
def test_bad_data_is_refused_with_the_cause(cli, recipe, arrays, message):
    np.savez("data", **arrays) if isinstance(arrays, dict) else np.save("data", arrays)
    (data,) = Path().iterdir()
    outcome = cli("import", *recipe, data)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert message in outcome.err
    assert list(Path().iterdir()) == [data]


@pytest.mark.parametrize("beta", [0.4, 0.43])
def test_csv_and_npz_carry_the_weights(cli, make_run, beta):
    run = make_run(lattice={"name": "xy", "shape": [4, 3], "beta": 0.4}, sample={"n": 3000})
    for ending in ("CSV", "npz"):
        assert cli("export", run.path, "--out", f"out.{ending}", "--at", f"beta={beta}").status == 0
    with Path("out.CSV").open(newline="") as file:
        rows = list(csv.DictReader(file))
    arrays, result = np.load("out.npz"), run.estimate(beta=beta)
    assert np.mean([float(row["weight"]) * float(row["correlator[1]"]) for row in rows]) == pytest.approx(
        result["correlator[1]"].value
    )
    assert np.average(arrays["energy"], weights=np.exp(arrays["log_w"])) == pytest.approx(
        result["energy"].value
    )
    again = nelsa.import_ensemble({"lattice": run.recipe.lattice.model_dump()}, "out.npz")
    assert again.result["log_z"].value == pytest.approx(run.result["log_z"].value)
    assert (
        cli("export", run.path, "--out", "out.npz").status
        == cli("export", run.path, "--out", "out.xls").status
        == 2
    )


@pytest.mark.parametrize("sampler", ["multiscale", "metropolis"])
def test_pyerrors_reproduces_our_values_and_errors(cli, make_run, sampler):
    from pyerrors.input.json import load_json

    run = make_run(sampler=sampler, lattice={"shape": [8, 8]})
    cli("export", run.path, "--out", "out.json.gz", "--at", "beta=0.42")
    ours = run.estimate(beta=0.42)
    theirs = {each.tag: each for each in load_json("out.json.gz", verbose=False)}
    assert theirs.keys() == ours.observables.keys()
    theirs["ratio"] = theirs["energy"] / theirs["abs_magnetization"]
    ratio = run.measure(
        derive=lambda means: {"ratio": means["energy"] / means["abs_magnetization"]}, beta=0.42
    )
    for name, each in theirs.items():
        each.gamma_method(S=2 if sampler == "metropolis" else 0)
        expected = (ours.observables | ratio.observables)[name]
        assert each.value == pytest.approx(expected.value, rel=1e-12)
        assert each.dvalue == pytest.approx(expected.error, rel=0.03 if name == "ratio" else 2e-3)


@pytest.mark.sweep
@pytest.mark.parametrize("estimator", ["importance", "nmcmc", "multi-histogram"])
def test_own_observables_get_reweighting_errors_and_a_verdict(make_run, estimator):
    run, exact = make_run(train={"steps": 150}), enumerate_ising((4, 4), 0.43)

    def observe(x):
        return {"bond": (x * x.roll(1, 1)).mean((1, 2)), "e": x.mean((1, 2)).numpy() ** 2, "rows": x.mean(2)}

    result = run.measure(
        observe, lambda m: {"chi": 0.43 * 16 * (m["e"] - m["abs_magnetization"] ** 2)}, estimator, beta=0.43
    )
    assert_agrees(result, {"bond": -exact["energy"] / 2, "chi": exact["susceptibility"], "rows[3]": 0})
    assert result["chi"].error == pytest.approx(
        run.estimate(estimator, beta=0.43)["susceptibility"].error, rel=1e-6
    )
    assert run.measure(observe, J=-5).verdict == "unreliable"


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"observe": lambda x: x.mean()}, "a dict"),
        ({"observe": lambda x: {"m": x.mean()}}, "each configuration"),
        ({"derive": lambda means: {"e": means["enrgy"]}}, "Did you mean 'energy'"),
        ({"derive": lambda means: {"e": means["energy"].mean()}}, "each replica"),
    ],
)
def test_own_functions_that_lose_the_first_axis_are_refused(make_run, functions, message):
    with pytest.raises(nelsa.InputError, match=message):
        make_run(sample={"n": 500}).measure(**functions)


def test_results_become_tables_in_which_text_stays_text(cli, make_run):
    run = make_run()
    frame = nelsa.to_frame(nelsa.estimate([run], [{"beta": 0.4}, {"J": -5.0}])).set_index(["J", "observable"])
    assert frame.loc[(1, "energy"), "value"] == run.result["energy"].value
    assert frame.loc[-5, "value"].isna().all()
    result = run.measure(derive=lambda means: {"=<b>e</b>": means["energy"]})
    assert "=&lt;b&gt;e" in result._repr_html_()
    write_table(result.rows(), "own.csv")
    assert ",'=<b>e</b>,-1." in Path("own.csv").read_text()
    cli("estimate", run.path, "--at", "beta=0.4:0.42:3", "--csv", "table.csv")
    assert Path("table.csv").read_text().count(",energy,") == 3


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(Path(path).read_text(encoding="utf-8").partition("<body>")[2])

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_one_page_with_the_verdict_first_and_markup_as_text(cli):
    name = "<script>[b]$x^$ & é"
    Path(f"{name}.sg").write_text("3 3\n1 2 1\n2 3 -1\n1 3 1\n")
    run = nelsa.run(
        {
            "lattice": {"name": "spin-glass", "beta": 0.5, "bonds": f"{name}.sg", "format": "sg"},
            "sample": {"n": 5000},
            "train": {"steps": 30},
        },
        f"{name}.h5",
    )
    outcome = cli("report", run.path, "--figures", "figures", "--format", "PDF")
    page = Page(f"{name}.html")
    assert f"{name}.html" in outcome.out
    assert page.text.split()[:2] == ["Verdict:", "ok"]
    assert "script" not in page.tags
    assert all(each in page.text for each in (f"{name}.h5", f"{name}.sg", str(run.result["energy"])))
    assert all(link.startswith("data:image/png") for link in page.links)
    assert (
        len(page.links)
        == sum(path.read_bytes().startswith(b"%PDF") for path in Path("figures").iterdir())
        == 9
    )
    assert (
        cli("report", run.path).status
        == cli("report", run.path, "--out", run.path, "--overwrite").status
        == 2
    )


@pytest.mark.physics
def test_a_report_of_a_scan_has_curves_and_withholds_what_is_unreliable(cli, make_run):
    runs = [
        make_run(lattice={"beta": 0.1 * k}, sampler="wolff", sample={"n": 5000 if k > 1 else 20})
        for k in range(1, 8)
    ]
    assert cli("report", *(run.path for run in runs), "--figures", "figures", "--format", "png").status == 3
    page = Page("report.html")
    assert page.text.split()[:2] == ["Verdict:", "unreliable"]
    assert "withheld" in page.text
    assert {"binder_against_beta.png", "1-history.png"} <= {path.name for path in Path("figures").iterdir()}
    (drawn, *_), *_ = nelsa.figures.curve([run.result for run in runs], "energy", "beta").axes[0].containers
    assert list(drawn.get_ydata()[1:]) == [run.result["energy"].value for run in runs[1:]]
    assert math.isnan(drawn.get_ydata()[0])


@pytest.mark.parametrize(
    "lattice",
    [
        {"name": "u1", "shape": [3, 3], "beta": 1},
        {"name": "phi4", "shape": [3, 2, 2], "mu2": 1, "lam": 1, "components": 2},
        {"name": "ising", "shape": [40], "beta": 0.0},
    ],
    ids=str,
)
@pytest.mark.physics
def test_every_figure_can_be_drawn_for_other_kinds_of_model(make_run, lattice):
    figures = list(nelsa.figures.of_run(make_run(lattice=lattice, train={"steps": 5}, sample={"n": 500})))
    assert len(figures) >= 8
    assert all(each.figure.png().startswith(b"\x89PNG") for each in figures)
