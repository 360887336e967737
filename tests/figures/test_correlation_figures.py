"""The figures of correlations, against sums over the sites."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nelsa
from nelsa import figures

IRRATIONAL = {
    "vectors": [[1, 0], [0, 1]],
    "sites": [[0, 0], [0.5, 0.13]],
    "bonds": [{"sites": [0, 1]}, {"sites": [0, 1], "offset": [-1, 0]}, {"offset": [0, 1]}],
}


@pytest.mark.parametrize(
    "lattice",
    [
        {"shape": [5]},
        {"shape": [1, 4]},
        {"shape": [4, 3], "boundary": ["antiperiodic", "open"]},
        {"shape": [3, 4], "boundary": ["antiperiodic", "periodic"], "geometry": "triangular"},
        pytest.param({"shape": [2, 3], "geometry": "honeycomb"}, marks=pytest.mark.physics),
        {"shape": [3, 2], "geometry": IRRATIONAL},
        {"shape": [4, 4, 4], "J": -1},
    ],
    ids=str,
)
def test_each_point_of_the_structure_factor_is_the_sum_at_its_momentum(make_run, lattice):
    run = make_run(
        lattice=lattice | {"beta": 0.2}, sampler="metropolis", sample={"n": 200, "reference": False}
    )
    figure = figures.structure_factor(nelsa.correlations(run, unchecked=True))
    figure.savefig(io.BytesIO(), format="png", dpi=figure.dpi)
    assert all(figure.bbox_inches.contains(*corner) for corner in figure.get_tightbbox().get_points())
    figures.plotted.write_csv(figure, Path("s.csv"))
    table, geometry = pd.read_csv("s.csv"), run.lattice.geometry
    # The cubic antiferromagnet has its peak at k_x = pi, and an axis of one site has k = 0.
    others = len(geometry.extents) == 3
    k = np.pi * np.stack(
        [table.get(f"k_{a}/pi", others + 0 * table["S"]) for a in "xyz"[: len(geometry.extents)]]
    )
    waves = run.configurations().flatten(1).numpy() @ np.exp(
        1j * geometry.coordinates() @ geometry.cell.basis @ k
    )
    np.testing.assert_allclose(table["S"], (abs(waves) ** 2).mean(0) / geometry.volume, atol=1e-9)
    assert (table["S_error"] > 0).all()
    assert (k.min() < 0) == (lattice.get("geometry") != IRRATIONAL)


@pytest.mark.physics
def test_the_command_saves_both_figures_and_nothing_that_is_withheld(make_run, cli):
    run = make_run(sampler="wolff", sample={"n": 4000, "reference": False})
    assert cli("correlations", run.path, "--figures", "f", "--format", "svg", "--at", "beta=0.41").status == 0
    radial = nelsa.correlations(run, beta=0.41).radial
    table = pd.read_csv("f/correlation_function.csv")
    np.testing.assert_array_equal(table[["r", "G", "G_error"]].T, [radial.points, radial.value, radial.error])
    short = make_run(sampler="wolff", sample={"n": 20, "reference": False})
    assert "exists already" in cli("correlations", short.path, "--figures", "f").err
    assert cli("correlations", short.path, "--figures", "f", "--format", "svg", "--overwrite").status == 3
    for name, column in ("correlation_function", "G"), ("structure_factor", "S"):
        assert pd.read_csv(f"f/{name}.csv")[column].isna().all()
        assert "withheld" in Path(f"f/{name}.svg").read_text("utf-8")
