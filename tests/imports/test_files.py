"""Other people's files: text, HDF5 that refers to other files, and inputs named as the output."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest

import nelsa
from ensembles import model_of
from importing import FREE, SMALL, import_file


def lines(x, separator=" "):
    return [separator.join(map(str, row)) for row in x]


TEXTS = {
    "spaces": lambda x: "\n".join(lines(x)),
    "tabs, comments and blank lines": lambda x: "# phi\n\n" + "  # a sample\n\n".join(lines(x, "\t")),
    "Windows": lambda x: "\ufeff" + "\r\n".join(lines(x, ", ")) + "\r\n",
    "named columns": lambda x: "\n".join([",".join(f"site {k}" for k in range(16)), *lines(x, ",")]),
    "numbered columns": lambda x: "\n".join(lines([range(16), *x], ",")),
    "decimal commas": lambda x: "\n".join(lines(x, ";")).replace(".", ","),
}


@pytest.mark.parametrize("form", TEXTS)
def test_rows_of_text_as_people_save_them(random, form):
    x = random.normal(size=(5, 16))
    Path("field.csv").write_bytes(TEXTS[form](x).encode())
    assert np.array_equal(import_file(FREE, "field.csv").configurations(), x.reshape(5, 4, 4).astype("f4"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"# nothing\n", "no rows of numbers"),
        (b"1 1 1\n\n1 1\n", "Line 3 of data.txt has 2 values"),
        (b"1 1 1\n1 x 1\n", "Line 2 of data.txt is not a row of numbers"),
        (b"1 l 1\n1 1 1\n", "Line 1 of data.txt is not a row of numbers"),
        (b"\x80\x04\x95", "not UTF-8 text"),
    ],
)
def test_bad_text_is_refused_with_its_line(text, message):
    Path("data.txt").write_bytes(text)
    with pytest.raises(nelsa.InputError, match=message):
        import_file(SMALL, "data.txt")


def refer(kind, name, array):
    """Writes data/whole.h5, whose dataset `name` is held by data/part.h5."""
    Path("data").mkdir()
    half = len(array) // 2
    with h5py.File("data/part.h5", "w") as file:
        file.update({"all": array, "first": array[:half], "second": array[half:]})
    with h5py.File("data/whole.h5", "w") as file:
        if kind == "link":
            file[name] = h5py.ExternalLink("part.h5", "all")
            return
        layout = h5py.VirtualLayout(array.shape, array.dtype)
        layout[:half] = h5py.VirtualSource("part.h5", "first", array[:half].shape)
        if kind != "gap":
            layout[half:] = h5py.VirtualSource("part.h5", "all", array.shape)[half:]
        file.create_virtual_dataset(name, layout)


@pytest.mark.parametrize("kind", ["virtual", "link"])
def test_weights_in_another_file_are_read_as_the_plain_ones(random, kind):
    log_w = random.exponential(1 / 0.8, 20_000)
    refer(kind, "log_w", log_w)
    found = nelsa.diagnose("data/whole.h5")
    assert np.array_equal(found.log_weights(), log_w)
    assert found.result.verdict == "unreliable"
    with h5py.File("data/part.h5", "r+") as file:
        del file["all"]
    with pytest.raises(nelsa.InputError, match="'all'"):
        nelsa.diagnose("data/whole.h5")
    Path("data/part.h5").unlink()
    with pytest.raises(nelsa.InputError, match=r"part\.h5, which"):
        nelsa.diagnose("data/whole.h5")


def test_entries_that_hdf5_would_fill_with_zeros_are_refused():
    refer("gap", "log_w", np.ones(100))
    with pytest.raises(nelsa.InputError, match="gaps"):
        nelsa.diagnose("data/whole.h5")
    with h5py.File("cut.h5", "w") as file:
        file.create_dataset("log_w", (100,), float, chunks=(10,))[:55] = 1
    with pytest.raises(nelsa.InputError, match="not written to its end"):
        nelsa.diagnose("cut.h5")


def test_a_source_that_is_shorter_than_its_virtual_dataset_is_refused():
    refer("virtual", "log_w", np.ones(100))
    with h5py.File("data/part.h5", "w") as file:
        file.update({"all": np.ones(70), "first": np.ones(50)})
    with pytest.raises(nelsa.InputError, match="more data"):
        nelsa.diagnose("data/whole.h5")


@pytest.mark.parametrize("out", ["data/whole.h5", "data/part.h5", "glass.toml", "bonds.sg", "alias.h5"])
def test_no_input_is_replaced_by_the_run(random, out):
    x = model_of(SMALL).draw(10, random)[:, :3]
    refer("virtual", "configurations", x)
    os.link("data/whole.h5", "alias.h5")
    Path("bonds.sg").write_text("3 3\n1 2 1\n2 3 -1\n1 3 1\n")
    Path("glass.toml").write_text(
        '[lattice]\nname = "spin-glass"\nbeta = 1\nbonds = "bonds.sg"\nformat = "sg"\n'
    )
    before = Path(out).read_bytes()
    with pytest.raises(nelsa.InputError, match="input"):
        nelsa.import_ensemble("glass.toml", "data/whole.h5", out, overwrite=True)
    assert Path(out).read_bytes() == before
    assert np.array_equal(nelsa.import_ensemble("glass.toml", "data/whole.h5").configurations(), x)
