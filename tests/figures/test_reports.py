"""Reports of disorder averages."""

from pathlib import Path

import pandas as pd
import pytest

import nelsa

pytestmark = pytest.mark.physics


def glass(size, beta=0.6, **tables):
    lattice = {"name": "spin-glass", "shape": [size, size], "beta": beta, "distribution": "bimodal"}
    return nelsa.run({"seed": 1, "lattice": lattice} | tables, f"{size}-{beta}-{len(tables)}.h5")


def test_averages_of_several_sizes_share_their_curves(cli):
    runs = [glass(size, disorder={"instances": 64}) for size in (3, 4)]
    assert cli("report", *(run.path for run in runs), "--figures", "f", "--format", "svg").status == 0
    page = Path("report.html").read_text("utf-8")
    assert all(str(run.result["overlap_binder"]) in page for run in runs)
    table = pd.read_csv("f/overlap_binder_against_T.csv").groupby("series").first()
    assert table.index.tolist() == ["L = 3", "L = 4"]
    assert table["overlap_binder"].tolist() == pytest.approx(
        [run.result["overlap_binder"].value for run in runs]
    )
    assert Path("f/2-overlap_distribution.svg").exists()


def test_an_average_and_a_single_instance_never_share_a_line(cli):
    runs = [glass(4, disorder={"instances": 64}), glass(4, 0.4, sampler="heat-bath", sample={"n": 5000})]
    assert cli("report", *(run.path for run in runs), "--figures", "f", "--format", "svg").status == 0
    assert set(pd.read_csv("f/energy_against_beta.csv")["series"]) == {"L = 4, averaged", "L = 4"}
    assert "overlap_distribution" in [each.name for each in nelsa.figures.of_run(runs[0].path)]
    for figure in nelsa.figures.histograms(runs[0].path), nelsa.figures.histograms(runs[1], "Overlap"):
        assert figure.axes[0].get_xlabel() == "$q$"
