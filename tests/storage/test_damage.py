"""Damaged run files are refused, and sound ones are not."""

import itertools
import json
import shutil
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest

import nelsa
from files import assert_same_run, contents, extent, flip_bit, remove_checksums, zero_bytes
from nelsa.storage import checksums, verifying
from stops import ISING, small, stop

RELEASED = sorted((Path(__file__).parents[2] / "data/runs").glob("format-1*.h5"))


@pytest.fixture(autouse=True)
def _many_blocks(monkeypatch):
    monkeypatch.setattr(checksums, "BYTES_PER_BLOCK", 2**15)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "run.h5"
    return nelsa.run(small(n=20_000, sample={"reference": True}), path).path


def assert_refused(path):
    with pytest.raises(nelsa.InputError, match="damaged"):
        nelsa.open(path).ensemble()


@pytest.mark.parametrize("share", [0.1, 0.5])
@pytest.mark.parametrize("has_checksums", [True, False])
def test_no_command_uses_a_file_whose_end_is_zeroed(cli, sound, share, has_checksums):
    shutil.copy(sound, "run.h5")
    end = extent("run.h5", "samples/configurations").stop
    if not has_checksums:
        remove_checksums("run.h5")
    zero_bytes("run.h5", int((1 - share) * end), None if has_checksums else end)
    before = Path("run.h5").read_bytes()
    for command in ("estimate", "diagnose", "histogram", "report", "export --out=x.npz", "sample -n 10"):
        outcome = cli(*command.split(), "run.h5")
        assert (outcome.status, outcome.out) == (2, ""), command
        assert "run.h5 is damaged" in outcome.err
    assert [(path.name, path.read_bytes()) for path in Path().iterdir()] == [("run.h5", before)]


def test_one_flipped_bit_in_any_dataset_is_found(sound):
    names = [name for name, values in contents(sound).items() if values.size]
    assert {"samples", "state", "probes", "reference", "training"} < {name.split("/")[0] for name in names}
    states = [name for name in names if name.startswith(("state", "probes"))]
    for number, name in enumerate([*(name for name in names if name not in states), states[0], states[-1]]):
        flip_bit(shutil.copy(sound, f"{number}.h5"), name)
        assert_refused(f"{number}.h5")


@pytest.mark.parametrize(
    ("group", "name", "value"),
    [
        ("samples", "at", '{"beta": 0.5, "J": 1.0, "h": 0.0}'),
        ("samples", "correlated", True),
        ("samples", "unfinished_from", 7),
        ("/", "recipe", json.dumps({"lattice": ISING})),
    ],
)
def test_a_changed_attribute_is_found(sound, group, name, value):
    with h5py.File(shutil.copy(sound, "run.h5"), "a") as file:
        file[group].attrs[name] = value
    assert_refused("run.h5")


def test_a_user_s_own_notes_are_no_damage(sound):
    with h5py.File(shutil.copy(sound, "run.h5"), "a") as file:
        file.attrs["note"], file["mine/numbers"] = "for the paper", np.arange(3)
    assert nelsa.open("run.h5").sample(10).ensemble().n == 20_010


def test_a_zeroed_heap_of_attributes_does_not_hang(sound):
    heap = sound.read_bytes().index(b"GCOL")
    zero_bytes(shutil.copy(sound, "run.h5"), heap + 16, heap + 528)
    assert_refused("run.h5")


def test_damaged_weights_start_no_training(sound):
    with h5py.File(sound) as file:
        name = max(file["state"], key=lambda name: file["state"][name].size)
    flip_bit(shutil.copy(sound, "start.h5"), f"state/{name}")
    with pytest.raises(nelsa.InputError, match=r"start\.h5 is damaged"):
        nelsa.train(small(train={"steps": 1, "start": "start.h5"}), "new.h5")


@pytest.mark.parametrize(("phase", "name"), [("train", "checkpoint/0"), ("sample", "samples/configurations")])
def test_damaged_work_is_not_continued_but_can_be_overwritten(phase, name):
    recipe = small()
    stop(nelsa.run, recipe, "run.h5", phase=phase, overwrite=True)
    flip_bit("run.h5", name, 0)
    with pytest.raises(nelsa.InputError, match=r"run\.h5 is damaged"):
        nelsa.run(recipe, "run.h5")
    assert nelsa.run(recipe, "run.h5", overwrite=True).ensemble().n == 2000


@pytest.mark.parametrize("fault", ["damaged", "ahead of the rows"])
def test_chains_that_cannot_be_continued_start_again(fault):
    recipe = small("wolff", 8000)
    nelsa.run(recipe, "whole.h5")
    stop(nelsa.run, recipe, "cut.h5")
    if fault == "damaged":
        flip_bit("cut.h5.chains", "0")
    else:
        shutil.copy("cut.h5", "older.h5")
        stop(nelsa.run, recipe, "cut.h5")
        Path("older.h5").replace("cut.h5")
    nelsa.run(recipe, "cut.h5")
    assert_same_run("whole.h5", "cut.h5")


def test_rows_of_a_lost_chain_do_not_mix_with_those_of_one_that_goes_another_way(monkeypatch):
    recipe = small("wolff", 8000)
    for _ in range(2):
        stop(nelsa.run, recipe, "run.h5")
    before = nelsa.open("run.h5").n
    Path("run.h5.chains").unlink()
    monkeypatch.setattr("nelsa.sampling.batches.stream_seed", lambda *purpose: len(str(purpose)))
    stop(nelsa.run, recipe, "run.h5")
    assert nelsa.open("run.h5").ensemble().n == before // 2


def test_a_kill_between_rows_and_their_checksums_is_no_damage(monkeypatch):
    recipe = small()
    nelsa.run(recipe, "whole.h5")
    with monkeypatch.context() as killed:
        killed.setattr(checksums.Blocks, "record", lambda *_: None)
        stop(nelsa.run, recipe, "cut.h5")
    assert 0 < nelsa.open("cut.h5").ensemble().n < 2000
    nelsa.run(recipe, "cut.h5")
    assert_same_run("whole.h5", "cut.h5")


def test_the_table_is_as_documented_in_imports_too():
    np.save("chain.npy", nelsa.run(small("wolff"), "run.h5").configurations().numpy())
    for run in (nelsa.open("run.h5").sample(500), nelsa.import_ensemble(small(), "chain.npy")):
        columns = [each for name, each in sorted(contents(run.path).items()) if name.startswith("samples/")]
        with h5py.File(run.path) as file:
            table, rows = file["checksums"][:].tolist(), file["checksums"].attrs["rows"]
        blocks = [[column[start : start + rows] for column in columns] for start in range(0, run.n, rows)]
        assert len(blocks) > 1
        assert table == [[[len(part), zlib.crc32(part)] for part in block] for block in blocks]


@pytest.mark.parametrize("seed", range(4))
def test_running_checksums_are_zlib_s_and_leave_out_blocks_that_arrive_in_disorder(sound, seed):
    rng = np.random.default_rng(seed)
    with h5py.File(sound) as file:
        blocks = checksums.Blocks(file)
        columns = {name: data[:] for name, data in blocks.columns.items()}
    cuts = [0, *sorted(rng.choice(range(1, blocks.n), 40, replace=False).tolist()), blocks.n]
    pieces = list(itertools.starmap(range, itertools.pairwise(cuts)))
    pieces.append(late := pieces.pop(20))
    running, found = checksums.RunningChecksums(blocks), {}
    for rows in pieces:
        running.add(rows, {name: column[rows.start : rows.stop] for name, column in columns.items()})
        found |= running.take_whole()
    disordered = {late.stop // blocks.size} if late.stop % blocks.size else set()
    assert set(found) == set(blocks.holding(range(blocks.n))) - disordered
    for block, entries in found.items():
        parts = [column[blocks.rows(block)] for column in columns.values()]
        assert entries.tolist() == [[len(part), zlib.crc32(part)] for part in parts]


def test_samples_are_verified_once_for_a_whole_grid(sound, monkeypatch):
    checked, check = [], checksums.Blocks.check
    monkeypatch.setattr(checksums.Blocks, "check", lambda *given: checked.append(given[1:]) or check(*given))
    nelsa.estimate([shutil.copy(sound, "run.h5")], [{"beta": 0.4}, {"beta": 0.41}, {"beta": 0.42}])
    numbers = [block for block, names in checked if "log_w" in names]
    assert numbers == list(range(len(contents(sound)["checksums"])))


def test_configurations_too_many_to_verify_at_once_are_verified_when_read(monkeypatch):
    monkeypatch.setattr(verifying, "MOST_UNREAD_BYTES", 1)
    nelsa.run(small("wolff"), "run.h5")
    flip_bit(shutil.copy("run.h5", "end.h5"), "samples/configurations", 0.999)
    assert_refused("end.h5")
    flip_bit("run.h5", "samples/configurations")
    run = nelsa.open("run.h5")
    assert run.ensemble().n == 2000
    for use in (run.configurations, lambda: run.measure(lambda x: {"first": x[:, 0, 0]}), run.sample):
        with pytest.raises(nelsa.InputError, match="samples/configurations"):
            use()


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_released_files_are_sampled_further_and_then_have_checksums(path):
    before = contents(path)["samples/log_w"]
    assert nelsa.open(shutil.copyfile(path, "run.h5")).sample(8).ensemble().n == len(before) + 8
    assert np.array_equal(contents("run.h5")["samples/log_w"][:-8], before)
    flip_bit("run.h5", "samples/configurations", 0)
    assert_refused("run.h5")


@pytest.mark.parametrize("configurations", [True, False])
@pytest.mark.parametrize("sampler", ["multiscale", "wolff"])
def test_without_checksums_a_zeroed_stretch_of_any_column_is_found(sampler, configurations):
    nelsa.run(small(sampler, sample={"configurations": configurations}), "run.h5")
    remove_checksums("run.h5")
    assert nelsa.open("run.h5").ensemble().n == 2000
    names = [name for name, each in contents("run.h5").items() if name.startswith("samples/") and each.any()]
    # Only files of format 1 lack checksums, and they do not have this column.
    names.remove("samples/observables/structure_nearby")
    assert len(names) >= 5
    for number, name in enumerate(names):
        where = extent("run.h5", name)
        zero_bytes(shutil.copy("run.h5", f"{number}.h5"), where[len(where) // 2], where[3 * len(where) // 4])
        assert_refused(f"{number}.h5")


@pytest.mark.parametrize(("beta", "name"), [(0, "log_q"), (3, "configurations")])
def test_without_checksums_real_stretches_of_zeros_are_no_damage(beta, name):
    remove_checksums(nelsa.run(small("metropolis", lattice=ISING | {"beta": beta, "h": -2}), "run.h5").path)
    assert not contents("run.h5")[f"samples/{name}"][-100:].any()
    assert nelsa.open("run.h5").ensemble().n == 2000
