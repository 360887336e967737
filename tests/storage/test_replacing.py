"""Nothing is replaced until its successor is complete, and an input is never an output."""

import errno
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import nelsa
from files import assert_same_run, contents
from nelsa.figures import sets
from nelsa.storage import rows
from stops import listing, small, stop

GLASS = 'seed = 1\n[lattice]\nname = "spin-glass"\nbeta = 1\nbonds = "b.sg"\nformat = "sg"\n'
GLASS += "[train]\nsteps = 4\n[sample]\nn = 500\nreference = false\n"
BONDS = "3 2\n1 2 1\n2 3 -1\n"


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def old():
    """The bytes of run.h5."""
    return nelsa.run(small("wolff", 100, seed=9), "run.h5").path.read_bytes()


def test_the_old_run_outlives_an_overwrite_whose_sampling_fails(old, monkeypatch):
    def too_large(*_):
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))

    with monkeypatch.context() as limited:
        limited.setattr(rows, "write_at", too_large)
        with pytest.raises(nelsa.RunError, match=r"File too large.* is intact"):
            nelsa.run(small(), "run.h5", overwrite=True)
    assert Path("run.h5").read_bytes() == old
    done = nelsa.run(small(), "run.h5", overwrite=True)
    assert (done.path, done.n, listing()) == (Path("run.h5"), 2000, ["run.h5"])


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize(("work", "phase"), [(nelsa.train, "train"), (nelsa.run, "sample")])
def test_the_same_command_continues_an_overwrite(old, work, phase, exists):
    recipe, whole, resumed, out = small(), [], [], "run.h5" if exists else "new.h5"
    work(recipe, "whole.h5", observer=whole.append)
    stop(work, recipe, out, overwrite=True, phase=phase)
    assert Path("run.h5").read_bytes() == old
    work(recipe, out, overwrite=True, observer=resumed.append)
    assert 0 < len(resumed) < len(whole)
    np.testing.assert_equal(contents(out), contents("whole.h5"))
    assert listing() == sorted({"run.h5", out, "whole.h5"})


def test_an_unfinished_overwrite_is_not_continued_unasked():
    recipe = small("wolff", 8000) | {"seed": None}
    before = nelsa.run(recipe, "run.h5").path.read_bytes()
    stop(nelsa.run, recipe, "run.h5", overwrite=True)
    assert nelsa.run(recipe, "run.h5").path.read_bytes() == before


def test_samples_into_an_existing_file_replace_it_only_when_complete(old):
    source, fractions = nelsa.run(small("wolff", 100), "source.h5"), []
    source.sample(8000, out="whole/run.h5")
    stop(source.sample, 8000, out="run.h5", overwrite=True)
    assert Path("run.h5").read_bytes() == old
    begun = nelsa.open("run.h5.successor").n / 8000
    source.sample(8000, out="run.h5", overwrite=True, observer=lambda each: fractions.append(each.fraction))
    assert min(fractions) > begun > 0
    assert_same_run("run.h5", "whole/run.h5")
    assert listing() == ["run.h5", "source.h5", "whole"]


@pytest.mark.parametrize(("remedy", "phase"), [("train", "train"), ("flip", "sample")])
def test_a_remedy_keeps_the_samples_until_it_has_new_ones(remedy, phase, monkeypatch):
    recipe = small()
    before = nelsa.run(recipe, "ising.h5").path.read_bytes()
    monkeypatch.setattr("nelsa.runs.workflow.choose_remedy", lambda job, _: None if job.remedies else remedy)
    nelsa.run(recipe, "whole.h5")
    stop(nelsa.run, recipe, "ising.h5", phase=phase)
    assert Path("ising.h5").read_bytes() == before
    assert nelsa.run(recipe).remedies() == [remedy]
    assert_same_run("ising.h5", "whole.h5")
    assert listing() == ["ising.h5", "whole.h5"]


def test_an_unfinished_remedy_never_replaces_samples_that_were_added_since(monkeypatch):
    with monkeypatch.context() as unreliable:
        nelsa.run(small(), "run.h5")
        unreliable.setattr("nelsa.runs.workflow.choose_remedy", lambda *_: "train")
        stop(nelsa.run, small(), "run.h5", phase="train")
    nelsa.open("run.h5").sample(10)
    assert nelsa.run(small(), "run.h5").n == 2010


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "r.toml").write_text(GLASS)
    (folder / "b.sg").write_text(BONDS)
    np.savez(folder / "e.npz", log_w=np.random.default_rng(0).normal(size=500))
    nelsa.run(folder / "r.toml", folder / "run.h5")
    nelsa.run(folder / "r.toml", folder / "chain.h5", overrides=["sampler=metropolis", "sample.n=1e4"])
    return folder


@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("run r.toml --out", "r.toml"),
        ("train r.toml --out", "b.sg"),
        ("run r.toml --set train.start=run.h5 --out", "run.h5"),
        ('train r.toml --set train.gradient={name="likelihood",run="chain.h5"} --out', "chain.h5"),
        ("sample run.h5 --out", "run.h5"),
        ("estimate run.h5 --csv", "run.h5"),
        ("diagnose e.npz --smoothed", "e.npz"),
        ("diagnose run.h5 --reference chain.h5 --smoothed", "chain.h5"),
        ("report run.h5 chain.h5 --out", "chain.h5"),
    ],
)
def test_an_input_is_never_an_output(cli, inputs, command, name, link):
    inputs.copy_into(Path())
    os.chdir(inputs.name)
    if link:
        link(Path("link"), name)
    before = snapshot()
    outcome = cli(*command.split(), "link" if link else name, "--overwrite")
    assert outcome.status == 2
    assert "which is an input" in outcome.err or "is the run itself" in outcome.err
    assert snapshot() == before


def test_exports_and_figures_spare_their_inputs_too(cli, inputs):
    (inputs / "run.h5").copy("run.npz")
    (inputs / "e.npz").copy("weight_tail.png")
    before = snapshot()
    for command in ("export run.npz --out run.npz", "diagnose weight_tail.png --figures ."):
        assert "which is an input" in cli(*command.split(), "--overwrite").err
    assert snapshot() == before


@pytest.mark.parametrize(
    "command",
    ["sample run.h5", "run ising --out run.h5 --overwrite", "estimate run.h5 --csv t.csv --overwrite"],
)
def test_a_read_only_file_is_refused_before_anything_changes(cli, old, command):
    Path("t.csv").write_text("mine")
    for path in Path().iterdir():
        path.chmod(0o444)
    before, outcome = snapshot(), cli(*command.split())
    assert (outcome.status, snapshot()) == (2, before)
    assert "is read-only" in outcome.err


def test_a_read_only_run_is_still_a_result_and_a_source(old):
    Path("run.h5").chmod(0o444)
    run = nelsa.run(small("wolff", 100, seed=9), "run.h5")
    assert run.sample(10, out="new.h5").sample(10).n == 20
    assert run.path.read_bytes() == old


def test_a_moved_bond_file_changes_neither_the_samples_nor_resuming():
    Path("r.toml").write_text(GLASS)
    Path("b.sg").write_text(BONDS)
    nelsa.run("r.toml", "whole.h5")
    stop(nelsa.run, "r.toml", "cut.h5", phase="train")
    Path("elsewhere").mkdir()
    Path("b.sg").rename("elsewhere/other.txt")
    for out in ("cut.h5", "fresh.h5"):
        nelsa.run("r.toml", out, overrides=["lattice.bonds=elsewhere/other.txt"])
        assert_same_run("whole.h5", out)


def test_a_signal_ends_an_export_and_leaves_the_old_one(old, monkeypatch):
    Path("out.npz").write_text("mine")
    monkeypatch.setattr(np, "save", lambda *_: signal.raise_signal(signal.SIGINT))
    monkeypatch.setattr(np, "load", lambda _: np.zeros(100))
    with pytest.raises(nelsa.Interrupted):
        nelsa.export("run.h5", "out.npz", overwrite=True)
    assert (Path("out.npz").read_text(), listing()) == ("mine", ["out.npz", "run.h5"])


def test_a_report_saves_the_figures_of_every_run(monkeypatch):
    runs = [nelsa.run(small("wolff", seed=seed), f"{seed}.h5") for seed in (1, 2)]
    monkeypatch.setattr("nelsa.reports.page.MOST_ILLUSTRATED", 1)
    # One quick figure stands for each run's set.
    monkeypatch.setattr(
        "nelsa.reports.page.of_run", lambda run: [sets.Captioned("history", "", nelsa.figures.history(run))]
    )
    assert nelsa.report(runs, "page.html", figures="figures", form="png") == "ok"
    assert sorted(path.name for path in Path("figures").glob("*.png")) == ["1-history.png", "2-history.png"]
    assert "<img" not in Path("page.html").read_text("utf-8")
