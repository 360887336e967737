"""Exports a run's SU(N) configurations as NERSC or ILDG files, with one in each."""

import glob
import re
import shutil
from pathlib import Path

import numpy as np

from nelsa.interfaces.lattice import Target
from nelsa.runs.run import Run
from nelsa.runtime import interrupts
from nelsa.runtime.errors import InputError
from nelsa.storage.gauge import ildg, nersc
from nelsa.storage.gauge.checking import gauged, means_of
from nelsa.storage.gauge.payload import Encoding, Payload
from nelsa.storage.staging import check_output, replacing

FORMATS = {".nersc": nersc.wrapped, ".ildg": ildg.wrapped, ".lime": ildg.wrapped}


def export_links(
    run: Run, target: Target, out: Path, count: int | None, precision: int, rows: int | None, overwrite: bool
) -> Path:
    """Returns `out`, or for several files a pattern such as NAME.*.nersc."""
    wrapped, lattice = FORMATS[out.suffix.casefold()], gauged(run.lattice)
    if lattice is None:
        raise InputError(
            f"NERSC and ILDG files hold SU(N) links, and {run.path} has none. Export it as .npz."
        )
    N, extents = lattice.space.N, lattice.extents
    if wrapped is ildg.wrapped and len(extents) != 4:
        raise InputError(f"ILDG files have four dimensions, not {len(extents)}. End the name in .nersc.")
    if precision not in (32, 64):
        raise InputError(f"The precision is 32 or 64 bits, not {precision}.")
    if rows not in (None, N - 1, N):
        raise InputError(f"An SU({N}) matrix is stored with {N - 1} or {N} rows, not {rows}.")
    if not run.recipe.sample.configurations:
        raise InputError(f"{run.path} has no configurations. Run it with sample.configurations = true.")
    ensemble, encoding = run.ensemble().nearest(target.at), Encoding(N, rows or N, f">f{precision // 8}")
    if not 1 <= (count := ensemble.n if count is None else count) <= ensemble.n:
        raise InputError(
            f"{run.path} has {ensemble.n:,} configurations. Ask for 1 to that many, not {count:,}."
        )
    paths = _names(out, count)
    for path in paths:
        check_output(path, overwrite, [run.path])
    free = shutil.disk_usage(next(each for each in out.resolve().parents if each.exists())).free
    if (size := count * encoding.length(extents)) > free:
        raise InputError(
            f"The files need {size / 1e6:,.0f} MB, but {free / 1e6:,.0f} MB is free. Lower --count."
        )
    # The files have no place for weights. With equal weights, each row is chosen once.
    for path, row in zip(paths, ensemble.stratified_rows(target, count, seed=0), strict=True):
        interrupts.check()
        x = ensemble.configurations_at(np.array([row]))[0]
        # Readers of doubles expect them to be unitary to that precision.
        x = lattice.space.canonical(x.double()) if precision == 64 else x
        payload = Payload(path, 0, extents, encoding, means=means_of(x, lattice))
        with replacing(path, overwrite) as draft, draft.open("wb") as file:
            file.writelines(wrapped(encoding.encode(x), payload, int(row)))
    return out if count == 1 else out.with_stem(f"{out.stem}.*")


def _names(out: Path, count: int) -> list[Path]:
    if count == 1:
        return [out]
    paths = [out.with_stem(f"{out.stem}.{number:0{len(str(count - 1))}}") for number in range(count)]
    others = set(out.parent.glob(f"{glob.escape(out.stem)}.*{out.suffix}")) - set(paths)
    if stale := sorted(path for path in others if re.fullmatch(r"\.\d+", path.stem.removeprefix(out.stem))):
        raise InputError(
            f"{stale[0]} would pass for a part of this export. Remove it, or choose another name."
        )
    return paths
