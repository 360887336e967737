"""NERSC and ILDG files, against a writer that shares no code with nelsa's."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch

import nelsa
from gauge_files import bare, bare_record, ildg, nersc, plaquette, random_links, record, scidac_sums, sites
from nelsa.analysis.imports.links import LinkFiles, in_order

SHAPE = [5, 2, 3, 4]
U = random_links(3, SHAPE)


def recipe(N=3, shape=SHAPE, beta=6.0, **sample):
    lattice = {"name": "yang-mills", "N": N, "shape": shape, "beta": beta, "wilson_loops": []}
    return {"lattice": lattice, "sample": {"reference": False} | sample}


def saved(*contents):
    paths = [Path(f"cfg.{number}") for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return paths


def read(content, N=3, shape=SHAPE):
    files = LinkFiles(saved(content), nelsa.create("lattice", "yang-mills", N=N, shape=shape, beta=1.0))
    files.verify()
    return torch.view_as_complex(files.take(np.arange(1)))[0].numpy()


@pytest.mark.parametrize("write", [nersc, ildg, bare_record, bare])
@pytest.mark.parametrize(("N", "rows"), [(3, None), (3, 2), (2, None), (2, 1)])
def test_every_encoding_gives_the_links(write, N, rows):
    u = random_links(N, SHAPE)
    for code in (">d", "<d", ">f", "<f"):
        if rows == 1 and write in (bare, bare_record):
            with pytest.raises(nelsa.InputError):
                read(write(u, rows, code), N)
        else:
            assert abs(read(write(u, rows, code), N) - u).max() < 3e-7


@pytest.mark.parametrize("shape", [[3, 2], [2, 4, 3]])
def test_nersc_in_fewer_dimensions(shape):
    u = random_links(2, shape)
    assert abs(read(nersc(u), 2, shape) - u).max() < 1e-7


def test_headers_as_other_codes_write_them():
    header, data = nersc(U).split(b"END_HEADER\n")
    usqcd = f"<usqcdInfo><plaq>{plaquette(U):.7e}</plaq><linktr></linktr></usqcdInfo>"
    state = record("scidac-binary-data", "a generator") + record(
        "scidac-checksum", "<suma>1</suma><sumb>2</sumb>"
    )
    for content in (
        header.lower().replace(b"\n", b"\r\n").replace(b" = ", b"\t=") + b"END_HEADER\r\n" + data,
        nersc(U, 2, ">f", FLOATING_POINT=None, CHECKSUM=None, PLAQUETTE=None, LINK_TRACE=None),
        nersc(U, code="<d", FLOATING_POINT="IEEE64"),
        nersc(U, code=">f", FLOATING_POINT="IEEE32"),
        record("xlf-info", f"plaquette = {plaquette(U):.6f}\n beta = 6") + ildg(U),
        record("scidac-record-xml", usqcd) + ildg(U),
        state + bare_record(U) + state,
    ):
        assert abs(read(content) - U).max() < 3e-7


def with_link(change):
    u = U.copy()
    u[2, 4, 1, 0, 3] = change(u[2, 4, 1, 0, 3])
    return u


def flipped(content, place):
    """In a bit that only a checksum can notice."""
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


FAULTS = {
    "short nersc": (lambda: nersc(U)[:-8], "truncated"),
    "long nersc": (lambda: nersc(U) + bytes(8), "too long"),
    "short header": (lambda: nersc(U)[:60], "truncated"),
    "short links": (lambda: ildg(U)[:5000], "truncated"),
    "short checksum": (lambda: ildg(U)[:-20], "truncated"),
    "short record header": (lambda: ildg(U)[:100], "truncated"),
    "short bare": (lambda: bare(U)[:-144], "truncated"),
    "two thirds": (lambda: bare(U)[: len(bare(U)) * 2 // 3], "not in the group"),
    "empty": (lambda: b"", "truncated"),
    "nersc bit": (lambda: flipped(nersc(U), -9), "checksum"),
    "ildg bit": (lambda: flipped(ildg(U), 5007), "checksum"),
    "plaquette": (lambda: nersc(U, PLAQUETTE=plaquette(U) + 3e-5), "states the plaquette"),
    "nan plaquette": (lambda: nersc(U, PLAQUETTE="nan"), "states the plaquette"),
    "link trace": (lambda: nersc(U, LINK_TRACE=0.5), "states the link trace"),
    "noted plaquette": (lambda: record("xlf-info", "plaquette = 0.6") + ildg(U), "states the plaquette"),
    "stretched": (lambda: nersc(with_link(lambda m: 1.001 * m), 2), r"1 of 480 .* axis 2 .* \[4, 1, 0, 3\]"),
    "determinant": (lambda: ildg(with_link(lambda m: 1j * m)), "not in the group"),
    "nan": (lambda: bare(with_link(lambda m: np.nan * m)), "not in the group"),
    "huge": (lambda: bare(with_link(lambda m: 1e200 * m), 2), "not in the group"),
    "nersc shape": (lambda: nersc(random_links(3, [4, 2, 3, 5])), r"shape \[4, 2, 3, 5\]"),
    "ildg shape": (lambda: ildg(random_links(3, [5, 4, 3, 2])), r"shape \[5, 4, 3, 2\]"),
    "group": (lambda: ildg(random_links(2, SHAPE)), r"SU\(2\) links"),
    "no extent": (lambda: nersc(U, DIMENSION_2=None), "no DIMENSION_2"),
    "number format": (lambda: nersc(U, FLOATING_POINT="TIDSP32"), "FLOATING_POINT"),
    "two fields": (lambda: ildg(U) * 2, "2 records"),
    "no field": (lambda: record("ildg-format", "<lx>2</lx>"), "no record"),
    "trailing bytes": (lambda: ildg(U) + b"rubbish", "no LIME record"),
    "text": (lambda: b"1 2 3\n", "neither"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_file_is_refused_and_nothing_is_written(fault):
    make, message = FAULTS[fault]
    paths = saved(nersc(U), make())
    with pytest.raises(nelsa.InputError, match=message) as refusal:
        nelsa.import_ensemble(recipe(), paths, "run.h5")
    assert "cfg.1" in str(refusal.value)
    assert sorted(Path().iterdir()) == paths


def test_one_configuration_shows_its_plaquette_only_unchecked():
    run = nelsa.import_ensemble(recipe(), saved(ildg(U))[0])
    found = run.estimate(unchecked=True)["plaquette"]
    assert (found.value, found.error) == (pytest.approx(plaquette(U), abs=1e-8), None)
    assert run.result["plaquette"].value is None


def test_wrong_arguments_are_refused():
    paths = saved(nersc(U), ildg(U))
    for given, data, out, message in [
        (recipe(), [*paths, paths[0].resolve()], None, "same file"),
        (recipe(), [*paths, "absent"], None, "Cannot read absent"),
        (recipe(), [], None, "nothing to import"),
        (recipe(), paths, paths[1], "would destroy"),
        ("ising", paths, None, "yang-mills"),
    ]:
        with pytest.raises(nelsa.InputError, match=message):
            nelsa.import_ensemble(given, data, out, overwrite=True)


def test_numbered_files_are_taken_in_the_order_of_their_numbers():
    assert in_order([*map(Path, ["b6/c.100", "b6/c.20", "b6/c.3"])]) == [
        Path(f"b6/c.{k}") for k in (3, 20, 100)
    ]
    assert in_order([Path("late.1"), Path("early.0")]) == [Path("late.1"), Path("early.0")]


@pytest.mark.parametrize("N", [2, 3])
def test_exports_are_what_the_formats_ask_for_and_read_back_unchanged(N):
    fields = [random_links(N, SHAPE, seed) for seed in range(3)]
    run = nelsa.import_ensemble(recipe(N), saved(*map(nersc, fields)), "run.h5")
    assert run.estimate(unchecked=True)["plaquette"].value == pytest.approx(
        np.mean([*map(plaquette, fields)]), abs=1e-8
    )
    for ending, precision, rows in itertools.product(("nersc", "ildg"), (32, 64), (N - 1, N)):
        pattern = nelsa.export(run, f"{ending}{precision}{rows}.{ending}", precision=precision, rows=rows)
        paths = sorted(Path().glob(str(pattern)))
        back = nelsa.import_ensemble(recipe(N), paths).configurations()
        assert (back - run.configurations()).abs().max() <= (0 if (precision, rows) == (32, N) else 3e-7)
        if precision == 32:
            parts, content = list(sites(fields[2], rows, ">f")), paths[2].read_bytes()
            assert b"".join(parts) in content
            stated = nersc(fields[2], rows, ">f").split(b"CHECKSUM = ")[1].split()[0]
            assert (stated if ending == "nersc" else b"%x</sumb>" % scidac_sums(parts)[1]) in content


@pytest.mark.physics
def test_an_export_follows_the_weights():
    run = nelsa.run(recipe(2, [2, 2], 2.0, n=2000) | {"seed": 1}, "run.h5")
    paths = Path().glob(str(nelsa.export(run, "cold.nersc", at={"beta": 2.6}, count=200)))
    lattice = run.lattice
    found = lattice.traces(LinkFiles(list(paths), lattice).take(np.arange(200))).mean(0)
    hot, cold = (abs(found.mean() - lattice.exact({"beta": beta})["plaquette"]) for beta in (2.0, 2.6))
    assert cold < 4 * found.std() / 200**0.5 < hot


def test_exports_that_cannot_work_are_refused():
    shape = [2, 2]
    paths = saved(*(nersc(random_links(2, shape, seed)) for seed in range(3)))
    run = nelsa.import_ensemble(recipe(2, shape), paths, "run.h5")
    without = nelsa.import_ensemble(recipe(2, shape, configurations=False), paths, "without.h5")
    Path("old.7.nersc").touch(), Path("taken.2.nersc").touch()
    before = sorted(Path().iterdir())
    for source, out, options, message in [
        (run, "a.ildg", {}, "four dimensions"),
        (run, "a.nersc", {"count": 4}, "has 3 configurations"),
        (run, "a.nersc", {"rows": 3}, "1 or 2 rows"),
        (run, "a.nersc", {"precision": 16}, "32 or 64"),
        (run, "a.csv", {"count": 1}, "for NERSC and ILDG"),
        (run, "old.nersc", {"overwrite": True}, "would pass for a part"),
        (run, "taken.nersc", {}, "exists already"),
        (without, "a.nersc", {}, "no configurations"),
    ]:
        with pytest.raises(nelsa.InputError, match=message):
            nelsa.export(source, out, **options)
    assert sorted(Path().iterdir()) == before


@pytest.mark.physics
@pytest.mark.parametrize(("N", "beta"), [(2, 2.3), (3, 5.2)])
def test_a_chain_of_files_faces_the_tests_of_an_import(N, beta):
    shape = [4, 2, 3, 4]
    run = nelsa.run(recipe(N, shape, beta, n=1024, configurations=True) | {"seed": 1}, "run.h5")
    paths = list(Path().glob(str(nelsa.export(run, "cfg.ildg"))))
    right = nelsa.import_ensemble(recipe(N, shape, beta), paths, "right.h5").result
    assert right.verdict == "ok"
    assert right["plaquette"].value == pytest.approx(run.result["plaquette"].value, abs=1e-12)
    wrong = nelsa.import_ensemble(recipe(N, shape, 1.1 * beta), paths, "wrong.h5").result
    assert wrong["plaquette"].value is None
    assert "do not follow the declared model" in " ".join(wrong.reasons)
    assert N == 3 or "They fit beta = 2.3" in " ".join(wrong.reasons)
    with pytest.raises(nelsa.InputError, match="share samples"):
        nelsa.estimate([run, nelsa.open("right.h5")])
