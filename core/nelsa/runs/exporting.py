"""Exports a run: its samples as CSV or npz, or its observables as pyerrors' json.gz."""

import csv
import gzip
import itertools
import json
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from pydantic_core import to_json

from nelsa.analysis.imports.findings import ImportedEnsemble
from nelsa.analysis.imports.populations import POPULATION
from nelsa.analysis.paths import AnnealedEnsemble
from nelsa.analysis.results import make_result
from nelsa.analysis.reweighting import reweight
from nelsa.interfaces.estimator import reported
from nelsa.interfaces.lattice import Target
from nelsa.interfaces.own import OWN_MEAN
from nelsa.recipes.inputs import PathName
from nelsa.runs.gauge_files import FORMATS, export_links
from nelsa.runs.run import Run, as_run
from nelsa.runtime import interrupts
from nelsa.runtime.errors import InputError
from nelsa.runtime.memory import reporting_exhaustion
from nelsa.sampling.populations import FAMILIES
from nelsa.statistics.autocorrelation import integrated_time
from nelsa.statistics.jackknife import jackknife_error
from nelsa.statistics.notation import entries
from nelsa.storage.staging import replacing

# pyerrors takes no shorter series.
FEWEST_BLOCKS = 5


@reporting_exhaustion()
def export(
    run: Run | PathName,
    out: PathName,
    *,
    at: Mapping[str, float] | None = None,
    unchecked: bool = False,
    overwrite: bool = False,
    count: int | None = None,
    precision: int | None = None,
    rows: int | None = None,
) -> Path:
    """Write a .csv, .npz or .json.gz file, as `out` ends, with the weights at the couplings `at`.

    With .nersc, .ildg or .lime, `count` SU(N) configurations are chosen by their weights, by default as many
    as there are. Each gets a numbered file, with so many `rows` of each matrix in `precision` bits.
    """
    run, out = as_run(run), Path(out)
    writers: dict[str, Callable[[Run, Target, Path], None]] = {
        ".csv": _write_csv,
        ".npz": _write_npz,
        ".json.gz": partial(_write_pyerrors, unchecked=unchecked),
    }
    ending = next((each for each in writers if out.name.casefold().endswith(each)), None)
    target = Target(run.lattice, run.couplings(at or {}))
    if out.suffix.casefold() in FORMATS:
        with interrupts.deferred():
            return export_links(
                run, target, out, count, 32 if precision is None else precision, rows, overwrite
            )
    if ending is None:
        endings = ", ".join([*writers, *FORMATS])
        raise InputError(f"Cannot tell a format from the name {out}. End it in {endings}.")
    if (count, precision, rows) != (None, None, None):
        raise InputError(f"The count, precision and rows are for NERSC and ILDG files. Omit them for {out}.")
    with interrupts.deferred(), replacing(out, overwrite, [run.path]) as draft:
        writers[ending](run, target, draft)
    return out


def escaped(cell: Any) -> Any:
    """Quotes text that begins like a formula, which a spreadsheet would run."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


@contextmanager
def csv_file(path: Path, header: Iterable[str]) -> Iterator[TextIO]:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerow(map(escaped, header))
        yield file


def write_table(rows: Sequence[Mapping[str, Any]], out: PathName, overwrite: bool = False) -> None:
    """Rows, such as those of `Result.rows`, as CSV."""
    header = list(dict.fromkeys(name for row in rows for name in row))
    with replacing(Path(out), overwrite) as draft, csv_file(draft, header) as file:
        csv.writer(file).writerows([escaped(row.get(name)) for name in header] for row in rows)


def _columns(run: Run, target: Target) -> Iterator[dict[str, np.ndarray]]:
    """The exported columns, a chunk of samples at a time. `weight` has the mean 1."""
    ensemble = run.ensemble()
    log_mean = ensemble.log_mean_weight(target)
    for chunk in ensemble.chunks():
        log_w = chunk.log_weight(target)
        columns = {"weight": (log_w - log_mean).exp(), "log_w": log_w, "log_q": chunk.log_density}
        columns |= {f"terms/{name}": value for name, value in chunk.terms.items()}
        # Stored observables belong to the couplings that were sampled.
        observables = chunk.measured if target.at == ensemble.target.at else chunk.averaged(target)
        yield {name.removeprefix(OWN_MEAN): value.numpy() for name, value in (columns | observables).items()}


def _write_csv(run: Run, target: Target, path: Path) -> None:
    parts = _columns(run, target)
    first = next(parts)
    header = [key for name, column in first.items() for key, _ in entries(name, column.shape[1:])]
    with csv_file(path, header) as file:
        for columns in itertools.chain([first], parts):
            rows = np.hstack([each.reshape(len(each), -1) for each in columns.values()]).tolist()
            # pydantic writes the same shortest digits as Python does, several times faster.
            file.write(to_json(rows)[2:-2].replace(b"],[", b"\r\n").decode() + "\r\n")


def _write_npz(run: Run, target: Target, path: Path) -> None:
    ensemble = run.ensemble()
    if ensemble.began_in_equilibrium:
        raise InputError(
            f"{run.path} was annealed from equilibrium, and arrays would lose its weights. Use CSV."
        )
    with ExitStack() as stack, zipfile.ZipFile(path, "w") as archive:

        def write(name: str, pieces: Iterable[np.ndarray]) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                for index, piece in enumerate(pieces):
                    interrupts.check()
                    if not index:
                        shape = (ensemble.n, *piece.shape[1:])
                        header = {"descr": piece.dtype.str, "fortran_order": False, "shape": shape}
                        np.lib.format.write_array_header_1_0(file, header)
                    file.write(piece.tobytes())

        # An archive takes one array after another, so the columns wait on the disk and not in memory.
        spools, count = {}, 0
        for part in _columns(run, target):
            count += 1
            for name, piece in part.items():
                if name not in spools:
                    spools[name] = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))
                np.save(spools[name], piece)
        for name, spool in spools.items():
            spool.seek(0)
            # The absence of log_q marks a chain, for `nelsa import` too.
            if name != "log_q" or ensemble.normalised:
                write(name, (np.load(spool) for _ in range(count)))
        if ensemble.normalised and ensemble.correlated:
            write(POPULATION, (np.full(size, number) for number, size in enumerate(ensemble.groups)))
            if isinstance(ensemble, AnnealedEnsemble | ImportedEnsemble):
                starts = range(0, ensemble.n, 2**20)
                write(FAMILIES, (ensemble.column(FAMILIES, slice(k, k + 2**20)) for k in starts))
        if run.recipe.sample.configurations:
            step = max(1, 2**22 // run.lattice.space.size)
            batches = (ensemble.configurations(slice(k, k + step)) for k in range(0, ensemble.n, step))
            write("configurations", (x.numpy() for x in batches))


def _write_pyerrors(run: Run, target: Target, path: Path, unchecked: bool) -> None:
    """Each observable's fluctuations over the jackknife's blocks, with the weights folded in."""
    ensemble = run.ensemble()
    replicas = reweight([ensemble], target)
    result, name = make_result(replicas, target, "importance", unchecked), f"nelsa-{min(ensemble.streams):x}"
    with np.errstate(all="ignore"):
        derived = reported(run.lattice, dict(replicas.means), target.at)
    series = {
        key: np.moveaxis(array, 0, -1)[index]
        for each, array in derived.items()
        for key, index in entries(each, array.shape[1:])
    }
    records = []
    for key, rows in series.items():
        found, blocks = result[key], len(rows) - 1
        if found.value is None or found.error is None or blocks < FEWEST_BLOCKS:
            continue
        deltas = rows[1:].mean() - rows[1:]
        # The deltas are scaled to nelsa's jackknife error, so that sums and ratios get nelsa's errors too.
        width = replicas.assessment.widening * jackknife_error(rows[1:]) * blocks**0.5
        deltas *= width / max(deltas.std(ddof=1), np.finfo(float).tiny)
        variance = deltas.var(ddof=1) / blocks * (2 * integrated_time(deltas) if ensemble.serial else 1)
        data = [{"id": name, "replica": [{"name": name, "deltas": list(enumerate(deltas.tolist(), 1))}]}]
        # What the blocks cannot show, such as a state that was never seen, is an error of its own.
        rest = max(0, found.error**2 - variance) ** 0.5
        cdata = [{"id": f"{name}-{key}", "layout": "1, 1", "cov": [1.0], "grad": [[rest]]}]
        header = {"type": "Obs", "layout": "1", "tag": [key], "value": [found.value]}
        records.append(header | {"data": data, "cdata": cdata, "reweighted": True})
    if not records:
        raise InputError(
            f"Every observable of {run.path} is withheld. "
            f"{' '.join(result.reasons)} --unchecked exports them even so."
        )
    about = {"at": result.at, "verdict": result.verdict, "reasons": result.reasons}
    document = {
        "program": f"nelsa {metadata.version('nelsa')}",
        "version": "1.1",
        "description": about | {"correlated": ensemble.correlated},
        "obsdata": records,
    }
    path.write_bytes(gzip.compress(json.dumps(document, allow_nan=False).encode()))
