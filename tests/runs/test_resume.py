"""Interruptions, kills, full disks and second writers."""

import errno
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import nelsa
from files import assert_same_run, contents
from nelsa.sampling.batches import batch_size
from nelsa.storage import lock
from nelsa_samplers.multiscale.sizes import Sizes
from nelsa_training.optimizers.soap import Soap

ISING = {"name": "ising", "shape": [4, 4], "beta": 0.6}
PHI4 = {"name": "phi4", "shape": [4, 4], "mu2": -4, "lam": 27}
SCHWINGER = {"name": "schwinger", "shape": [2, 3], "beta": 1, "kappa": 0.25}
FLOW = {"name": "affine-flow", "layers": 2, "hidden": [4]}
RECIPES = {
    "anneal": {"lattice": ISING},
    "grow": {"lattice": ISING | {"shape": [8, 6]}, "train": {"steps": 12, "grow": 1}},
    "range": {"lattice": ISING, "train": {"strategies": [{"name": "range", "beta": [0, 1]}]}},
    "population": {
        "lattice": ISING,
        "train": {"strategies": [{"name": "population", "size": 2, "rounds": 2}]},
    },
    "likelihood": {"lattice": ISING, "train": {"gradient": "likelihood", "strategies": ["anneal"]}},
    "multicanonical": {
        "lattice": ISING,
        "sampler": "metropolis",
        "train": {"strategies": ["multicanonical"]},
    },
    "ladder": {"lattice": ISING, "train": {"strategies": ["multicanonical"]}},
    "wolff": {"lattice": ISING, "sampler": "wolff"},
    "tempering": {"lattice": ISING, "sampler": {"name": "tempering", "keep_all": True}},
    "lanes": {"lattice": PHI4, "sampler": "metropolis"},
    "flow": {"lattice": PHI4, "sampler": FLOW},
    "two threads": {"lattice": ISING, "sampler": "made"},
    "hmc": {"lattice": PHI4, "sampler": "hmc"},
    "embedding": {"lattice": PHI4, "sampler": "wolff"},
    "plaquette": {"lattice": SCHWINGER},
}


@pytest.fixture(autouse=True)
def _short_rounds_of_chains(monkeypatch):
    """A draw stops only after a batch of every chain, so these tests' draws must take several."""

    def size(lattice, device, sampler=None):
        return min(
            batch_size(lattice, device, sampler), 2048 if isinstance(sampler, nelsa.MarkovChain) else 2**14
        )

    monkeypatch.setattr("nelsa.sampling.batches.batch_size", size)


def recipe_of(name, n=70_000):
    recipe = RECIPES[name]
    return recipe | {
        "seed": 3,
        "train": {"steps": 24, "batch": 256} | recipe.get("train", {}),
        "sample": {"n": n},
    }


def stopping(after, number=signal.SIGTERM):
    """An observer that sends this process a signal at its `after`-th call."""
    seen = []

    def observe(progress):
        seen.append(progress)
        if len(seen) == after:
            signal.raise_signal(number)

    return observe


@pytest.mark.sweep
@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.physics] * (k % 2)) for k, name in enumerate(RECIPES)]
)
def test_a_run_that_is_stopped_again_and_again_ends_bit_for_bit_the_same(name):
    nelsa.run(recipe_of(name), "whole.h5")
    stops = 0
    while not (Path("cut.h5").exists() and nelsa.open("cut.h5").finished and nelsa.open("cut.h5").n):
        sampling = not nelsa.open("whole.h5").recipe.train.steps or stops >= 3
        with pytest.raises(nelsa.Interrupted, match="SIGTERM"):
            nelsa.run(recipe_of(name), "cut.h5", observer=stopping(1 if sampling else 7))
        stops += 1
        if stops == 6 or (stops == 2 and not nelsa.open("whole.h5").recipe.train.steps):
            nelsa.run(recipe_of(name), "cut.h5")
    assert stops >= 2
    assert_same_run("whole.h5", "cut.h5")
    assert sorted(path.name for path in Path().iterdir()) == ["cut.h5", "whole.h5"]


def test_the_comparison_of_runs_notices_a_lost_optimiser(monkeypatch):
    nelsa.run(recipe_of("anneal", 100), "whole.h5")
    with pytest.raises(nelsa.Interrupted):
        nelsa.run(recipe_of("anneal", 100), "cut.h5", observer=stopping(7))
    monkeypatch.setattr(Soap, "restore", lambda *_: None)
    nelsa.run(recipe_of("anneal", 100), "cut.h5")
    with pytest.raises(AssertionError):
        assert_same_run("whole.h5", "cut.h5")


@pytest.mark.thorough
def test_a_run_without_a_seed_or_a_name_continues_and_a_finished_one_is_left_alone():
    recipe = {"lattice": ISING, "train": {"seconds": 0.5}, "sample": {"n": 1000}}
    with pytest.raises(KeyboardInterrupt):
        nelsa.run(recipe, observer=stopping(3, signal.SIGINT))
    cut = nelsa.open("ising.h5")
    with pytest.raises(nelsa.InputError, match=r"training .* is unfinished"):
        cut.sample()
    assert nelsa.run(recipe | {"sample": {"n": 999}}).path.name == "ising-2.h5"
    done = nelsa.run(recipe)
    assert (done.path.name, done.recipe.seed) == ("ising.h5", cut.recipe.seed)
    assert np.array_equal(done.history()["step"], np.arange(len(done.history()["step"])) + 1)
    before = done.path.read_bytes()
    assert nelsa.run(recipe).path.name == "ising-3.h5"
    assert nelsa.run(recipe, "ising.h5").path.read_bytes() == before


@pytest.mark.parametrize("change", ["seed=4", "lattice.beta=0.61", "train.steps=25", "sample.n=5"])
def test_a_different_recipe_never_touches_a_run(change):
    with pytest.raises(nelsa.Interrupted):
        nelsa.run(recipe_of("anneal"), "run.h5", observer=stopping(3))
    before = Path("run.h5").read_bytes()
    with pytest.raises(nelsa.InputError, match="no run of this recipe"):
        nelsa.run(recipe_of("anneal"), "run.h5", overrides=[change])
    assert Path("run.h5").read_bytes() == before


def test_an_edited_bond_file_makes_a_different_recipe():
    recipe = {
        "seed": 1,
        "lattice": {"name": "spin-glass", "beta": 1, "bonds": "b.sg", "format": "sg"},
        "train": {"steps": 1},
    }
    Path("b.sg").write_text("3 2\n1 2 1\n2 3 1\n")
    nelsa.train(recipe, "run.h5")
    Path("b.sg").write_text("3 2\n1 2 1\n2 3 -1\n")
    with pytest.raises(nelsa.InputError, match="no run of this recipe"):
        nelsa.train(recipe, "run.h5")


@pytest.mark.sweep
@pytest.mark.parametrize("out", [None, "new.h5"])
@pytest.mark.parametrize("name", ["anneal", "wolff"])
def test_added_samples_continue_too(name, out):
    for folder in ("whole", "cut"):
        run, target = nelsa.run(recipe_of(name, 1000), f"{folder}/run.h5"), out and f"{folder}/{out}"
        if folder == "cut":
            with pytest.raises(nelsa.Interrupted):
                run.sample(100_000, out=target, observer=stopping(2))
            assert 1000 < nelsa.open(target or run.path).n < 100_000
        assert run.sample(100_000, out=target).n == 100_000 + 1000 * (out is None)
    assert_same_run(f"whole/{out or 'run.h5'}", f"cut/{out or 'run.h5'}")


@pytest.mark.parametrize("name", ["anneal", "wolff"])
@pytest.mark.physics
def test_a_run_is_read_while_it_is_written_and_a_second_writer_is_refused(name, cli):
    counts = []

    def look(progress):
        if progress.phase == "sample" and progress.fraction > 0.5:
            with pytest.raises(
                nelsa.InputError, match=f"being written by another process .process {os.getpid()}"
            ):
                nelsa.open("run.h5").sample(10)
            for command in ("estimate", "diagnose"):
                (result,) = cli(command, "run.h5", "--json").results
                assert (
                    abs(result["observables"]["energy"]["value"] - result["observables"]["energy"]["exact"])
                    < 4 * result["observables"]["energy"]["error"]
                )
            with h5py.File("run.h5") as file:
                assert (
                    np.isfinite(file["samples/log_q"]).sum()
                    == result["n"]
                    == len(nelsa.open("run.h5").configurations())
                )
            counts.append(result["n"])

    nelsa.run(recipe_of(name), "run.h5", overrides=["train.steps=100"], checkpoint=0, observer=look)
    assert 0 < counts[0] < counts[-1] < 70_000


def test_two_runs_at_once_take_two_names():
    names = []
    nelsa.run(
        recipe_of("wolff", 100), observer=lambda _: names.append(nelsa.run(recipe_of("wolff", 100)).path.name)
    )
    assert names == ["ising-2.h5", "ising-3.h5"]


def test_a_lock_from_another_machine_holds_while_it_beats(monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.02)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(lock.socket, "gethostname", lambda: "node17")
        other = lock.Lock(Path("run.h5").resolve())
    other.acquire()
    with pytest.raises(nelsa.InputError, match="node17"):
        nelsa.run(recipe_of("wolff", 100), "run.h5")
    stale = other.path.read_bytes()
    other.release()
    other.path.write_bytes(stale)
    Path("run.h5.0123abcd.partial").touch()
    assert nelsa.run(recipe_of("wolff", 100), "run.h5").n == 100
    assert os.listdir() == ["run.h5"]  # noqa: PTH208


def test_a_writer_that_has_lost_its_lock_stops():
    with pytest.raises(nelsa.RunError, match="taken over"):
        nelsa.train(
            recipe_of("anneal"), "run.h5", observer=lambda _: Path("run.h5.lock").write_text("another")
        )
    assert not Path("run.h5").exists()


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["anneal", "multicanonical"])
def test_a_disk_that_fills_at_any_moment_loses_nothing_that_was_saved(name, monkeypatch):
    recipe, write, random = recipe_of(name), os.write, np.random.default_rng(0)
    nelsa.run(recipe, "whole.h5")
    room, reached, failures = [0], (0, 0), 0

    def filling(descriptor, data):
        if threading.current_thread() is not threading.main_thread():
            return write(descriptor, data)
        if room[0] <= 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        # A disk runs out at the end of a sector.
        fits = room[0] + -(os.lseek(descriptor, 0, os.SEEK_CUR) + room[0]) % 512
        room[0] -= (done := write(descriptor, memoryview(data)[:fits]))
        return done

    monkeypatch.setattr(os, "write", filling)
    while True:
        assert failures < 500
        room[0] = int(10 ** random.uniform(4, 6.5)) * (failures > 0)
        try:
            nelsa.run(recipe, "cut.h5", checkpoint=0)
            break
        except nelsa.RunError as error:
            assert "No space left" in str(error)  # noqa: PT017
        failures += 1
        if Path("cut.h5").exists():
            run = nelsa.open("cut.h5")
            assert (len(run.history()["step"]), run.n) >= reached
            reached = len(run.history()["step"]), run.n
    assert failures >= 10
    assert 0 < reached[1] <= 70_000
    assert_same_run("whole.h5", "cut.h5")


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("number", "status"),
    [
        pytest.param(signal.SIGTERM, 143, marks=pytest.mark.physics),
        pytest.param(signal.SIGINT, 130, marks=pytest.mark.physics),
        (signal.SIGKILL, -9),
    ],
)
def test_the_command_stops_on_a_signal_and_continues(number, status, cli):
    arguments = ["run", "ising", "--set=lattice.shape=[4,4]", "--set=train.steps=150", "--set=sample.n=2e4"]
    cli(*arguments, "--out=whole.h5")
    # Only a kill needs the checkpoints.
    command = [sys.executable, "-m", "nelsa_cli", *arguments, f"--checkpoint={0 if status < 0 else 999}"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
    ) as process:
        while not Path("ising.h5" if status < 0 else "ising.h5.lock").exists():
            assert process.poll() is None
        process.send_signal(number)
        said = process.communicate()[1]
    assert process.returncode == status
    assert status < 0 or said.strip().endswith("The same command continues the work.")
    assert "Continuing ising.h5 from step" in cli(*arguments).err
    assert_same_run("whole.h5", "ising.h5")


def test_spins_take_a_bit_each_and_the_rest_seven_numbers(make_run):
    run = make_run(lattice={"shape": [16, 16]}, train={"steps": 0}, sample={"n": 100_000, "reference": False})
    model = sum(array.nbytes for name, array in contents(run.path).items() if not name.startswith("samples"))
    assert run.path.stat().st_size - model < 1.02 * 100_000 * (256 / 8 + 7 * 8)


class Trap:
    def __reduce__(self):
        return Path("sprung").touch, ()


def test_nothing_in_a_file_is_ever_executed(cli):
    with pytest.raises(nelsa.Interrupted):
        nelsa.run(recipe_of("anneal"), "run.h5", observer=stopping(3))
    trap = np.frombuffer(pickle.dumps(Trap()), np.uint8)
    with h5py.File("run.h5", "a") as file:
        del file.attrs["checksums"], file["checkpoint/outline"]
        file["checkpoint/outline"] = trap
    with pytest.raises(nelsa.InputError, match="damaged"):
        nelsa.run(recipe_of("anneal"), "run.h5")
    with h5py.File("run.h5", "a") as file:
        file.attrs["recipe"] = json.dumps({"lattice": {"name": "test_resume:Trap"}})
    assert "Unknown lattice" in cli("estimate", "run.h5").err
    assert not Path("sprung").exists()
    pickle.loads(trap.tobytes())
    assert Path("sprung").exists()


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("lattice", "sampler", "changes"),
    [
        (ISING | {"shape": [8, 8], "beta": 0.42}, None, {"beta": 0.45}),
        (ISING | {"shape": [8, 8], "beta": 0.44}, None, {"shape": [16, 16]}),
        (ISING | {"shape": [8, 8], "beta": 0.4, "h": 0.02}, None, {"shape": [12, 10]}),
        (PHI4 | {"shape": [8, 8], "lam": 36}, None, {"shape": [16, 16]}),
        (PHI4 | {"lam": 50}, FLOW, {"shape": [6, 8]}),
    ],
)
def test_a_run_starts_from_another_s_network(lattice, sampler, changes):
    first = {"seed": 1, "lattice": lattice, "train": {"steps": 150, "batch": 256}} | (
        {"sampler": sampler} if sampler else {}
    )
    nelsa.train(first, "small.h5")
    recipe = {"seed": 2, "lattice": lattice | changes, "train": {"steps": 0}, "sample": {"n": 2000}}
    cold, warm = first | recipe, recipe | {"train": {"steps": 0, "start": "small.h5"}}
    spreads = [np.var(contents(nelsa.run(each).path)["samples/log_w"]) for each in (cold, warm)]
    assert spreads[1] < spreads[0] / 5


def test_a_doubled_lattice_inherits_each_level_s_own_network():
    sampler = {"name": "multiscale", "context": [12, 12], "hidden": 3, "colours": 4}
    recipe = {
        "seed": 1,
        "lattice": ISING | {"shape": [32, 32], "beta": 0.44},
        "sampler": sampler,
        "sample": {"n": 1000},
    }
    small = nelsa.run(recipe | {"train": {"steps": 150, "batch": 128}})
    doubled = {
        "lattice": recipe["lattice"] | {"shape": [64, 64]},
        "train": {"steps": 0, "start": str(small.path)},
    }
    before, after = (
        np.var(contents(run.path)["samples/log_w"]) for run in (small, nelsa.run(recipe | doubled))
    )
    # The errors of four times the sites add up.
    assert after < 1.5 * 4 * before


def test_a_start_that_cannot_help_is_refused():
    nelsa.train(recipe_of("flow"), "flow.h5")
    with pytest.raises(nelsa.InputError, match="no trained weights that fit"):
        nelsa.train({"lattice": PHI4, "sampler": "multiscale", "train": {"start": "flow.h5"}})


@pytest.mark.thorough
def test_a_start_keeps_a_network_whose_sizes_are_not_todays_defaults(monkeypatch):
    recipe = {"seed": 1, "lattice": PHI4 | {"shape": [4, 4]}, "train": {"steps": 5}}
    with monkeypatch.context() as patch:
        sizes = Sizes([12, 15], [29, 31], [4], modes=4)
        patch.setattr("nelsa_samplers.multiscale.sampler.field_sizes", lambda _: sizes)
        old = nelsa.train(recipe, "old.h5")
    new = nelsa.train(recipe | {"train": {"steps": 0, "start": "old.h5"}})
    x, target = old.lattice.space.random(8, torch.Generator().manual_seed(0)), nelsa.Target.of(old.lattice)
    torch.testing.assert_close(
        *(run.model.sampler.log_prob(x, target) for run in (old, new)), atol=1e-4, rtol=0
    )
