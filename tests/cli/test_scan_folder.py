"""What a scan does with the files that it finds in its folder."""

import csv
import shutil
from pathlib import Path

import pytest

import nelsa

SETTINGS = ["--set=lattice.shape=[3,3]", "--set=sampler=wolff", "--set=sample.n=2000"]
FOLDER = Path("ising-scan")
TABLE = FOLDER / "table.csv"


@pytest.fixture
def scan(cli):
    return lambda *more, over="beta=0.2,0.3": cli("scan", "ising", f"--over={over}", *SETTINGS, *more)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def counts():
    """The number of samples at each beta, as the table has it."""
    with TABLE.open(encoding="utf-8", newline="") as file:
        return {float(row["beta"]): int(row["n"]) for row in csv.DictReader(file)}


def assert_refused(scan, message, *more, **options):
    before = files()
    outcome = scan(*more, **options)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert message in outcome.err
    assert files() == before


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("table.csv", b"beta,note\n0.2,mine\n"),
        ("table.csv", b"file,verdict,note\nbeta=0.2.h5,ok,mine\n"),
        ("table.csv", b"\xff\xfe\x00"),
        ("nelsa-scan.json", b"[1]"),
        ("beta=0.3.h5", b"notes"),
    ],
)
def test_a_file_from_elsewhere_is_replaced_only_when_asked(scan, name, content):
    FOLDER.mkdir()
    (FOLDER / name).write_bytes(content)
    assert_refused(scan, name)
    assert scan("--overwrite").status == 0
    assert counts() == {0.2: 2000, 0.3: 2000}


def test_an_edited_table_is_kept(scan):
    scan()
    TABLE.write_bytes(TABLE.read_bytes().replace(b",ok,", b",checked by hand,", 1))
    assert_refused(scan, "has been edited")


def test_a_table_that_appears_during_the_work_is_kept():
    with pytest.raises(nelsa.RunError, match="was changed while the scan ran"):
        nelsa.scan(
            "ising",
            {"beta": [0.2]},
            FOLDER,
            overrides=[each.removeprefix("--set=") for each in SETTINGS],
            observer=lambda _: TABLE.write_text("mine"),
        )
    assert TABLE.read_text() == "mine"
    assert nelsa.open(FOLDER / "beta=0.2.h5").n == 2000


def test_other_settings_are_refused_and_overwrite_replaces_only_their_runs(scan):
    scan()
    for over in ("beta=0.2,0.3", "beta=0.25", "seed=1,2"):
        assert_refused(scan, "was made with other settings", "--set=sample.n=3000", over=over)
    assert scan("--set=sample.n=3000", "--overwrite", over="beta=0.3,0.25").status == 0
    assert counts() == {0.3: 3000, 0.25: 3000}
    assert nelsa.open(FOLDER / "beta=0.2.h5").n == 2000
    before = files()
    assert scan("--set=sample.n=3000", "--overwrite", over="beta=0.3,0.25").status == 0
    assert files() == before


def test_a_start_of_the_recipes_own_is_one_of_its_settings(cli, make_run):
    quick = {"train": {"steps": 2}, "sample": {"n": 100, "reference": False}}
    first, second = (make_run(seed, **quick).path.resolve() for seed in (1, 2))
    command = ["scan", "ising", "--over=beta=0.3", "--set=lattice.shape=[4,4]", "--set=train.steps=1"]
    command += ["--set=sample.n=100", "--set=sample.reference=false"]
    cli(*command, f"--set=train.start={first}")
    assert nelsa.open(FOLDER / "beta=0.3.h5").recipe.train.start == str(first)
    assert_refused(cli, "other settings", *command, f"--set=train.start={second}")
    assert_refused(cli, "other settings", *command)


def test_a_scan_is_extended_and_its_table_keeps_the_earlier_points(scan):
    scan(over="beta=0,0.2")
    runs = {path: content for path, content in files().items() if path.suffix == ".h5"}
    outcome = scan("--json", over="beta=0:0.3:2")
    assert [each["at"]["beta"] for each in outcome.results] == [0, 0.3]
    assert counts() == {0: 2000, 0.2: 2000, 0.3: 2000}
    assert runs.items() < files().items()
    assert len(list(FOLDER.glob("*.h5"))) == 3


def test_a_folder_with_only_its_runs_and_their_table_continues(scan):
    scan("--out=first")
    shutil.copytree("first", FOLDER, ignore=shutil.ignore_patterns("*.json"))
    assert_refused(scan, "table.csv", over="beta=0.2")
    assert scan(over="beta=0.2,0.3,0.25").status == 0
    assert counts() == {0.2: 2000, 0.3: 2000, 0.25: 2000}


def test_an_input_is_never_an_output(cli, make_run):
    FOLDER.mkdir()
    options = ["--over=beta=0.3", f"--out={FOLDER}", "--overwrite"]
    TABLE.write_text('[lattice]\nname = "ising"\nshape = [3, 3]\nbeta = 1\n')
    assert_refused(cli, "would also write it", "scan", TABLE, *options)

    shutil.copy(Path(__file__).parents[2] / "data/bonds/ring.sgs", TABLE)
    Path("glass.toml").write_text(
        f'[lattice]\nname = "spin-glass"\nbeta = 1\nbonds = "{TABLE}"\nformat = "sgs"\n'
    )
    assert_refused(cli, "would also write it", "scan", "glass.toml", *options)

    start = make_run(train={"steps": 1}, sample={"n": 100, "reference": False}).path.rename(
        FOLDER / "beta=0.3.h5"
    )
    assert_refused(cli, "would also write it", "scan", "ising", f"--set=train.start={start}", *options)
