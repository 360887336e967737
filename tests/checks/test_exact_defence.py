"""Results are held to the exact values that a model knows, and say what kind of mean they are."""

import csv
from pathlib import Path

import pytest

import nelsa
from nelsa_models.ising import Ising


@pytest.mark.parametrize(("errors", "verdict"), [(4.9, "ok"), (5.1, "unreliable"), (-5.1, "unreliable")])
def test_a_number_far_from_its_exact_value_is_never_ok(make_run, monkeypatch, errors, verdict):
    run = make_run()
    energy = run.result["energy"]
    monkeypatch.setattr(Ising, "exact", lambda *_: {"energy": energy.value + errors * energy.error})
    result = run.estimate()
    assert result.verdict == verdict
    assert (result["binder"].value is None) == (verdict == "unreliable")
    assert run.estimate(unchecked=True)["energy"].value == energy.value


def test_means_under_q_are_labelled_in_every_output(make_run, cli):
    run = make_run(train={"steps": 10})
    outcome = cli("estimate", run.path, "--estimator", "raw", "--csv", "means.csv")
    with Path("means.csv").open(encoding="utf-8") as file:
        labels = {row["label"] for row in csv.DictReader(file)}
    result = run.estimate("raw")
    assert (outcome.status, result.verdict, labels) == (0, "biased", {result.label})
    assert result["energy"].value is not None
    brief = cli("estimate", run.path, "--estimator", "raw", "--only", "energy").out
    for text in (outcome.out, brief, str(result), result._repr_html_(), result.to_frame()["label"][0]):
        assert "not under the model" in text
    stored = make_run(train={"steps": 10}, estimate={"estimator": "raw"})
    nelsa.report(stored, "page.html")
    assert "not under the model" in Path("page.html").read_text("utf-8")
    scanned = cli(
        "scan",
        "ising",
        "--over=L=4",
        "--set=estimate.estimator=raw",
        "--set=train.steps=5",
        "--set=sample.n=500",
    )
    assert "not under the model" in scanned.out
    assert "not under the model" in Path("ising-scan/table.csv").read_text("utf-8")
