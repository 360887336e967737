"""`scaling`, which takes a scan over sizes to its critical coupling and exponents."""

from collections.abc import Sequence

import torch

from nelsa.recipes.inputs import PathName
from nelsa.runtime.errors import InputError
from nelsa.runtime.memory import reporting_exhaustion
from nelsa.runtime.progress import Observer, Progress, silent
from nelsa.runtime.threads import single_threaded
from nelsa.studies.outcome import Scan
from nelsa.studies.scaling.curves import Curve
from nelsa.studies.scaling.judging import Model, judge
from nelsa.studies.scaling.measuring import measure_curves
from nelsa.studies.scaling.outcome import Evidence, Scaling
from nelsa.studies.scaling.quantities import Parts, choose_parts
from nelsa.studies.scaling.selection import Member, Study, Where, read_study

LEAST_OMEGA, MOST_OMEGA = 0.1, 8


@reporting_exhaustion()
@torch.no_grad()
@single_threaded()
def scaling(
    scan: Scan | PathName,
    *,
    observables: Sequence[str] | str = (),
    order: str | None = None,
    omega: float | None = None,
    where: Where | None = None,
    observer: Observer = silent,
) -> Scaling:
    """The finite-size scaling of a scan over a coupling and three or more sizes, or of its folder.

    `observables` names dimensionless ones in place of the Binder cumulant and the correlation length, with
    "/L" after a length. `order` names a squared order parameter, and `omega` is the leading correction's
    exponent, if it is known. `where` selects runs by a setting's value, a list of values, or a pair
    (low, high), as in `{"q": 3, "L": (16, 64)}`.
    """
    if omega is not None and not LEAST_OMEGA <= omega <= MOST_OMEGA:
        raise InputError(f"omega must lie between {LEAST_OMEGA} and {MOST_OMEGA}, not at {omega}.")
    study = read_study(scan, where)
    study.require_enough()
    parts = choose_parts(study, [observables] if isinstance(observables, str) else observables, order)
    curves: dict[str, dict[int, Curve]] = {}
    left_out, incomplete, done = dict(study.left_out), set(), 0
    for size, members in study.by_size.items():
        faults = {each.point.path.name: fault for each in members if (fault := _fault(each, parts))}
        left_out |= faults
        if len(sound := [each for each in members if each.result.verdict != "unreliable"]) < len(members):
            incomplete.add(size)
        for key, curve in measure_curves(sound, study.coupling, parts.quantities).items() if sound else ():
            curves.setdefault(key, {})[size] = curve
        observer(Progress("curves", (done := done + len(members)) / len(study.members)))
    files = [each.point.path for each in study.members]
    evidence = Evidence(curves, parts, study.results, study.span, study.dimension, files)
    found = Scaling(study.coupling, evidence, left_out=left_out)
    if left_out:
        found.reasons.append(f"{len(left_out)} of the scan's points are left out, wholly or in part.")
    return judge(found, _model(study, omega), incomplete)


def _fault(member: Member, parts: Parts) -> str | None:
    """Why a run, or one of the observables that the fits use, is withheld."""
    result = member.result
    if result.verdict == "unreliable":
        return " ".join(result.reasons[:1])
    names = filter(None, (each.name_in(result.observables) for each in parts.quantities.values()))
    return next(
        (f"Its {name} is withheld. {result[name].reason}" for name in names if result[name].value is None),
        None,
    )


def _model(study: Study, omega: float | None) -> Model:
    run = study.members[0].run
    settings, limits = run.recipe.lattice.settings, []
    geometry, boundary = settings.get("geometry", "square"), settings.get("boundary", "periodic")
    periodic = set([boundary] if isinstance(boundary, str) else boundary) == {"periodic"}
    # A cell of the user's own, or a pattern of order, may make one direction stiffer than the other.
    isotropic = isinstance(geometry, str) and "order_binder" not in study.reported
    if periodic and isotropic and len(run.lattice.extents) == 2 and len(set(run.lattice.extents)) == 1:
        limits = ["stiffness", "length"] if geometry == "square" else ["stiffness"]
    space = run.lattice.space
    components = 1 if space.countable else max(getattr(run.lattice, "components", 1), 1 + space.compact)
    return Model(components, tuple(limits), omega)
